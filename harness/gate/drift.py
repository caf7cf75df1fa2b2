"""Whether a gate's confidences in use are still like those that it was certified on."""

import math
from collections.abc import Mapping, Sequence
from threading import Lock

import numpy as np

from harness.core.method import Scores
from harness.report.escaping import for_terminal

MOST_QUANTILES = 500
FALSE_ALARM = 0.001
LEAST_GAP = 0.15
"""With enough documents any gap is certain, so a small one is let pass."""


def quantiles(confidences: Scores) -> list[float]:
    """A field's reference, from its calibration confidences."""
    count = min(len(confidences), MOST_QUANTILES)
    return [*map(float, np.quantile(confidences, (np.arange(count) + 0.5) / count, method="inverted_cdf"))]


class Drift:
    """A Kolmogorov-Smirnov test on each field's confidences, in constant memory."""

    def __init__(self, reference: Mapping[str, Sequence[float]]) -> None:
        self.reference = {name: np.asarray(values) for name, values in reference.items()}
        self.counts = {name: np.zeros(len(values) + 1, int) for name, values in reference.items()}
        self._lock = Lock()

    def add(self, field: str, confidence: float) -> None:
        if field in self.reference:
            with self._lock:
                self.counts[field][np.searchsorted(self.reference[field], confidence - 1e-9)] += 1

    def finding(self) -> str | None:
        if not (moved := [f"{for_terminal(name)} ({way})" for name in self.reference if (way := self._moved(name))]):
            return None
        return (
            f"The confidences are clearly unlike those that the gate was certified on, for {', '.join(moved)}. "
            "The certificate may not hold for these documents; label some, and fit the gate again"
        )

    def _moved(self, name: str) -> str | None:
        reference, counts = self.reference[name], self.counts[name]
        if not (seen := int(counts.sum())):
            return None
        gaps = counts.cumsum()[:-1] / seen - np.searchsorted(reference, reference, "right") / len(reference)
        critical = math.sqrt(math.log(2 * len(self.reference) / FALSE_ALARM) / 2 * (1 / seen + 1 / len(reference)))
        if abs(widest := gaps[np.abs(gaps).argmax()]) < max(critical, LEAST_GAP):
            return None
        return "lower" if widest > 0 else "higher"
