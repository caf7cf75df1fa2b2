import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import bootstrap

from harness.metrics import Outcomes, auroc, estimate, paired_difference

seeds = st.integers(0, 2**32)


def draw(seed, count=120, group_size=3):
    random = np.random.default_rng(seed)
    confidence = random.random(count).round(2)
    labels = np.where(random.random(count) < confidence, 1, random.choice([0, 0.3], count))
    return Outcomes(confidence, labels, confidence >= 0.5, np.arange(count) // group_size)


def take(outcomes, rows):
    return Outcomes(*(column[rows] for column in vars(outcomes).values() if column is not None))


def width(interval):
    return interval.high - interval.low


@settings(max_examples=10)
@given(seeds)
def test_row_order_makes_no_difference(seed):
    outcomes = draw(seed)
    assert estimate(take(outcomes, np.random.default_rng(seed).permutation(120))) == estimate(outcomes)


def test_the_seed_moves_the_ends_only():
    first, second = estimate(draw(0), seed=1)["brier"], estimate(draw(0), seed=-1)["brier"]
    assert first.value == second.value
    assert first.low != second.low


@settings(max_examples=10)
@given(seeds)
def test_intervals_widen_when_a_groups_rows_are_alike(seed):
    copies = take(draw(seed, count=40, group_size=1), np.repeat(np.arange(40), 9))
    grouped = estimate(copies)
    independent = estimate(Outcomes(copies.confidence, copies.labels, copies.answered, np.arange(360)))
    for name in ("accuracy", "a_acc", "auroc", "brier"):
        assert width(grouped[name]) / width(independent[name]) == pytest.approx(3, rel=0.25)


def test_agrees_with_scipys_bootstrap_of_groups():
    outcomes = draw(3, count=300)
    confidence, labels = outcomes.confidence.reshape(100, 3), outcomes.labels.reshape(100, 3)
    expected = bootstrap(
        (np.arange(100),),
        lambda groups: auroc(confidence[groups].ravel(), labels[groups].ravel()),
        n_resamples=3000,
        method="percentile",
        rng=7,
    ).confidence_interval
    assert estimate(outcomes)["auroc"][1:] == pytest.approx(expected, abs=0.01)


@settings(max_examples=20)
@given(seeds, st.integers(2, 40))
def test_an_interval_holds_its_value(seed, count):
    for value, low, high in estimate(draw(seed, count, group_size=1)).values():
        assert (value, low, high) == (None, None, None) or -1 <= low <= value <= high <= 1


def test_one_group_has_no_interval():
    outcomes = draw(0, count=20, group_size=20)
    assert estimate(outcomes)["accuracy"] == (pytest.approx(outcomes.labels.mean()), None, None)
    assert paired_difference(outcomes, outcomes, "a_acc") == (0, None, None)


def test_pairing_finds_a_small_steady_gain_that_separate_intervals_hide():
    better = draw(0, count=400, group_size=1)
    needless = np.flatnonzero(better.answered & (better.labels == 1))[:12]
    answered = better.answered & ~np.isin(np.arange(400), needless)
    worse = Outcomes(better.confidence, better.labels, answered, better.groups)
    gain = paired_difference(better, worse, "a_acc")
    assert gain.value == pytest.approx(12 / 400)
    assert gain.low > 0
    assert estimate(worse)["a_acc"].high > estimate(better)["a_acc"].low
    assert paired_difference(worse, better, "a_acc") == pytest.approx((-gain.value, -gain.high, -gain.low))


def test_equal_decisions_differ_by_exactly_nothing():
    first = draw(0)
    second = Outcomes(first.confidence[::-1], first.labels, first.answered, first.groups)
    assert paired_difference(first, second, "a_acc") == (0, 0, 0)


def test_pairing_needs_the_same_questions_and_a_known_metric():
    with pytest.raises(ValueError, match="same questions"):
        paired_difference(draw(0), draw(0, group_size=4), "a_acc")
    with pytest.raises(ValueError, match="unknown metric"):
        paired_difference(draw(0), draw(0), "acc")
