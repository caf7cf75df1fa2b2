"""Notices when new documents' confidences are clearly unlike those on which the gate was certified."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.method import Scores
from harness.gate.record import MAX_FIELDS

ALL = "all fields"
MOST_QUANTILES = 500
FALSE_ALARM = 0.001
LEAST_GAP = 0.15
"""With enough documents any gap is certain, so a small one is let pass."""


def reference_of(confidence: Scores, fields: NDArray[Any]) -> dict[str, list[float]]:
    names = np.unique(fields).tolist()
    parts = {name: confidence[fields == name] for name in names} if len(names) <= MAX_FIELDS else {ALL: confidence}
    return {name: _quantiles(values, min(len(values), MOST_QUANTILES)) for name, values in parts.items()}


def _quantiles(values: Scores, count: int) -> list[float]:
    return [*map(float, np.quantile(values, (np.arange(count) + 0.5) / count, method="inverted_cdf"))]


class Drift:
    """A Kolmogorov-Smirnov test on each field's confidences, in constant memory."""

    def __init__(self, reference: Mapping[str, Sequence[float]]) -> None:
        self.reference = {name: np.asarray(values) for name, values in reference.items()}
        self.counts = {name: np.zeros(len(values) + 1, int) for name, values in reference.items()}

    def add(self, field: str, confidence: float) -> None:
        name = field if field in self.reference else ALL
        self.counts[name][np.searchsorted(self.reference[name], confidence - 1e-9)] += 1

    def finding(self) -> str | None:
        if not (moved := [f"{name} ({way})" for name in self.reference if (way := self._moved(name))]):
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
        chance = math.sqrt(math.log(2 * len(self.reference) / FALSE_ALARM) / 2 * (1 / seen + 1 / len(reference)))
        if abs(widest := gaps[np.abs(gaps).argmax()]) < max(chance, LEAST_GAP):
            return None
        return "lower" if widest > 0 else "higher"
