"""95% percentile intervals, from resampling whole groups."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from harness.metrics.definitions import METRICS
from harness.metrics.outcomes import Floats, Outcomes, Rows

RESAMPLES = 1000
_WEIGHTS_AT_ONCE = 2**17  # a megabyte: bounds the memory, and stays in the processor's cache


class Interval(NamedTuple):
    """`value` is `None` where the metric is undefined; the ends are also `None` with a single group."""

    value: float | None
    low: float | None
    high: float | None


_UNDEFINED = Interval(None, None, None)


def estimate(outcomes: Outcomes, seed: int = 0, names: Collection[str] = METRICS) -> dict[str, Interval]:
    """Each metric with its interval. The order of the rows makes no difference."""
    if not len(outcomes):
        return dict.fromkeys(names, _UNDEFINED)
    rows = Rows.of(outcomes)
    values: dict[str, list[Floats]] = {name: [] for name in names}
    for counts in _group_counts(rows, seed):
        weights = counts.take(rows.group, axis=1)
        for name in names:
            values[name].append(METRICS[name](rows, weights))
    return {name: _interval(np.concatenate(batches)) for name, batches in values.items()}


def paired_difference(a: Outcomes, b: Outcomes, metric: str, seed: int = 0) -> Interval:
    """`metric` of `a` minus that of `b`, which hold the same questions. Both get the same resamples."""
    if metric not in METRICS:
        raise ValueError(f"unknown metric {metric!r}; choose from: {', '.join(METRICS)}")
    if sorted(map(str, a.groups)) != sorted(map(str, b.groups)):
        raise ValueError("a paired difference needs the same questions on both sides")
    if not len(a):
        return _UNDEFINED
    first, second, measure = Rows.of(a), Rows.of(b), METRICS[metric]
    differences = [
        measure(first, counts.take(first.group, axis=1)) - measure(second, counts.take(second.group, axis=1))
        for counts in _group_counts(first, seed)
    ]
    # The two sides add up in different orders, and rounding noise must not pass for a difference.
    return _interval(np.concatenate(differences).round(12) + 0.0)


def paired_gaps(methods: Sequence[Outcomes], seed: int = 0) -> list[Interval]:
    """`paired_difference` in A-Acc between each and the first. A mean needs one product for all of them."""
    rows = [Rows.of(outcomes) for outcomes in methods]
    decided = np.stack([np.bincount(own.group, np.where(own.answered, own.labels, 1 - own.labels)) for own in rows])
    gaps, sizes = (decided - decided[0]).T, np.bincount(rows[0].group)
    values = np.concatenate([counts @ gaps / (counts @ sizes)[:, None] for counts in _group_counts(rows[0], seed)])
    return [_interval(column.round(12) + 0.0) for column in values.T]


def mean_estimate(values: ArrayLike, groups: Sequence[str], seed: int = 0) -> Interval:
    """The mean of values in [0, 1], with its interval."""
    labels = np.asarray(values, dtype=np.float64)
    return estimate(Outcomes(labels, labels, labels > 0, groups), seed, ["accuracy"])["accuracy"]


def _group_counts(rows: Rows, seed: int) -> Iterator[Floats]:
    """How often each group is drawn: first in the data itself, then in batches of resamples."""
    groups = int(rows.group.max()) + 1
    yield np.ones((1, groups))
    if groups == 1:
        return
    random = np.random.default_rng(seed % 2**64)  # numpy takes no negative seed
    step = max(1, _WEIGHTS_AT_ONCE // len(rows))
    for start in range(0, RESAMPLES, step):
        size = min(step, RESAMPLES - start)
        cells = random.integers(groups, size=(size, groups)) + groups * np.arange(size)[:, None]
        yield np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape).astype(np.float64)


def _interval(values: Floats) -> Interval:
    """From the metric on the data itself, followed by its value on each resample."""
    value, resampled = float(values[0]), values[1:][~np.isnan(values[1:])]
    if np.isnan(value):
        return _UNDEFINED
    if not resampled.size:
        return Interval(value, None, None)
    low, high = np.quantile(resampled, [0.025, 0.975])
    # Resampling inflates ECE, at times so far that the percentiles miss the value itself.
    return Interval(value, min(float(low), value), max(float(high), value))
