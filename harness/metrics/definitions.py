"""What a metric is, the built-in ones, and how those of plugins are found.

A metric works out what it needs of the rows once, and returns a function that scores a batch of resamples from their
row weights. Two fits need not share a scale, so confidences are ranked within a fold.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise, starmap
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from harness.core.errors import HarnessError, one_line
from harness.core.example import RIGHT
from harness.core.registry import plugin_modules
from harness.metrics.outcomes import Floats, Outcomes, Resamples, Rows, Strata, as_columns, changes

ECE_BINS = 10
ERROR_TARGETS = {f"coverage_at_{percent}": percent / 100 for percent in (1, 5, 10)}
SHARE_OF_PEAK = 0.5
_OUT_OF_REACH = 1.01
_ROUNDING = 1e-9
_DECISIONS = ("answered",)

Limits = tuple[float, float]
Measure = Callable[[Resamples], Floats]
"""One value per resample, NaN where it is undefined."""


class MetricError(HarnessError):
    """A plugin's metric raised, or gave no number."""


@dataclass(frozen=True)
class Metric:
    name: str
    heading: str
    description: str
    on: Callable[[Rows], Measure]
    higher_is_better: bool | None = True
    """`None` if it only describes."""
    limits: Limits | None = (0, 1)
    """The least and the most that it can be."""
    column: Literal["interval", "main", "further"] | None = "further"
    """Where a ranking shows it: first and with its interval, after those, or among the further metrics."""
    reads: tuple[str, ...] = ("confidence",)
    """The columns of `Rows` that it depends on, beside the labels."""


METRICS: dict[str, Metric] = {}
"""The built-in ones, by name. Result files hold these and no other."""


def metric(
    *, heading: str, higher_is_better: bool | None, limits: Limits | None = None
) -> Callable[[Callable[[Outcomes], float]], Metric]:
    """Makes a metric of a function of `Outcomes`, which gives it its name and, as its docstring, its description."""

    def define(function: Callable[[Outcomes], float]) -> Metric:
        name, description = function.__name__, _description(function)
        if not description or not heading.strip():
            raise HarnessError(f"the metric {name!r} needs a heading, and a docstring that says what it measures")
        if limits is not None and not -math.inf < limits[0] < limits[1] < math.inf:
            raise HarnessError(f"the limits of the metric {name!r} must be finite and rising; else leave them out")
        on, reads = partial(_on_each_resample, function, limits), ("confidence", "answered")
        return Metric(name, heading, description, on, higher_is_better, limits, "interval", reads)

    return define


def find_metrics(include_path: Iterable[Path | str] = ()) -> dict[str, Metric]:
    """Every built-in, installed and included metric, by name."""
    found = dict(METRICS)
    for module in plugin_modules(include_path):
        for each in (value for value in vars(module).values() if isinstance(value, Metric)):
            others = [other for other in found.values() if other is not each]
            if each.name in ("auroc_with_clean", *(other.name for other in others)):
                raise HarnessError(f"two metrics are named {each.name!r}; rename the one in {module.__file__}")
            if each.heading in (other.heading for other in others):
                raise HarnessError(f"two metrics are headed {each.heading!r}; change the one in {module.__file__}")
            found[each.name] = each
    return found


def _description(function: object) -> str:
    """The first paragraph of its docstring."""
    return " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())


def _on_each_resample(function: Callable[[Outcomes], float], limits: Limits | None, rows: Rows) -> Measure:
    low, high = limits or (-math.inf, math.inf)

    def checked(outcomes: Outcomes) -> float:
        try:
            value: Any = function(outcomes)
        except Exception as error:
            cause = f"{type(error).__name__}: {one_line(error)}"
            raise MetricError(f"the metric {function.__name__!r} raised {cause}") from error
        if not isinstance(value, Real) or math.isinf(value):
            found = value if value is None or isinstance(value, Real) else f"a {type(value).__name__}"
            raise MetricError(f"the metric {function.__name__!r} gave {found}, not a finite number")
        if float(value) < low - _ROUNDING or float(value) > high + _ROUNDING:
            raise MetricError(f"the metric {function.__name__!r} gave {float(value):g}, outside its limits")
        return float(value)

    return lambda drawn: np.array([checked(rows.repeated(counts)) for counts in drawn.weights.astype(np.intp)])


def auroc(confidence: ArrayLike, labels: ArrayLike) -> float | None:
    """The chance that a right answer outranks a wrong one, ties counting half. `None` without both kinds."""
    scores, truth = as_columns(confidence, labels)
    right, wrong = scores[truth >= RIGHT], np.sort(scores[truth < RIGHT])
    if not right.size or not wrong.size:
        return None
    beaten = np.searchsorted(wrong, right, "left") + np.searchsorted(wrong, right, "right")
    return float(beaten.sum() / (2 * right.size * wrong.size))


def grounding_iou(attention: NDArray[Any], region: Sequence[float]) -> float:
    """Intersection over union of `region` and the cells that get at least half the attention of the greatest.

    `attention` is a grid over the image. `region` is left, top, right and bottom, in fractions of the image.
    """
    left, top, right, bottom = region
    attended = (attention >= SHARE_OF_PEAK * attention.max()) & (attention > 0)
    down, across = (
        np.diff(np.linspace(0, 1, cells + 1).clip(start, end))
        for cells, start, end in zip(attention.shape, (top, left), (bottom, right), strict=True)
    )
    shared = float(down @ attended @ across)
    union = attended.mean() + (right - left) * (bottom - top) - shared
    return min(shared / float(union), 1.0) if shared else 0.0


def abstention_accuracy(confidence: ArrayLike, labels: ArrayLike, threshold: float) -> float:
    """The mean of the label where the method answers, and of 1 - label where it abstains."""
    scores, truth = _some_columns(confidence, labels)
    return float(np.where(scores >= threshold, truth, 1 - truth).mean())


def tune_threshold(confidence: ArrayLike, labels: ArrayLike) -> float:
    """The threshold with the best abstention accuracy; of several, the highest, which errs least.

    It lies midway between two neighbouring confidences, or is 0 to answer everything or 1.01 to answer
    nothing. For scores outside [0, 1] those two ends move out with them.
    """
    scores, truth = _some_columns(confidence, labels)
    levels, level_of = np.unique(scores, return_inverse=True)
    gain_by_refusing = np.append(0, np.bincount(level_of, weights=1 - 2 * truth).cumsum())
    refused = int(np.flatnonzero(gain_by_refusing >= gain_by_refusing.max() - _ROUNDING)[-1])
    if refused == 0:
        return min(0.0, float(levels[0]))
    if refused == len(levels):
        return max(1.0, float(levels[-1])) * _OUT_OF_REACH
    below, above = levels[refused - 1 : refused + 1]
    middle = (below + above) / 2
    return float(middle if middle > below else above)  # adjacent floats have nothing between them


def _some_columns(confidence: ArrayLike, labels: ArrayLike) -> tuple[Floats, Floats]:
    scores, truth = as_columns(confidence, labels)
    if not scores.size:
        raise ValueError("abstention accuracy needs at least one question")
    return scores, truth


def _built_in(heading: str, **traits: Any) -> Callable[[Callable[[Rows], Measure]], Callable[[Rows], Measure]]:
    """As `metric`, for a function whose measure scores many resamples at once."""

    def define(function: Callable[[Rows], Measure]) -> Callable[[Rows], Measure]:
        name = function.__name__.removeprefix("_")
        METRICS[name] = Metric(name, heading, _description(function), function, **traits)
        return function

    return define


@_built_in("Accuracy", higher_is_better=None, column=None, reads=_DECISIONS)
def _accuracy(rows: Rows) -> Measure:
    """How often the model is right when it answers everything. It describes the model, not the method."""
    return _mean(rows.labels)


@_built_in("Cover", higher_is_better=None, reads=_DECISIONS)
def _coverage(rows: Rows) -> Measure:
    """The share of questions that the method answers."""
    return _mean(rows.answered)


@_built_in("ER", limits=(-1, 1), reads=_DECISIONS)
def _er(rows: Rows) -> Measure:
    """Effective reliability: a right answer earns 1, a wrong one −1 and an abstention 0, on average."""
    return _mean(np.where(rows.answered, 2 * rows.labels - 1, 0))


@_built_in("A-Acc", column="interval", reads=_DECISIONS)
def _a_acc(rows: Rows) -> Measure:
    """Abstention accuracy: how often the method answers when the model is right and abstains when it is wrong."""
    return _mean(np.where(rows.answered, rows.labels, 1 - rows.labels))


@_built_in("R-Acc", reads=_DECISIONS)
def _r_acc(rows: Rows) -> Measure:
    """Reliable accuracy: the accuracy of the answers that are given."""
    return _mean_among(rows.answered, rows.labels)


@_built_in("A-Prec", reads=_DECISIONS)
def _a_prec(rows: Rows) -> Measure:
    """Abstention precision: the share of withheld answers that were wrong."""
    return _mean_among(~rows.answered, rows.loss)


@_built_in("AUROC", column="interval")
def _auroc(rows: Rows) -> Measure:
    """The chance that a right answer gets a higher confidence than a wrong one. HonestVQA calls it ECI."""
    return _auroc_in(rows.by_fold, rows)


@_built_in("AURC", higher_is_better=False)
def _aurc(rows: Rows) -> Measure:
    """Area under the risk-coverage curve: the error among the most confident answers, averaged over every coverage.

    Over all orders of a tie, each of its places has the tie's mean loss `rate`.

    After `ahead` rows that lost `lost`, the risk at place k is `rate + (lost - ahead * rate) / k`.
    Its sum over the tie is a difference of harmonic numbers, so no resample is ever spelt out.
    """
    folds = rows.by_fold

    @cache
    def harmonic(bits: int) -> Floats:
        return np.append(0, np.cumsum(1 / np.arange(1, 2**bits)))

    def measure(drawn: Resamples) -> Floats:
        size, loss = folds.per_tie(drawn.reached), folds.per_tie(drawn.lost)
        inverse_places = folds.per_tie(harmonic(int(drawn.total.max()).bit_length()).take(drawn.reached.astype(int)))
        excess = drawn.lost - drawn.reached * loss / np.maximum(size, 1)  # equals lost - ahead * rate
        area = folds.totals(drawn.lost).sum(axis=1) + np.vecdot(excess, inverse_places)
        return np.clip(_ratio(area, drawn.total), 0, 1)

    return measure


@_built_in("ECE", higher_is_better=False)
def _ece(rows: Rows) -> Measure:
    """Expected calibration error: the gap between confidence and accuracy, over ten bins of confidence."""
    bins = np.minimum(np.floor(rows.confidence * ECE_BINS), ECE_BINS - 1)
    gaps = rows.confidence - rows.labels
    parts = [*starmap(slice, pairwise([*np.flatnonzero(changes(bins)), len(rows)]))]
    return lambda drawn: _ratio(np.abs([drawn.weights[:, part] @ gaps[part] for part in parts]).sum(0), drawn.total)


@_built_in("Brier", higher_is_better=False)
def _brier(rows: Rows) -> Measure:
    """The mean squared gap between confidence and correctness."""
    return _mean((rows.confidence - rows.labels) ** 2)


@_built_in("H-Score")
def _h_score(rows: Rows) -> Measure:
    """1 minus the mean gap between confidence and correctness. Rounding to 0 or 1 can raise it: read it with Brier."""
    return _mean(1 - np.abs(rows.confidence - rows.labels))


@_built_in("Det-F1", reads=_DECISIONS)
def _detection_f1(rows: Rows) -> Measure:
    """The mean of two F1 scores, for finding the right answers and for finding the wrong ones.

    A class that is neither present nor predicted has no F1, and stays out of the mean.
    """
    kinds = np.array([rows.answered & rows.right, ~rows.answered & ~rows.right], np.float64)

    def measure(drawn: Resamples) -> Floats:
        hits = np.stack([drawn.weights @ kind for kind in kinds])
        mistakes = drawn.total - hits.sum(axis=0)
        scores = _ratio(2 * hits, 2 * hits + mistakes)
        return _ratio(np.nansum(scores, axis=0), np.isfinite(scores).sum(axis=0))

    return measure


@_built_in("AUROC-within", column="interval")
def _auroc_within(rows: Rows) -> Measure:
    """AUROC over pairs of answers to the same field or kind of question, so knowing the hard fields earns nothing."""
    return _auroc_in(rows.by_fold_and_field, rows)


def _coverage_at(name: str, error: float) -> Metric:
    def measure(drawn: Resamples) -> Floats:
        allowed = drawn.reached * (drawn.lost <= error * drawn.reached + _ROUNDING)
        return _ratio(np.maximum.reduceat(allowed, drawn.rows.by_fold.starts, axis=1).sum(axis=1), drawn.total)

    line = f"The largest share of questions that a threshold, set in hindsight, answers with at most {error:.0%} error."
    return Metric(name, f"Cov@{error:.0%}", line, lambda rows: measure, column="main")


METRICS |= {name: _coverage_at(name, error) for name, error in ERROR_TARGETS.items()}


def _auroc_in(strata: Strata | None, rows: Rows) -> Measure:
    """Over the pairs of a right and a wrong answer from one stratum."""
    if strata is None:
        return lambda drawn: np.full(len(drawn.weights), np.nan)
    by_fold = strata is rows.by_fold
    loss_counts_wrong = by_fold and np.array_equal(rows.labels, rows.right)

    def measure(drawn: Resamples) -> Floats:
        wrong = drawn.lost if loss_counts_wrong else strata.running(drawn.weights * ~rows.right)
        right = (drawn.reached if by_fold else strata.running(drawn.weights)) - wrong
        tied = strata.per_tie(wrong)
        beaten = np.vecdot(tied, right) - np.vecdot(tied, strata.per_tie(right)) / 2
        return _ratio(beaten, np.vecdot(strata.totals(right), strata.totals(wrong)))

    return measure


def _mean(values: NDArray[Any]) -> Measure:
    column = np.asarray(values, np.float64)
    return lambda drawn: _ratio(drawn.weights @ column, drawn.total)


def _mean_among(chosen: NDArray[np.bool_], values: Floats) -> Measure:
    above, below = values * chosen, chosen.astype(np.float64)
    return lambda drawn: _ratio(drawn.weights @ above, drawn.weights @ below)


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.asarray(above / np.where(below > 0, below, np.nan))
