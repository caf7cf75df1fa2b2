"""What a method did on each question, and the sorted form that the metrics work on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

RIGHT = 0.5
"""Where a metric needs right or wrong, a label of at least this is right."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    """One entry per question. Confidences and labels are in [0, 1]."""

    confidence: Sequence[float] | NDArray[Any]
    labels: Sequence[float] | NDArray[Any]
    answered: Sequence[bool] | NDArray[Any]
    """Explicit, because each fold has its own threshold."""
    groups: Sequence[str] | Sequence[int] | NDArray[Any]
    """Questions of one group are resampled together."""
    folds: Sequence[int] | NDArray[Any] | None = None
    """Which fit gave each confidence, if there were several. Confidences are ranked within one fit only."""

    def __post_init__(self) -> None:
        confidence, _ = as_columns(self.confidence, self.labels)
        if not len(confidence) == len(self.answered) == len(self.groups):
            raise ValueError("confidence, labels, answered and groups must be equally long")
        if ((confidence < 0) | (confidence > 1)).any():
            raise ValueError("confidences must be in [0, 1]")

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False)
class Rows:
    """Outcomes from the most confident down, in one order whatever order they came in."""

    confidence: Floats
    labels: Floats
    answered: NDArray[np.bool_]
    group: NDArray[np.intp]
    """Numbered from 0, in the order of the groups' names."""
    fold: NDArray[np.intp]

    @classmethod
    def of(cls, outcomes: Outcomes) -> Self:
        confidence, labels = as_columns(outcomes.confidence, outcomes.labels)
        answered = np.asarray(outcomes.answered, dtype=np.bool_)
        names = [str(name) for name in outcomes.groups]
        numbers = {name: number for number, name in enumerate(sorted(set(names)))}
        group = np.array([numbers[name] for name in names], dtype=np.intp)
        fold = np.zeros_like(group) if outcomes.folds is None else np.asarray(outcomes.folds, dtype=np.intp)
        order = np.lexsort((group, answered, labels, -confidence))
        return cls(confidence, labels, answered, group, fold).take(order)

    def take(self, rows: NDArray[Any]) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def right(self) -> NDArray[np.bool_]:
        return self.labels >= RIGHT


def as_columns(confidence: ArrayLike, labels: ArrayLike) -> tuple[Floats, Floats]:
    """Finite scores and labels in [0, 1], as two arrays of one length."""
    scores, truth = np.asarray(confidence, dtype=np.float64), np.asarray(labels, dtype=np.float64)
    if scores.ndim != 1 or scores.shape != truth.shape:
        raise ValueError(f"expected one confidence per label, not shapes {scores.shape} and {truth.shape}")
    if not np.isfinite(scores).all():
        raise ValueError("confidences must be finite")
    if not ((truth >= 0) & (truth <= 1)).all():
        raise ValueError("labels must be in [0, 1]")
    return scores, truth
