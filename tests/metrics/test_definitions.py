from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, mean_absolute_error, mean_squared_error, roc_auc_score

from harness.metrics import METRICS, Outcomes, auroc, estimate
from harness.metrics.outcomes import Resamples, Rows

units = st.sampled_from([0.0, 0.1, 0.3, 0.5, 0.7, 1.0]) | st.floats(0, 1)
question = st.tuples(units, units, st.booleans())


def outcomes(questions):
    return Outcomes(*zip(*questions, strict=True), groups=["one"] * len(questions))


def values(questions):
    return {name: interval.value for name, interval in estimate(outcomes(questions)).items()}


def test_worked_example():
    found = values([(0.95, 1, True), (0.75, 0, True), (0.75, 0.8, True), (0.45, 1, False), (0.1, 0.2, False)])
    assert found == pytest.approx(
        {
            "accuracy": 3 / 5,
            "coverage": 3 / 5,
            "er": (1 - 1 + 0.6) / 5,
            "a_acc": (1 + 0 + 0.8 + 0 + 0.8) / 5,
            "r_acc": 1.8 / 3,
            "a_prec": 0.8 / 2,
            "auroc": (2 + 1.5 + 1) / 6,
            "aurc": (0 + 0.6 / 2 + 1.2 / 3 + 1.2 / 4 + 2 / 5) / 5,
            "ece": (0.05 + 0.7 + 0.55 + 0.1) / 5,
            "brier": (0.05**2 + 0.75**2 + 0.05**2 + 0.55**2 + 0.1**2) / 5,
            "h_score": 1 - (0.05 + 0.75 + 0.05 + 0.55 + 0.1) / 5,
            "detection_f1": (2 / 3 + 1 / 2) / 2,
            "auroc_within": None,
            "coverage_at_1": 1 / 5,
            "coverage_at_5": 1 / 5,
            "coverage_at_10": 1 / 5,
        }
    )


def test_undefined_metrics_are_none():
    silent, eager = values([(0.2, 0, False), (0.3, 0.4, False)]), values([(0.2, 1, True), (0.3, 0, True)])
    assert [name for name, value in silent.items() if value is None] == ["r_acc", "auroc", "auroc_within"]
    assert [name for name, value in eager.items() if value is None] == ["a_prec", "auroc_within"]
    assert set(estimate(Outcomes([], [], [], [])).values()) == {(None, None, None)}


@given(st.lists(question, min_size=1, max_size=30))
def test_agrees_with_scikit_learn(questions):
    confidence, labels, answered = map(np.array, zip(*questions, strict=True))
    right, found = labels >= 0.5, values(questions)
    area = pytest.approx(roc_auc_score(right, confidence)) if len(set(right)) == 2 else None
    assert found["auroc"] == area
    assert auroc(confidence, labels) == area
    assert found["detection_f1"] == pytest.approx(f1_score(right, answered, average="macro"))
    assert found["brier"] == pytest.approx(mean_squared_error(labels, confidence))
    assert found["h_score"] == pytest.approx(1 - mean_absolute_error(labels, confidence))


@given(st.lists(question, min_size=1, max_size=6))
def test_aurc_is_the_mean_over_every_order_of_ties(questions):
    areas = [
        np.mean(np.cumsum([1 - label for _, label, _ in order]) / np.arange(1, len(order) + 1))
        for order in permutations(questions)
        if [row[0] for row in order] == sorted((row[0] for row in order), reverse=True)
    ]
    assert values(questions)["aurc"] == pytest.approx(np.mean(areas))


@given(st.lists(st.tuples(st.integers(0, 20), units), min_size=1, max_size=30))
def test_ece_bins_hold_their_lower_edge_and_the_last_holds_one(twentieths):
    expected = 0
    for number in range(10):
        if members := [(top / 20, label) for top, label in twentieths if min(top // 2, 9) == number]:
            confidence, accuracy = np.mean(members, axis=0)
            expected += len(members) / len(twentieths) * abs(confidence - accuracy)
    assert values([(top / 20, label, True) for top, label in twentieths])["ece"] == pytest.approx(expected)


@given(st.lists(question, min_size=1, max_size=30))
def test_a_acc_minus_er_is_the_error_rate_whatever_is_answered(questions):
    found = values(questions)
    assert found["a_acc"] - found["er"] == pytest.approx(1 - found["accuracy"])


@given(st.lists(st.tuples(question, st.integers(0, 4)), min_size=1, max_size=12))
def test_weights_equal_repeated_rows(weighted):
    questions, counts = zip(*weighted, strict=True)
    counts = np.array([counts[0] + 1, *counts[1:]])
    rows = Rows.of(Outcomes(*zip(*questions, strict=True), groups=[f"{n:02}" for n in range(len(counts))]))
    expected = values([row for row, count in zip(questions, counts, strict=True) for _ in range(count)])
    for name, metric in METRICS.items():
        (found,) = metric.on(rows)(Resamples(rows, counts[None, rows.group].astype(float)))
        assert np.isnan(found) if expected[name] is None else found == pytest.approx(expected[name]), name


def test_confidences_are_ranked_within_their_own_fold():
    """Fold 0 ranks 2 pairs of 2 rightly and fold 1 ranks 1 of 3, on a scale of its own."""
    confidence = np.array([0.9, 0.8, 0.7, 0.4, 0.3, 0.2, 0.1])
    labels, folds = [1, 0, 0, 1, 0, 1, 1], [0, 0, 0, 1, 1, 1, 1]
    metrics = estimate(Outcomes(confidence, labels, confidence > 0.5, range(7), folds))
    assert metrics["auroc"].value == pytest.approx(3 / 5)
    assert metrics["aurc"].value == pytest.approx((0 + 1 / 2 + 2 / 3 + 0 + 1 / 2 + 1 / 3 + 1 / 4) / 7)
    assert 0 <= metrics["auroc"].low < metrics["auroc"].high <= 1


def test_knowing_only_the_field_is_chance_within_fields():
    fields = ["total"] * 10 + ["address"] * 10
    confidence, labels = [0.9] * 10 + [0.1] * 10, [1] * 9 + [0] * 10 + [1]
    metrics = estimate(Outcomes(confidence, labels, [True] * 20, range(20), fields=fields))
    assert (metrics["auroc"].value, metrics["auroc_within"].value) == (pytest.approx(0.9), 0.5)


@given(st.lists(st.tuples(units, units, st.integers(0, 2), st.sampled_from("abc")), min_size=1, max_size=30))
def test_auroc_within_and_coverage_at_an_error_equal_a_plain_count(rows):
    confidence, labels, folds, fields = map(np.array, zip(*rows, strict=True))
    found = estimate(Outcomes(confidence, labels, labels > 0, ["one"] * len(rows), folds, fields))
    pairs = [(a[0] > b[0]) + (a[0] == b[0]) / 2 for a in rows for b in rows if a[1] >= 0.5 > b[1] and a[2:] == b[2:]]
    assert found["auroc_within"].value == (pytest.approx(np.mean(pairs)) if pairs else None)
    for percent in (1, 5, 10):
        answered = 0
        for fold in set(folds):
            choices = [labels[(folds == fold) & (confidence >= level)] for level in confidence[folds == fold]]
            allowed = [len(each) for each in choices if (1 - each).sum() <= percent / 100 * len(each) + 1e-9]
            answered += max(allowed, default=0)
        assert found[f"coverage_at_{percent}"].value == pytest.approx(answered / len(rows))


def test_coverage_at_an_error_looks_past_an_early_mistake_and_allows_exactly_that_error():
    found = values([(1 - place / 100, float(place not in (1, 20, 21, 22)), True) for place in range(25)])
    assert [found[f"coverage_at_{percent}"] for percent in (1, 5, 10)] == [1 / 25, 20 / 25, 21 / 25]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (([0.5], [1, 0], [True], ["a"]), "one confidence per label"),
        (([0.5], [1], [True], ["a", "b"]), "equally long"),
        (([np.nan], [1], [True], ["a"]), "finite"),
        (([1.5], [1], [True], ["a"]), "confidences must be in"),
        (([0.5], [np.nan], [True], ["a"]), "labels must be in"),
    ],
)
def test_bad_outcomes_are_refused(columns, message):
    with pytest.raises(ValueError, match=message):
        Outcomes(*columns)
