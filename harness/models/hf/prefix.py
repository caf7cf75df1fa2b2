"""The part of a prompt that holds the image: its tokens, where they look, and what the decoder gets for them."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.core.calls import Features
from harness.core.errors import HarnessError
from harness.core.media import Media
from harness.models.chat import Chat, Layout, Turns
from harness.models.hf.capture import WHOLE, arguments_reaching, grid_boxes, to_model

QUESTION = "HarnessQuestion"
PER_TOKEN = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")


@dataclass(frozen=True)
class Prefix:
    """The part of a prompt that all of an image's conversations share: up to the end of the image."""

    media: Media
    inputs: dict[str, Any]
    is_image: Tensor
    layout: Layout
    opening: str
    """The rendered chat before the question's text."""
    glue: str
    """The text between the prefix and the question, which a processor may have added."""
    boxes: Features | None
    """Of the image tokens. A video has none."""

    @classmethod
    def of(cls, media: Media, chat: Chat, image_tokens: Tensor) -> "Prefix":
        visual = chat.preprocess(media)
        layout = chat.layout(visual)
        inputs = chat.process(media.name, visual, (QUESTION,))
        is_image, tokens = torch.isin(inputs["input_ids"][0], image_tokens), inputs["input_ids"][0].tolist()
        length = int(is_image.nonzero().max()) + 1
        length += not chat.decode(tokens[length : length + 1])
        glue, found, _ = chat.decode(tokens[length:], markers=True).partition(QUESTION)
        if not found:
            raise HarnessError("this model's chat template puts the question before the image")
        cut = {name: value[:, :length] if name in PER_TOKEN else value for name, value in inputs.items()}
        opening = chat.render(layout, (QUESTION,)).partition(QUESTION)[0]
        boxes = None if media.video else token_boxes(chat, inputs, int(is_image.sum()))
        prefix = cls(media, cut, is_image[:length], layout, opening, glue, boxes)
        if prefix.suffix(chat, (QUESTION,)) != tokens[length:]:
            raise HarnessError("this model's tokenizer splits the question differently without the image before it")
        return prefix

    def __len__(self) -> int:
        return len(self.is_image)

    def suffix(self, chat: Chat, turns: Turns) -> list[int]:
        """A conversation's tokens after the prefix."""
        text = chat.render(self.layout, turns)
        if not text.startswith(self.opening):
            raise HarnessError("this model's chat template opens differently from one question to the next")
        return chat.encode(self.glue + text.removeprefix(self.opening))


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


def encode(model: Any, prefix: Prefix) -> dict[str, Any]:
    """The decoder's arguments. The model's own code encodes the image, merges it in and gives it its positions."""
    inputs = to_model(prefix.inputs, model)
    return arguments_reaching(model.get_decoder(), lambda: model(**inputs, use_cache=False))


def first_position(arguments: dict[str, Any]) -> int:
    """The rotary position after a prefix, from the decoder's arguments for it."""
    positions = arguments.get("position_ids")
    return int(arguments["inputs_embeds"].shape[1] if positions is None else positions[-1].max() + 1)
