from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import HarnessError
from harness.data import assign_splits, split_of
from harness.data.splits import assign_groups, take_groups

GROUPS = [f"g{number}" for number in range(4000)]
SIZES = st.dictionaries(st.text(max_size=4), st.integers(1, 9), min_size=1, max_size=40)


def questions(sizes):
    return [group for group, size in sizes.items() for _ in range(size)]


@pytest.mark.parametrize(("folds", "shares"), [(1, (0.6, 0.2, 0.2)), (2, (0.375, 0.125, 0.5)), (5, (0.6, 0.2, 0.2))])
def test_shares(folds, shares):
    for splits in assign_splits(GROUPS, 0, folds):
        counts = Counter(splits.values())
        found = [counts[split] / len(GROUPS) for split in ("train", "validation", "test")]
        assert found == pytest.approx(shares, abs=0.025 if folds == 1 else 0)


@pytest.mark.parametrize("folds", [1, 5])
def test_the_seed_changes_the_split(folds):
    one, other = (assign_splits(GROUPS, seed, folds)[0] for seed in (0, 1))
    assert sum(one[group] != other[group] for group in GROUPS) > len(GROUPS) / 2


def test_the_single_split_is_that_of_each_group_alone():
    assert assign_splits(GROUPS, 3) == [{group: split_of(group, 3) for group in GROUPS}]


@given(SIZES, st.integers(0, 99), st.integers(2, 12))
def test_folds_are_balanced_never_empty_and_test_each_group_once(sizes, seed, folds):
    if len(sizes) < folds:
        with pytest.raises(HarnessError, match=f"--folds {folds} needs as many groups"):
            assign_splits(questions(sizes), seed, folds)
        return
    found = assign_splits(questions(sizes), seed, folds)
    tested = [[group for group, split in splits.items() if split == "test"] for splits in found]
    totals = [sum(sizes[group] for group in own) for own in tested]
    assert sorted(group for own in tested for group in own) == sorted(sizes)
    assert 0 < min(totals) >= max(totals) - max(sizes.values())
    for own, splits in zip(tested, found, strict=True):
        assert len(set(splits.values())) == min(3, 1 + len(sizes) - len(own))
    assert assign_splits(questions(sizes)[::-1], seed, folds) == found


@given(st.integers(3, 18), st.integers(0, 99))
def test_three_groups_fill_the_single_split(count, seed):
    assert len(set(assign_splits(GROUPS[:count], seed)[0].values())) == 3


@given(SIZES, st.integers(1, 80), st.integers(0, 80))
def test_limits_nest_and_ignore_order(sizes, limit, more):
    taken = take_groups(sizes, limit, 0)
    assert len(taken) == 1 or 0 < sum(sizes[group] for group in taken) <= limit
    assert take_groups(sizes, limit + more, 0)[: len(taken)] == taken
    assert take_groups(dict(reversed(sizes.items())), limit, 0) == taken
    assert set(take_groups(sizes, sum(sizes.values()), 0)) == set(sizes)


def test_a_limit_takes_each_split_in_proportion():
    taken = take_groups(dict.fromkeys(GROUPS, 4), 200, 0)
    assert Counter(split_of(group, 0) for group in taken) == {"train": 30, "validation": 10, "test": 10}


def test_values_that_share_an_image_merge():
    images = ["i1", "i2", "i2", "i3", "i3", "i4", "i5", "i1"]
    values = ["Cedar  Co", "cedar co ", "Birch", "birch", "Alder", "Dogwood", "", ""]
    assert assign_groups(images, values) == [*["alder"] * 5, "dogwood", "i5", "alder"]


@given(st.lists(st.tuples(st.sampled_from("123456"), st.sampled_from(["", *"abcdef"])), min_size=1))
def test_no_image_or_value_is_in_two_groups_in_any_order(rows):
    groups = assign_groups(*zip(*rows, strict=True))
    assert assign_groups(*zip(*rows[::-1], strict=True)) == groups[::-1]
    for side in (0, 1):
        pairs = {(row[side], group) for row, group in zip(rows, groups, strict=True) if row[side]}
        assert len(pairs) == len(dict(pairs))
