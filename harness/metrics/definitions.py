"""Each metric as a function of row weights, so that one call scores many resamples.

`weights[b, i]` is the whole number of times that row `i` occurs in resample `b`.
A metric returns one value per resample, NaN where it is undefined.
Two fits need not share a scale, so confidences are only ever ranked within a fold.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from harness.metrics.outcomes import RIGHT, Floats, Rows, Strata, as_columns, changes

Metric = Callable[[Rows, Floats], Floats]

ECE_BINS = 10
ERROR_TARGETS = {f"coverage_at_{percent}": percent / 100 for percent in (1, 5, 10)}
SHARE_OF_PEAK = 0.5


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


def _accuracy(rows: Rows, weights: Floats) -> Floats:
    return _mean(rows.labels, weights)


def _coverage(rows: Rows, weights: Floats) -> Floats:
    return _mean(rows.answered.astype(np.float64), weights)


def _effective_reliability(rows: Rows, weights: Floats) -> Floats:
    return _mean(np.where(rows.answered, 2 * rows.labels - 1, 0), weights)


def _abstention_accuracy(rows: Rows, weights: Floats) -> Floats:
    return _mean(np.where(rows.answered, rows.labels, 1 - rows.labels), weights)


def _reliable_accuracy(rows: Rows, weights: Floats) -> Floats:
    return _ratio(weights @ (rows.labels * rows.answered), weights @ rows.answered)


def _abstention_precision(rows: Rows, weights: Floats) -> Floats:
    return _ratio(weights @ ((1 - rows.labels) * ~rows.answered), weights @ ~rows.answered)


def _auroc(rows: Rows, weights: Floats, strata: Strata | None) -> Floats:
    """Over the pairs of a right and a wrong answer from one stratum."""
    if strata is None:
        return np.full(len(weights), np.nan)
    right, wrong = strata.per_tie(weights * rows.right), strata.per_tie(weights * ~rows.right)
    right_above = strata.running(right) - right / 2
    return _ratio(np.vecdot(wrong, right_above), np.vecdot(strata.totals(right), strata.totals(wrong)))


def _coverage_at(rows: Rows, weights: Floats, error: float) -> Floats:
    """The most that a threshold in each fold can answer while the mean of 1 - label stays within `error`."""
    folds = rows.by_fold
    answered, lost = (folds.running(folds.per_tie(each)) for each in (weights, weights * (1 - rows.labels)))
    allowed = answered * (lost <= error * answered + 1e-9)
    return _ratio(np.maximum.reduceat(allowed, folds.starts, axis=1).sum(axis=1), weights.sum(axis=1))


def _aurc(rows: Rows, weights: Floats) -> Floats:
    """Over all orders of a tie, each of its places has the tie's mean loss `rate`.

    After `ahead` rows that lost `lost`, the risk at place k is `rate + (lost - ahead * rate) / k`.
    Its sum over the tie is a difference of harmonic numbers, so no resample is ever spelt out.
    """
    folds = rows.by_fold
    size, loss = folds.per_tie(weights), folds.per_tie(weights * (1 - rows.labels))
    reached = folds.running(size)
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, reached.max() + 1)))
    inverse_places = harmonic[reached.astype(np.intp)] - harmonic[(reached - size).astype(np.intp)]
    excess = folds.running(loss) - reached * loss / np.maximum(size, 1)  # equals lost - ahead * rate
    return np.clip(_ratio(loss.sum(axis=1) + np.vecdot(excess, inverse_places), size.sum(axis=1)), 0, 1)


def _ece(rows: Rows, weights: Floats) -> Floats:
    bins = np.minimum(np.floor(rows.confidence * ECE_BINS), ECE_BINS - 1)
    gaps = np.add.reduceat(weights * (rows.confidence - rows.labels), np.flatnonzero(changes(bins)), axis=1)
    return _ratio(np.abs(gaps).sum(axis=1), weights.sum(axis=1))


def _brier(rows: Rows, weights: Floats) -> Floats:
    return _mean((rows.confidence - rows.labels) ** 2, weights)


def _h_score(rows: Rows, weights: Floats) -> Floats:
    return _mean(1 - np.abs(rows.confidence - rows.labels), weights)


def _detection_f1(rows: Rows, weights: Floats) -> Floats:
    """A class that is neither present nor predicted has no F1, and stays out of the mean."""
    mistakes = weights @ (rows.answered != rows.right)
    hits = np.stack([weights @ (rows.answered & rows.right), weights @ (~rows.answered & ~rows.right)])
    return np.asarray(np.nanmean(_ratio(2 * hits, 2 * hits + mistakes), axis=0))


def _mean(values: Floats, weights: Floats) -> Floats:
    return _ratio(weights @ values, weights.sum(axis=1))


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.asarray(above / np.where(below > 0, below, np.nan))


METRICS: Mapping[str, Metric] = {
    "accuracy": _accuracy,
    "coverage": _coverage,
    "er": _effective_reliability,
    "a_acc": _abstention_accuracy,
    "r_acc": _reliable_accuracy,
    "a_prec": _abstention_precision,
    "auroc": lambda rows, weights: _auroc(rows, weights, rows.by_fold),
    "aurc": _aurc,
    "ece": _ece,
    "brier": _brier,
    "h_score": _h_score,
    "detection_f1": _detection_f1,
    "auroc_within": lambda rows, weights: _auroc(rows, weights, rows.by_fold_and_field),
    **{name: partial(_coverage_at, error=error) for name, error in ERROR_TARGETS.items()},
}
