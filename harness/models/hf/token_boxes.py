"""Where in the image each image token looks."""

import math
import re
from typing import Any

import numpy as np

from harness.core.calls import Features
from harness.models.chat import Chat
from harness.models.grounding import WHOLE, grid_boxes


def token_boxes(chat: Chat, inputs: dict[str, Any], count: int) -> Features | None:
    """[count, 4], for the processor's inputs on one image."""
    match chat.family.token_layout:
        case "square":
            return grid_boxes(math.isqrt(count), math.isqrt(count))
        case "patches":
            _, rows, columns = (inputs["image_grid_thw"][0] // chat.processor.image_processor.merge_size).tolist()
            return grid_boxes(rows, columns)
        case "tiles":
            return _tiled(chat.decode(inputs["input_ids"][0].tolist(), markers=True), count)
    return None


def _tiled(prompt: str, count: int) -> Features:
    """The tiles in reading order, then the whole image once more."""
    rows, columns = max(
        (tuple(map(int, pair)) for pair in re.findall(r"<row_(\d+)_col_(\d+)>", prompt)), default=(0, 0)
    )
    frames = [*grid_boxes(rows, columns).tolist(), WHOLE]
    side = math.isqrt(count // len(frames))
    return np.concatenate([grid_boxes(side, side, frame) for frame in frames])
