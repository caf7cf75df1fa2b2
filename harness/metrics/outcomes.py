"""What a method did on each question, and the sorted form that the metrics work on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from harness.core.example import RIGHT

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]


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
    fields: Sequence[str | None] | NDArray[Any] | None = None
    """The field or kind of each question, if known. `auroc_within` compares answers of the same one."""
    seeds: Sequence[int] | NDArray[Any] | None = None
    """Which repeat of the splits and the fitting each is from, if there were several. They are resampled too."""

    def __post_init__(self) -> None:
        confidence, _ = as_columns(self.confidence, self.labels)
        if any(column is not None and len(column) != len(confidence) for column in vars(self).values()):
            raise ValueError("confidence, labels, answered, groups, folds, fields and seeds must be equally long")
        if ((confidence < 0) | (confidence > 1)).any():
            raise ValueError("confidences must be in [0, 1]")

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def repeats(self) -> int:
        return 1 if self.seeds is None else max(len(set(self.seeds)), 1)


class Strata(NamedTuple):
    """Rows in sets whose confidences are compared only with each other."""

    keys: Integers
    """The stratum of each row."""
    order: Integers
    """The rows, stratum by stratum, each from the most confident down."""
    ends: Integers
    """Where each run of one stratum and one confidence, a tie, has its last row in `order`."""
    starts: Integers
    """Where each stratum starts among the ties."""
    sizes: Integers
    """How many ties each stratum has."""

    @classmethod
    def of(cls, keys: Integers, confidence: Floats) -> Self:
        order = np.argsort(keys, kind="stable")
        ties = np.flatnonzero(changes(keys[order]) | changes(confidence[order]))
        starts = np.flatnonzero(changes(keys[order][ties]))
        return cls(keys, order, np.append(ties[1:], len(order)) - 1, starts, np.diff(starts, append=len(ties)))

    def running(self, values: Floats) -> Floats:
        """From [resamples, rows] to [resamples, ties]: the sum over each tie and those above it in its stratum."""
        sums = (values if len(self.starts) == 1 else values.take(self.order, axis=1)).cumsum(axis=1)
        if len(self.ends) < len(self.order):
            sums = sums.take(self.ends, axis=1)
        if len(self.starts) > 1:
            sums[:, self.starts[1] :] -= sums[:, self.starts[1:] - 1].repeat(self.sizes[1:], axis=1)
        return sums

    def per_tie(self, running: Floats) -> Floats:
        """What each tie adds to a running sum."""
        added = np.empty_like(running)
        np.subtract(running[:, 1:], running[:, :-1], out=added[:, 1:])
        added[:, self.starts] = running[:, self.starts]
        return added

    def totals(self, running: Floats) -> Floats:
        return running[:, self.starts + self.sizes - 1]


@dataclass(frozen=True, eq=False)
class Rows:
    """Outcomes from the most confident down, in one order whatever order they came in."""

    confidence: Floats
    labels: Floats
    answered: NDArray[np.bool_]
    group: Integers
    """Numbered from 0, in the order of the groups' names."""
    fold: Integers
    field: NDArray[np.object_] | None
    seed: Integers
    """Numbered from 0."""

    @classmethod
    def of(cls, outcomes: Outcomes) -> Self:
        confidence, labels = as_columns(outcomes.confidence, outcomes.labels)
        answered = np.asarray(outcomes.answered, dtype=np.bool_)
        group = _numbered(outcomes.groups)
        fold = np.zeros_like(group) if outcomes.folds is None else np.asarray(outcomes.folds, dtype=np.intp)
        order = np.lexsort((group, answered, labels, -confidence))
        field = None if outcomes.fields is None else np.asarray(outcomes.fields, dtype=object)[order]
        seed = np.zeros_like(group) if outcomes.seeds is None else _numbered(outcomes.seeds)
        return cls(confidence[order], labels[order], answered[order], group[order], fold[order], field, seed[order])

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The number of groups, and of seeds."""
        return int(self.group.max()) + 1, int(self.seed.max()) + 1

    @cached_property
    def cell(self) -> Integers:
        """Each row's place in a flat array of that shape."""
        return self.group * self.shape[1] + self.seed

    @cached_property
    def right(self) -> NDArray[np.bool_]:
        return self.labels >= RIGHT

    @cached_property
    def loss(self) -> Floats:
        return 1 - self.labels

    @cached_property
    def by_fold(self) -> Strata:
        return Strata.of(self.fold, self.confidence)

    @cached_property
    def by_fold_and_field(self) -> Strata | None:
        if self.field is None:
            return None
        return Strata.of(self.fold * len(self) + _numbered(self.field), self.confidence)

    def repeated(self, counts: Integers) -> Outcomes:
        """One resample, spelt out. A group that was drawn twice is two groups."""
        rows = np.repeat(np.arange(len(self)), counts)
        copy = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        groups = self.group[rows] + copy * len(self)
        fields = None if self.field is None else self.field[rows]
        return Outcomes(self.confidence[rows], self.labels[rows], self.answered[rows], groups, self.fold[rows], fields)


@dataclass(frozen=True, eq=False)
class Resamples:
    """A batch of them, with the sums that several metrics share."""

    rows: Rows
    weights: Floats
    """[resamples, rows]: the whole number of times that each row occurs."""

    @cached_property
    def total(self) -> Floats:
        return np.asarray(self.weights.sum(axis=1))

    @cached_property
    def reached(self) -> Floats:
        """[resamples, ties]: how many rows of its fold a threshold at each tie answers."""
        return self.rows.by_fold.running(self.weights)

    @cached_property
    def lost(self) -> Floats:
        """The same for their loss."""
        return self.rows.by_fold.running(self.weights * self.rows.loss)


def changes(keys: NDArray[Any]) -> NDArray[np.bool_]:
    """Where each run of equal keys starts."""
    return np.append(True, keys[1:] != keys[:-1])


def _numbered(values: Iterable[object]) -> Integers:
    names = [*map(str, values)]
    numbers = {name: number for number, name in enumerate(sorted(set(names)))}
    return np.fromiter(map(numbers.__getitem__, names), np.intp, len(names))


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
