"""Turns attention to tokens into attention over the image."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from harness.core.evidence import MAP_SIDE, Features

WHOLE = (0.0, 0.0, 1.0, 1.0)


def grid_boxes(rows: int, columns: int, frame: Sequence[float] = WHOLE) -> Features:
    """[rows × columns, 4]: the cells of `frame` in reading order, each as left, top, right and bottom."""
    left, top, right, bottom = frame
    xs, ys = np.linspace(left, right, columns + 1), np.linspace(top, bottom, rows + 1)
    corners = (*np.meshgrid(xs[:-1], ys[:-1]), *np.meshgrid(xs[1:], ys[1:]))
    return np.stack([corner.ravel() for corner in corners], axis=1).astype(np.float32)


def attention_map(weights: ArrayLike, boxes: Features) -> Features:
    """Each token's weight is spread evenly over its box, which is in fractions of the image."""
    across, down = _shares(boxes[:, 0], boxes[:, 2]), _shares(boxes[:, 1], boxes[:, 3])
    return np.asarray(down.T @ (np.asarray(weights)[:, None] * across), np.float32)


def _shares(starts: Features, ends: Features) -> Features:
    """[tokens, MAP_SIDE]: the share of each span that lies in each cell."""
    edges = np.linspace(0, 1, MAP_SIDE + 1, dtype=np.float32)
    covered = (edges - starts[:, None]) / np.maximum(ends - starts, 1e-6)[:, None]
    return np.asarray(np.diff(covered.clip(0, 1), axis=1))
