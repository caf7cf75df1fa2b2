"""Notices when new documents' confidences are clearly unlike those on which the gate was certified."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.method import Scores

MOST_QUANTILES = 500
FALSE_ALARM = 0.001
LEAST_GAP = 0.15
"""With enough documents any gap is certain, so a small one is let pass."""


def reference_of(confidence: Scores, images: NDArray[Any]) -> list[float]:
    document = np.unique(images, return_inverse=True)[1]
    means = np.bincount(document, confidence) / np.bincount(document)
    count = min(len(means), MOST_QUANTILES)
    return np.quantile(means, (np.arange(count) + 0.5) / count, method="inverted_cdf").tolist()  # type: ignore[no-any-return]


class Drift:
    """A Kolmogorov-Smirnov test on each document's mean confidence, in constant memory."""

    def __init__(self, reference: Sequence[float]) -> None:
        self.reference = np.asarray(reference)
        self.counts = np.zeros(len(reference) + 1, int)
        self.total = 0.0

    def add(self, confidences: Sequence[float]) -> None:
        if confidences:
            mean = sum(confidences) / len(confidences)
            self.counts[np.searchsorted(self.reference, mean - 1e-9)] += 1
            self.total += mean

    def finding(self) -> str | None:
        if not (documents := int(self.counts.sum())):
            return None
        expected = np.searchsorted(self.reference, self.reference, "right") / len(self.reference)
        gap = np.abs(self.counts.cumsum()[:-1] / documents - expected).max()
        chance = math.sqrt(math.log(2 / FALSE_ALARM) / 2 * (1 / documents + 1 / len(self.reference)))
        if gap < max(chance, LEAST_GAP):
            return None
        return (
            f"These {documents:,} documents are unlike those that the gate was certified on: their mean confidence is "
            f"{self.total / documents:.2f} against {self.reference.mean():.2f}, and the distributions are {gap:.0%} "
            "apart. The certificate may not hold for them; label some, and fit the gate again"
        )
