"""How well an answer's attention covers the place where the answer is printed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

SHARE_OF_PEAK = 0.5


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
