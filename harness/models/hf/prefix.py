"""The part of a prompt that all of an image's conversations share: up to the token that closes the image."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from harness.core.calls import Features
from harness.core.errors import HarnessError
from harness.core.media import Media
from harness.models.chat import Chat, Layout, Turns
from harness.models.hf.token_boxes import token_boxes

QUESTION = "HarnessQuestion"
PER_TOKEN = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")


@dataclass(frozen=True)
class Prefix:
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
        sight = chat.look(media)
        layout = chat.layout(sight)
        inputs = chat.process(media.name, sight, (QUESTION,))
        is_image = torch.isin(inputs["input_ids"][0], image_tokens)
        length = int(is_image.nonzero().max()) + 2
        glue, found, _ = chat.decode(inputs["input_ids"][0, length:].tolist(), markers=True).partition(QUESTION)
        if not found:
            raise HarnessError("this model's chat template puts the question before the image")
        cut = {name: value[:, :length] if name in PER_TOKEN else value for name, value in inputs.items()}
        opening = chat.render(layout, (QUESTION,)).partition(QUESTION)[0]
        boxes = None if media.video else token_boxes(chat, inputs, int(is_image.sum()))
        return cls(media, cut, is_image[:length], layout, opening, glue, boxes)

    def __len__(self) -> int:
        return len(self.is_image)

    def suffix(self, chat: Chat, turns: Turns) -> list[int]:
        """A conversation's tokens after the prefix."""
        text = chat.render(self.layout, turns)
        if not text.startswith(self.opening):
            raise HarnessError("this model's chat template opens differently from one question to the next")
        return chat.encode(self.glue + text.removeprefix(self.opening))
