import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.metrics import abstention_accuracy, tune_threshold

units = st.sampled_from([0.0, 0.5, 1.0]) | st.floats(0, 1)


def test_a_confidence_at_the_threshold_answers():
    assert abstention_accuracy([0.5, 0.4, 0.9], [0.8, 0.1, 0], 0.5) == pytest.approx((0.8 + 0.9 + 0) / 3)


@pytest.mark.parametrize(
    ("confidence", "labels", "expected"),
    [
        pytest.param([0.9, 0.2, 0.6, 0.4], [1, 0, 1, 0], 0.5, id="midway"),
        pytest.param([0.3, 0.8], [1, 1], 0, id="answer everything"),
        pytest.param([0.3, 1.0], [0, 0], 1.01, id="answer nothing"),
        pytest.param([0.1, 0.3, 0.5, 0.7], [0, 1, 0, 1], 0.6, id="the highest of equals"),
        pytest.param([0.5, math.nextafter(0.5, 1)], [0, 1], math.nextafter(0.5, 1), id="adjacent floats"),
    ],
)
def test_worked_examples(confidence, labels, expected):
    assert tune_threshold(confidence, labels) == expected


@given(st.lists(st.tuples(units | st.floats(-9, 9), units), min_size=1, max_size=30))
def test_no_threshold_does_better(questions):
    confidence, labels = zip(*questions, strict=True)
    best = max(abstention_accuracy(confidence, labels, cut) for cut in (*confidence, math.inf))
    threshold = tune_threshold(confidence, labels)
    assert math.isfinite(threshold)
    assert abstention_accuracy(confidence, labels, threshold) == pytest.approx(best, abs=1e-8)


def test_needs_a_question():
    with pytest.raises(ValueError, match="at least one"):
        tune_threshold([], [])
