"""The floors and the ceiling. The ceiling reads the labels, so these are no methods."""

from collections.abc import Callable

import numpy as np

from harness.core.method import Scores

BOUND_THRESHOLD = 0.5

BOUNDS: dict[str, Callable[[Scores], Scores]] = {
    "always_answer": np.ones_like,
    "always_abstain": np.zeros_like,
    "oracle": np.copy,
}
