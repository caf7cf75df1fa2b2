import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, bootstrap, norm

from harness.metrics import Outcomes, auroc, estimate, paired_difference
from harness.metrics.bootstrap import resampled_a_acc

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


@settings(max_examples=10)
@given(seeds)
def test_a_tables_ties_come_from_the_interval_that_compare_gives(seed):
    one = draw(seed, count=30)
    other = Outcomes(one.confidence, one.labels, one.confidence >= 0.3, one.groups)
    first, second = resampled_a_acc([one, other], seed)
    assert first.minus(second, groups=10) == pytest.approx(paired_difference(one, other, "a_acc", seed))


def test_the_seed_moves_the_ends_only():
    first, second = estimate(draw(0), seed=1)["brier"], estimate(draw(0), seed=-1)["brier"]
    assert first.value == second.value
    assert first.low != second.low


@settings(max_examples=10)
@given(seeds)
def test_intervals_widen_when_a_groups_rows_are_alike(seed):
    copies = take(draw(seed, count=150, group_size=1), np.repeat(np.arange(150), 9))
    grouped = estimate(copies)
    independent = estimate(Outcomes(copies.confidence, copies.labels, copies.answered, np.arange(1350)))
    for name in ("accuracy", "a_acc", "auroc", "brier"):
        assert width(grouped[name]) / width(independent[name]) == pytest.approx(3, rel=0.25)


def test_agrees_with_scipys_bootstrap_of_groups():
    outcomes = draw(3, count=1200)
    confidence, labels = outcomes.confidence.reshape(400, 3), outcomes.labels.reshape(400, 3)
    expected = bootstrap(
        (np.arange(400),),
        lambda groups: auroc(confidence[groups].ravel(), labels[groups].ravel()),
        n_resamples=2000,
        method="percentile",
        rng=7,
    ).confidence_interval
    assert estimate(outcomes)["auroc"][1:] == pytest.approx(expected, abs=0.007)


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


def test_only_a_method_and_itself_are_certain_not_to_differ():
    first = draw(0)
    second = Outcomes(first.confidence[::-1], first.labels, first.answered, first.groups)
    unseen = 1 - 0.025 ** (1 / 40)
    assert paired_difference(first, second, "a_acc") == pytest.approx((0, -unseen, unseen), abs=0.002)
    assert paired_difference(first, first, "a_acc") == (0, 0, 0)


def independent(confidence, labels, fields=None):
    return Outcomes(confidence, labels, np.array(confidence) >= 0.5, range(len(labels)), fields=fields)


@pytest.mark.parametrize(("right", "count"), [(5, 5), (0, 5), (9, 10), (30, 30), (45, 60)])
def test_a_share_gets_about_the_exact_binomial_interval(right, count):
    found = estimate(independent([0.9] * count, [1] * right + [0] * (count - right)))["accuracy"]
    assert found[1:] == pytest.approx(binomtest(right, count).proportion_ci(), abs=0.03)


@settings(max_examples=20)
@given(seeds, st.integers(2, 12))
def test_no_metric_of_a_few_answers_is_certain(seed, count):
    random = np.random.default_rng(seed)
    labels = random.random(count) < random.choice([0, 0.5, 1])
    found = estimate(independent(np.where(labels, 0.9, 0.1), labels, ["total"] * count))
    assert [name for name, (value, low, high) in found.items() if value is not None and high - low < 0.1] == []


def test_a_metric_is_only_as_sure_as_the_answers_that_it_rests_on():
    found = estimate(independent([0.9] + [0.1] * 199, [1] + [0] * 199))
    assert [(found[name].value, found[name].low < 0.1) for name in ("auroc", "r_acc")] == [(1, True)] * 2
    fields = ["total"] * 50 + ["address"] * 50 + ["date"] * 2
    labels = [1] * 50 + [0] * 50 + [1, 0]
    found = estimate(independent(np.where(labels, 0.9, 0.1), labels, fields))
    assert found["auroc_within"].low < 0.1 < 0.9 < found["auroc"].low
    assert found["coverage_at_1"].low == 0 < found["coverage_at_10"].low


def test_always_answering_is_certain_to_cover_everything():
    found = estimate(independent([1] * 5, [1, 1, 0, 1, 0]))
    assert (found["coverage"], found["auroc"]) == ((1, 1, 1), (0.5, 0.5, 0.5))


@pytest.mark.parametrize(("wins", "count", "beyond_chance"), [(3, 3, False), (4, 400, False), (8, 400, True)])
def test_a_handful_of_wins_is_not_beyond_chance(wins, count, beyond_chance):
    better, worse = (independent([0.1] * lost + [0.9] * (count - lost), [1] * count) for lost in (0, wins))
    assert (paired_difference(better, worse, "a_acc").low > 0) == beyond_chance


@pytest.mark.parametrize("lost", [1, 8])
@pytest.mark.parametrize(("groups", "beyond_chance"), [(4, False), (8, True)])
def test_a_lead_in_every_group_needs_enough_groups(lost, groups, beyond_chance):
    rows = np.arange(8 * groups)
    better, worse = (Outcomes(rows * 0, rows * 0 + 1, rows % 8 >= each, rows // 8) for each in (0, lost))
    assert (paired_difference(better, worse, "a_acc").low > 0) == beyond_chance


def test_four_whole_groups_of_many_are_not_beyond_chance():
    rows = np.arange(800)
    better, worse = (Outcomes(rows * 0, rows * 0 + 1, rows >= lost, rows // 8) for lost in (0, 32))
    assert paired_difference(better, worse, "a_acc").low < 0


def test_a_paired_difference_over_many_groups_is_about_the_normal_interval():
    one = draw(1, count=800, group_size=4)
    other = Outcomes(one.confidence, one.labels, one.answered ^ (np.arange(800) % 7 == 0), one.groups)
    gaps = ((one.answered * 1 - other.answered) * (2 * one.labels - 1)).reshape(200, 4).mean(axis=1)
    expected = norm.interval(0.95, gaps.mean(), gaps.std() / 200**0.5)
    assert paired_difference(one, other, "a_acc")[1:] == pytest.approx(expected, abs=0.004)


@pytest.mark.parametrize(("count", "accuracy"), [(5, 0.85), (12, 0.9), (20, 0.5), (30, 0.95)])
def test_intervals_of_small_samples_hold_the_truth(count, accuracy):
    """Right answers score 2 standard deviations above wrong ones, and 1 by a weaker method."""
    random, answers = np.random.default_rng(count), norm.cdf(1)
    truths = {"accuracy": accuracy, "a_acc": answers, "auroc": norm.cdf(2**0.5), "gain": answers - accuracy}
    truths["auroc_gain"] = truths["auroc"] - norm.cdf(0.5**0.5)
    held = {name: [] for name in truths}
    for _ in range(300):
        labels = random.random(count) < accuracy
        outcomes = independent(norm.cdf(random.normal(2 * labels - 1)), labels)
        found = estimate(outcomes, names=["accuracy", "a_acc", "auroc"])
        found["gain"] = paired_difference(outcomes, independent([1] * count, labels), "a_acc")
        weaker = independent(norm.cdf(random.normal(labels)), labels)
        found["auroc_gain"] = paired_difference(outcomes, weaker, "auroc")
        for name, (value, low, high) in found.items():
            held[name] += [] if value is None else [low <= truths[name] <= high]
    assert {name: np.mean(own) for name, own in held.items() if np.mean(own) < 0.94} == {}


def test_pairing_needs_the_same_questions_and_a_known_metric():
    with pytest.raises(ValueError, match="same questions"):
        paired_difference(draw(0), draw(0, group_size=4), "a_acc")
    with pytest.raises(ValueError, match="unknown metric"):
        paired_difference(draw(0), draw(0), "acc")
