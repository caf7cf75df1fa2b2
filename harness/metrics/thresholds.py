"""Where to draw the line. A method answers when its confidence is at least its threshold."""

import numpy as np
from numpy.typing import ArrayLike

from harness.metrics.outcomes import Floats, as_columns

_OUT_OF_REACH = 1.01
_ROUNDING = 1e-9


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
