"""Each metric as a function of row weights, so that one call scores many resamples.

`weights[b, i]` is the whole number of times that row `i` occurs in resample `b`.
A metric returns one value per resample, NaN where it is undefined.
"""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from harness.metrics.outcomes import RIGHT, Floats, Rows, as_columns

Metric = Callable[[Rows, Floats], Floats]

ECE_BINS = 10


def auroc(confidence: ArrayLike, labels: ArrayLike) -> float | None:
    """The chance that a right answer outranks a wrong one, ties counting half. `None` without both kinds."""
    scores, truth = as_columns(confidence, labels)
    right, wrong = scores[truth >= RIGHT], np.sort(scores[truth < RIGHT])
    if not right.size or not wrong.size:
        return None
    beaten = np.searchsorted(wrong, right, "left") + np.searchsorted(wrong, right, "right")
    return float(beaten.sum() / (2 * right.size * wrong.size))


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


def _auroc(rows: Rows, weights: Floats) -> Floats:
    right = _sum_ties(rows, weights * rows.right)
    wrong = _sum_ties(rows, weights * ~rows.right)
    right_above = right.cumsum(axis=1) - right / 2
    return _ratio(np.vecdot(wrong, right_above), right.sum(axis=1) * wrong.sum(axis=1))


def _aurc(rows: Rows, weights: Floats) -> Floats:
    """Over all orders of a tie, each of its places has the tie's mean loss `rate`.

    After `ahead` rows that lost `lost`, the risk at place k is `rate + (lost - ahead * rate) / k`.
    Its sum over the tie is a difference of harmonic numbers, so no resample is ever spelt out.
    """
    size = _sum_ties(rows, weights)
    loss = _sum_ties(rows, weights * (1 - rows.labels))
    reached = size.cumsum(axis=1)
    total = reached[:, -1]
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, total.max() + 1)))
    inverse_places = np.diff(harmonic[reached.astype(np.intp)], axis=1, prepend=0)
    excess = loss.cumsum(axis=1) - reached * loss / np.maximum(size, 1)  # equals lost - ahead * rate
    return np.clip(_ratio(loss.sum(axis=1) + np.vecdot(excess, inverse_places), total), 0, 1)


def _ece(rows: Rows, weights: Floats) -> Floats:
    bins = np.minimum(np.floor(rows.confidence * ECE_BINS), ECE_BINS - 1)
    gaps = _sum_runs(bins, weights * (rows.confidence - rows.labels))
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


def _within_folds(metric: Metric, share: Metric) -> Metric:
    """The mean of a ranking metric over folds, weighted by `share`. Two fits' confidences need not share a scale."""

    def averaged(rows: Rows, weights: Floats) -> Floats:
        if len(folds := np.unique(rows.fold)) == 1:
            return metric(rows, weights)
        parts = [(rows.take(rows.fold == fold), weights[:, rows.fold == fold]) for fold in folds]
        values, shares = (np.stack([measure(*part) for part in parts]) for measure in (metric, share))
        return _ratio(np.nansum(values * shares, axis=0), shares.sum(axis=0))

    return averaged


def _pairs(rows: Rows, weights: Floats) -> Floats:
    return (weights @ rows.right) * (weights @ ~rows.right)


def _questions(rows: Rows, weights: Floats) -> Floats:
    return np.asarray(weights.sum(axis=1))


def _mean(values: Floats, weights: Floats) -> Floats:
    return _ratio(weights @ values, weights.sum(axis=1))


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.asarray(above / np.where(below > 0, below, np.nan))


def _sum_ties(rows: Rows, values: Floats) -> Floats:
    return _sum_runs(rows.confidence, values)


def _sum_runs(keys: Floats, values: Floats) -> Floats:
    """Adds up the neighbouring columns that share a key."""
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    return values if len(starts) == len(keys) else np.add.reduceat(values, starts, axis=1)


METRICS: Mapping[str, Metric] = {
    "accuracy": _accuracy,
    "coverage": _coverage,
    "er": _effective_reliability,
    "a_acc": _abstention_accuracy,
    "r_acc": _reliable_accuracy,
    "a_prec": _abstention_precision,
    "auroc": _within_folds(_auroc, _pairs),
    "aurc": _within_folds(_aurc, _questions),
    "ece": _ece,
    "brier": _brier,
    "h_score": _h_score,
    "detection_f1": _detection_f1,
}
