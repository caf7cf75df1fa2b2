"""The points of a method's risk-coverage curve and reliability diagram."""

from typing import NamedTuple

import numpy as np

from harness.metrics import Outcomes
from harness.metrics.definitions import ECE_BINS
from harness.metrics.outcomes import Floats, as_columns


class Bin(NamedTuple):
    start: float
    share: float
    """Of all the questions."""
    confidence: float
    accuracy: float


def risks(outcomes: Outcomes, coverages: Floats) -> Floats:
    """The error among the most confident. As for AURC, ties are averaged and each fold is ranked alone."""
    confidence, labels = as_columns(outcomes.confidence, outcomes.labels)
    folds, lost = np.asarray(outcomes.folds), np.zeros(len(coverages))
    for fold in np.unique(folds):
        _, level, sizes = np.unique(-confidence[folds == fold], return_inverse=True, return_counts=True)
        losses = np.bincount(level, 1 - labels[folds == fold])
        lost += np.interp(coverages * sizes.sum(), np.append(0, sizes.cumsum()), np.append(0, losses.cumsum()))
    return lost / (coverages * len(labels))


def bins(outcomes: Outcomes) -> list[Bin]:
    """Those of ECE that hold a question."""
    confidence, labels = as_columns(outcomes.confidence, outcomes.labels)
    places = np.minimum(confidence * ECE_BINS, ECE_BINS - 1).astype(int)
    totals = zip(*(np.bincount(places, each).tolist() for each in (None, confidence, labels)), strict=True)
    return [
        Bin(place / ECE_BINS, size / len(labels), sure / size, right / size)
        for place, (size, sure, right) in enumerate(totals)
        if size
    ]
