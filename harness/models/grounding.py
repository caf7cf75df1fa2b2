"""Where in the image its tokens lie."""

from collections.abc import Sequence

import numpy as np

from harness.core.calls import Features

WHOLE = (0.0, 0.0, 1.0, 1.0)


def grid_boxes(rows: int, columns: int, frame: Sequence[float] = WHOLE) -> Features:
    """[rows × columns, 4]: the cells of `frame` in reading order, each as left, top, right and bottom."""
    left, top, right, bottom = frame
    xs, ys = np.linspace(left, right, columns + 1), np.linspace(top, bottom, rows + 1)
    corners = (*np.meshgrid(xs[:-1], ys[:-1]), *np.meshgrid(xs[1:], ys[1:]))
    return np.stack([corner.ravel() for corner in corners], axis=1).astype(np.float32)
