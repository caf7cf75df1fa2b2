"""Standardises evidence a batch at a time, so that no split is ever copied whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from harness.core.evidence import Features
from harness.methods._checks import require_finite, require_shape

CHUNK_ROWS = 64
CLIP = 5.0
"""In standard deviations: one wild feature cannot decide a score."""
LOG_FLOOR = 1e-9
CONSTANT = 1e-6
"""A feature whose deviation is below this share of its mean varies by rounding alone."""

Item = TypeVar("Item")


class FeatureBatch(NamedTuple):
    values: Features
    """[questions, *the shape of one question's evidence]"""
    present: NDArray[np.bool_]
    """[questions, length of the evidence's first axis]: false on padding."""


@dataclass(frozen=True)
class FeatureLayout:
    """How the evidence of several questions becomes one array."""

    log: bool = False
    """Whether to take logarithms, as suits attention, which spans orders of magnitude."""
    pad_to: int | None = None
    """The greatest length of the first axis, where that varies by question."""

    def shape(self, row: Features) -> tuple[int, ...]:
        return row.shape if self.pad_to is None else (max(self.pad_to, len(row)), *row.shape[1:])

    def stack(self, rows: Sequence[Features], shape: tuple[int, ...]) -> FeatureBatch:
        values = np.zeros((len(rows), *shape), dtype=np.float32)
        for target, row in zip(values, rows, strict=True):
            require_shape(self.shape(row), shape)
            target[: len(row)] = row
        if self.log:
            values += LOG_FLOOR
            np.log(values, out=values)
        require_finite(values)
        return FeatureBatch(values, np.arange(shape[0]) < np.array([[len(row)] for row in rows]))


@dataclass(frozen=True)
class Standardiser:
    layout: FeatureLayout
    mean: Features
    gain: Features
    """1 / deviation. It is 0 for a feature that was constant on train, since nothing is known about it."""

    @classmethod
    def fit(cls, layout: FeatureLayout, rows: Sequence[Features]) -> Self:
        shape = layout.shape(rows[0])
        count, mean, squares = (
            np.zeros((shape[0],) + (1,) * (len(shape) - 1)),
            np.zeros(shape),
            np.zeros(shape),
        )
        for chunk in chunks(rows):
            for row, length in zip(layout.stack(chunk, shape).values, map(len, chunk), strict=True):
                # Welford's update, on the positions that this row has.
                count[:length] += 1
                gap = row[:length] - mean[:length]
                mean[:length] += gap / count[:length]
                squares[:length] += gap * (row[:length] - mean[:length])
        deviation = np.sqrt(squares / np.maximum(count, 1))
        varies = deviation > np.maximum(CONSTANT * np.abs(mean), np.finfo(np.float32).tiny)
        gain = np.divide(1, deviation, out=np.zeros(shape), where=varies)
        return cls(layout, mean.astype(np.float32), gain.astype(np.float32))

    def batch(self, rows: Sequence[Features]) -> FeatureBatch:
        values, present = self.layout.stack(rows, self.mean.shape)
        values -= self.mean
        values *= self.gain
        values[~present] = 0
        return FeatureBatch(values.clip(-CLIP, CLIP, out=values), present)

    def batches(self, rows: Sequence[Features]) -> Iterator[FeatureBatch]:
        return map(self.batch, chunks(rows))


def chunks(rows: Sequence[Item]) -> Iterator[Sequence[Item]]:
    return (rows[start : start + CHUNK_ROWS] for start in range(0, len(rows), CHUNK_ROWS))
