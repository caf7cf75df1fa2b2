from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.data import split_of
from harness.data.splits import assign_groups, take_groups

GROUPS = [f"g{number}" for number in range(4000)]
SIZES = st.dictionaries(st.text(max_size=4), st.integers(1, 9), min_size=1, max_size=40)


@pytest.mark.parametrize(("folds", "shares"), [(1, (0.6, 0.2, 0.2)), (2, (0.375, 0.125, 0.5))])
def test_shares(folds, shares):
    counts = Counter(split_of(group, 0, 0, folds) for group in GROUPS)
    found = [counts[split] / len(GROUPS) for split in ("train", "validation", "test")]
    assert found == pytest.approx(shares, abs=0.025)


def test_the_seed_changes_the_split():
    assert sum(split_of(group, 0) != split_of(group, 1) for group in GROUPS) > len(GROUPS) / 2


@given(st.text(), st.integers(0, 99), st.integers(2, 12))
def test_each_group_is_tested_in_exactly_one_fold(group, seed, folds):
    assert [split_of(group, seed, fold, folds) for fold in range(folds)].count("test") == 1


@given(st.text(), st.integers(0, 99))
def test_five_folds_rotate_the_single_split(group, seed):
    splits = [split_of(group, seed, fold, 5) for fold in range(5)]
    assert splits[0] == split_of(group, seed)
    assert Counter(splits) == {"train": 3, "validation": 1, "test": 1}
    assert splits[splits.index("test") - 1] == "validation"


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
