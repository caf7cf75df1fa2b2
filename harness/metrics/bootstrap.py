"""95% percentile intervals, from resampling whole groups.

Resamples hold only what was seen, so five right answers of five would give [1, 1]. Each resample therefore makes room
for one more group: the worst possible for the low end, and the best for the high end. For a share of independent
answers this comes close to the Clopper-Pearson interval, and its effect fades as 1 / groups.

Where the splits and the fitting were repeated with several seeds, each resample draws seeds as well as groups.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from harness.core.progress import progress_bar
from harness.core.result import Interval
from harness.core.threads import one_thread
from harness.metrics.definitions import ERROR_TARGETS, METRICS, Limits, Metric, MetricError, find_metrics
from harness.metrics.outcomes import Floats, Outcomes, Resamples, Rows

TAIL = 0.025
_TOO_FEW = 3  # groups to tell how much one can differ
RESAMPLES = 1000
_LEAST_TAIL = 10  # resamples
_MANY_ROWS = 10_000  # fewer are resampled too soon to show progress
_WEIGHTS_AT_ONCE = 2**17  # a megabyte: bounds the memory, and stays in the processor's cache
_UNDEFINED = Interval(None, None, None)


def estimate(outcomes: Outcomes, seed: int = 0, names: Collection[str | Metric] = METRICS) -> dict[str, Interval]:
    """Each metric with its interval. The order of the rows makes no difference."""
    metrics = [*map(_known, names.values() if isinstance(names, Mapping) else names)]
    if not len(outcomes):
        return {metric.name: _UNDEFINED for metric in metrics}
    rows = Rows.of(outcomes)
    values = _resampled(metrics, rows, seed)
    return {metric.name: _metric_interval(metric, rows, values[at]) for at, metric in enumerate(metrics)}


def estimate_plugins(
    outcomes: Outcomes, metrics: Mapping[str, Metric], seed: int = 0
) -> tuple[dict[str, Interval], list[str]]:
    """Those that are not built in, and why any of them has no value. One's fault does not cost the others."""
    found, errors = {name: _UNDEFINED for name in metrics if name not in METRICS}, []
    for name in found:
        try:
            found[name] = estimate(outcomes, seed, [metrics[name]])[name]
            if found[name].value is None and len(outcomes):
                errors.append(f"the metric {name!r} gave NaN")
        except MetricError as error:
            errors.append(str(error))
    return found, errors


class Difference(NamedTuple):
    """Of a metric between two methods on the same questions."""

    values: Floats
    """On the data itself, then on each resample."""
    groups: int
    differing: float
    """The share of the groups on which the two differ at all."""
    most: float | None
    """That it can be, if it has a limit."""

    @classmethod
    def of(cls, a: Outcomes, b: Outcomes, metric: str | Metric, seed: int = 0) -> "Difference":
        """`metric` of `a` minus that of `b`. Both get the same resamples."""
        metric = _known(metric)
        if sorted(map(str, a.groups)) != sorted(map(str, b.groups)):
            raise ValueError("a paired difference needs the same questions on both sides")
        if not len(a):
            return cls(np.array([np.nan]), 0, 0.0, None)
        first, second = Rows.of(a), Rows.of(b)
        [values] = _resampled([metric], first, seed) - _resampled([metric], second, seed)
        groups = min(_informative_groups(metric.name, rows) for rows in (first, second))
        differing = _share_differing(_group_sums(first, metric), _group_sums(second, metric))
        return cls(values, groups, differing, metric.limits and (a is not b) * (metric.limits[1] - metric.limits[0]))

    @classmethod
    def mean(cls, parts: Sequence["Difference"], groups: int) -> "Difference":
        """Unweighted, over tables that have so many `groups` in all."""
        differing = np.average([each.differing for each in parts], weights=[each.groups + 1e-9 for each in parts])
        return cls(np.mean([each.values for each in parts], axis=0), groups, float(differing), parts[0].most)

    def interval(self) -> Interval:
        return interval(self._rounded(), self.groups, self._limits())

    def p_value(self) -> float | None:
        """Two-sided, and under 0.05 just when the interval leaves out 0.

        Where too few resamples reach 0 to count, a normal curve stands in for their tail.
        """
        if self.interval().low is None:
            return None
        low, high = _with_further_group(self._rounded(), self.groups, self._limits())
        near = (low if self.values[0] > 0 else -high)[1:]  # the first is the further group alone
        counted = float(np.mean(near <= 0))
        if counted * near.size < _LEAST_TAIL:
            normal = math.erfc(near.mean() / max(near.std(), 1e-12) / math.sqrt(2)) / 2
            return 2 * min(max(counted, normal), _LEAST_TAIL / near.size)
        found, (_, least, most) = min(2 * counted, 1.0), self.interval()
        return max(found, 2 * TAIL) if least <= 0 <= most else min(found, 2 * TAIL - 1e-4)  # type: ignore[operator]

    def _rounded(self) -> Floats:
        """Two sides add up in different orders, and noise is no difference."""
        return self.values.round(12) + 0.0

    def _limits(self) -> Limits | None:
        """The further group differs by as much as those that differ at all, or by the `most` if none does.

        A steady lead is thus beyond chance about when a sign test over the groups says so.
        """
        if self.most is None or np.isnan((values := self._rounded())[0]):
            return None
        mean_square = np.nanvar(values) * self.groups + values[0] ** 2  # of one group's difference
        usual = math.sqrt(mean_square / self.differing) if self.differing and mean_square else self.most
        size = min(max(usual, self.most * (_TOO_FEW / self.groups) ** 2), self.most)
        return -size, size


def paired_difference(a: Outcomes, b: Outcomes, metric: str | Metric, seed: int = 0) -> Interval:
    """`metric` of `a` minus that of `b`, which hold the same questions."""
    return Difference.of(a, b, metric, seed).interval()


class Resampled(NamedTuple):
    """One method's A-Acc, from which its `Difference` to any other follows with no more resampling."""

    values: Floats
    """On the data itself, then on each resample."""
    sums: Floats
    """[columns, groups]"""

    @classmethod
    def mean(cls, tables: Sequence["Resampled"]) -> "Resampled":
        return cls(np.mean([each.values for each in tables], axis=0), np.hstack([each.sums for each in tables]))

    def minus(self, other: "Resampled", groups: int) -> Interval:
        differing = _share_differing(self.sums, other.sums)
        return Difference(self.values - other.values, groups, differing, float(self is not other)).interval()


@one_thread()
def resampled_a_acc(methods: Sequence[Outcomes], seed: int = 0) -> list[Resampled]:
    """For methods on the same questions. One product serves them all."""
    rows = [Rows.of(outcomes) for outcomes in methods]
    cells = math.prod(rows[0].shape)
    earned = np.stack(
        [np.bincount(own.cell, np.where(own.answered, own.labels, 1 - own.labels), cells) for own in rows]
    )
    sizes = np.bincount(rows[0].cell, minlength=cells)
    values = np.hstack([earned @ counts.T / (counts @ sizes) for counts in _cell_counts(rows[0], seed)])
    return [*map(Resampled, values, (_group_sums(own, METRICS["a_acc"]) for own in rows))]


def mean_estimate(values: ArrayLike, groups: Sequence[str], seed: int = 0) -> Interval:
    """The mean of values in [0, 1], with its interval."""
    labels = np.asarray(values, dtype=np.float64)
    return estimate(Outcomes(labels, labels, labels > 0, groups), seed, ["accuracy"])["accuracy"]


def interval(values: Floats, groups: int, limits: Limits | None = (0, 1)) -> Interval:
    """From a metric on the data itself, followed by its value on each resample. It cannot go beyond `limits`.

    Without limits there is no worst or best group to add, and resamples that all agree give no interval.
    """
    value, resampled = float(values[0]), values[1:][~np.isnan(values[1:])]
    if np.isnan(value):
        return _UNDEFINED
    if not resampled.size or (limits is None and np.allclose(resampled, value, rtol=1e-12, atol=0)):
        return Interval(value, None, None)
    ends = zip(_with_further_group(values, groups, limits), (TAIL, 1 - TAIL), strict=True)
    low, high = (float(np.quantile(own, tail)) for own, tail in ends)
    # Resampling inflates ECE, at times so far that the percentiles miss the value itself.
    return Interval(value, min(low, value), max(high, value))


def _with_further_group(values: Floats, groups: int, limits: Limits | None) -> list[Floats]:
    """The resamples, with the worst such group and with the best."""
    resampled = values[1:][~np.isnan(values[1:])]
    unseen = 1 - np.linspace(0, 1, resampled.size) ** (1 / groups)  # its share: Beta(1, groups)
    return [resampled + unseen * (limit - resampled) for limit in limits] if limits else [resampled] * 2


def _known(metric: str | Metric) -> Metric:
    if isinstance(metric, Metric):
        return metric
    known = METRICS if metric in METRICS else find_metrics()
    if metric not in known:
        raise ValueError(f"unknown metric {metric!r}; choose from: {', '.join(known)}")
    return known[metric]


@one_thread()
def _resampled(metrics: Sequence[Metric], rows: Rows, seed: int) -> Floats:
    """[metrics, 1 + resamples]: first on the data itself."""
    measures, values = [metric.on(rows) for metric in metrics], []
    with progress_bar("Resampling", 1 + RESAMPLES, "sample", quiet=len(rows) < _MANY_ROWS) as bar:
        for counts in _cell_counts(rows, seed):
            drawn = Resamples(rows, counts.take(rows.cell, axis=1))
            values.append([measure(drawn) for measure in measures])
            bar.update(len(counts))
    return np.hstack(values)


def _cell_counts(rows: Rows, seed: int) -> Iterator[Floats]:
    """How often each pair of a group and a seed is drawn: first in the data itself, then in batches of resamples."""
    groups, seeds = rows.shape
    yield np.ones((1, groups * seeds))
    if groups == 1:
        return
    random = np.random.default_rng(seed % 2**64)  # numpy takes no negative seed
    step = max(1, _WEIGHTS_AT_ONCE // len(rows))
    for start in range(0, RESAMPLES, step):
        counts = _drawn(groups, size := min(step, RESAMPLES - start), random)
        yield counts if seeds == 1 else (counts[:, :, None] * _drawn(seeds, size, random)[:, None]).reshape(size, -1)


def _drawn(items: int, size: int, random: np.random.Generator) -> Floats:
    """[size, items]: counts, with replacement."""
    cells = random.integers(items, size=(size, items)) + items * np.arange(size)[:, None]
    return np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape).astype(np.float64)


def _metric_interval(metric: Metric, rows: Rows, values: Floats) -> Interval:
    name = metric.name
    always_or_never = rows.confidence[0] == rows.confidence[-1] and rows.confidence[0] in (0, 1)
    certain = always_or_never and name in ("coverage", "auroc", "auroc_within")
    found = interval(values, _informative_groups(name, rows), (values[0],) * 2 if certain else metric.limits)
    if (
        name in ERROR_TARGETS
        and found.low
        and found.low * len(rows) / rows.shape[1] < math.log(TAIL, 1 - ERROR_TARGETS[name])
    ):
        return found._replace(low=0.0)  # so few answers could not show so low an error, even if all were right
    return found


def _group_sums(rows: Rows, metric: Metric) -> Floats:
    """[columns, groups], of the columns that the metric reads."""
    read = [getattr(rows, name) * factor for name in metric.reads for factor in (1, rows.labels)]
    return np.stack([np.bincount(rows.group, column) for column in (rows.labels, *read)])


def _share_differing(one: Floats, other: Floats) -> float:
    return float((~np.isclose(one, other)).any(axis=0).mean())


def _informative_groups(name: str, rows: Rows) -> int:
    """How many groups a metric rests on. An AUROC rests on the rarer of the right and wrong answers that it pairs."""
    kinds = [np.ones(len(rows), np.bool_)]
    if name in ("r_acc", "a_prec"):
        kinds = [rows.answered == (name == "r_acc")]
    elif strata := {"auroc": rows.by_fold, "auroc_within": rows.by_fold_and_field}.get(name):
        kinds = [kind & np.isin(strata.keys, strata.keys[~kind]) for kind in (rows.right, ~rows.right)]
    return min(int(np.count_nonzero(np.bincount(rows.group[kind]))) for kind in kinds)
