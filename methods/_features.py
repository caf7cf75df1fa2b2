"""Standardises evidence a part at a time, so that no split is ever copied whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from harness.core.calls import Features
from harness.core.errors import HarnessError

CHUNK_VALUES = 2**20
CLIP = 5.0
"""In standard deviations: one wild feature cannot decide a score."""
LOG_FLOOR = 1e-9
CONSTANT = 1e-6
"""A feature whose deviation is below this share of its mean varies by rounding alone."""

Item = TypeVar("Item")


@dataclass(frozen=True)
class Standardiser:
    mean: Features
    gain: Features
    """1 / deviation. It is 0 for a feature that was constant on train, since nothing is known about it."""
    log: bool = False
    """Whether to take logarithms first, as suits attention, which spans orders of magnitude."""
    padded: bool = False
    """Whether a question's first axis may be shorter than the mean's."""

    @classmethod
    def fit(cls, rows: Sequence[Features], *, log: bool = False, pad_to: int | None = None) -> Self:
        """Each position on the first axis is measured on the rows that have it."""
        from sklearn.preprocessing import StandardScaler

        shape = (pad_to or len(rows[0]), *rows[0].shape[1:])
        self = cls(np.zeros(shape, np.float32), np.zeros(shape, np.float32), log, padded=pad_to is not None)
        self._require_shapes(rows)
        for start, stop in pairwise([0, *sorted(set(map(len, rows)))]):
            scaler, parts = StandardScaler(), [row[start:stop] for row in rows if len(row) >= stop]
            for chunk in chunks(parts, size=1 + CHUNK_VALUES // parts[0].size):
                scaler.partial_fit(self._transformed(np.array(chunk, np.float32)).reshape(len(chunk), -1))
            mean, deviation = (each.reshape(parts[0].shape) for each in (scaler.mean_, np.sqrt(scaler.var_)))
            varies = deviation > np.maximum(CONSTANT * np.abs(mean), np.finfo(np.float32).tiny)
            self.mean[start:stop], self.gain[start:stop] = mean, 1 / np.where(varies, deviation, np.inf)
        return self

    def __call__(self, rows: Sequence[Features]) -> Features:
        """[questions, *the shape of the mean], with 0 on padding."""
        self._require_shapes(rows)
        values = np.zeros((len(rows), *self.mean.shape), np.float32)
        for target, row in zip(values, rows, strict=True):
            target[: len(row)] = row
        values = self._transformed(values)
        values -= self.mean
        values *= self.gain
        values[~self.present(rows)] = 0
        return values.clip(-CLIP, CLIP, out=values)

    def present(self, rows: Sequence[Features]) -> NDArray[np.bool_]:
        """[questions, length of the first axis]: false on padding."""
        return np.arange(len(self.mean)) < np.array([[len(row)] for row in rows])

    def _transformed(self, values: Features) -> Features:
        if self.log:
            values += LOG_FLOOR
            np.log(values, out=values)
        require_finite(values)
        return values

    def _require_shapes(self, rows: Sequence[Features]) -> None:
        least = len(self.mean) if self.padded else 0
        for length, *rest in {row.shape for row in rows}:
            require_shape((max(least, length), *rest), self.mean.shape)


def chunks(rows: Sequence[Item], size: int = 64) -> Iterator[Sequence[Item]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def require_shape(found: tuple[int, ...], fitted: tuple[int, ...]) -> None:
    if found != fitted:
        raise HarnessError(
            f"the method was fitted on evidence of shape {fitted}, but got {found}; fit it on this model"
        )


def require_finite(values: NDArray[Any]) -> None:
    if not np.isfinite(values).all():
        raise HarnessError("the evidence holds NaN or infinity; run the model in float32 or bfloat16")
