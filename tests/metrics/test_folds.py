import numpy as np
import pytest

from harness.metrics import Outcomes, estimate


def test_confidences_are_ranked_within_their_own_fold():
    """Fold 0 ranks 2 pairs of 2 rightly and fold 1 ranks 1 of 3, on a scale of its own."""
    confidence = np.array([0.9, 0.8, 0.7, 0.4, 0.3, 0.2, 0.1])
    labels, folds = [1, 0, 0, 1, 0, 1, 1], [0, 0, 0, 1, 1, 1, 1]
    metrics = estimate(Outcomes(confidence, labels, confidence > 0.5, range(7), folds))
    assert metrics["auroc"].value == pytest.approx(3 / 5)
    assert metrics["aurc"].value == pytest.approx((0 + 1 / 2 + 2 / 3 + 0 + 1 / 2 + 1 / 3 + 1 / 4) / 7)
    assert 0 <= metrics["auroc"].low < metrics["auroc"].high <= 1
