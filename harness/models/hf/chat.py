"""Turns an image and a conversation into tokens, and tokens back into text."""

import copy
import re
from collections.abc import Sequence
from typing import Any

from harness.core.errors import QuestionError, one_line
from harness.core.media import Media, load_image
from harness.models.images import shrink

Turns = tuple[str, ...]
"""The user's and the assistant's texts in turn. The image comes before the first."""


class Chat:
    def __init__(self, processor: Any, end_tokens: int | list[int] | None, longest_edge: int | None) -> None:
        self.processor = processor
        self.longest_edge = longest_edge
        # The processor works in another thread, and a tokenizer cannot be shared between two.
        self.tokenizer = copy.deepcopy(processor.tokenizer)
        ends = end_tokens if isinstance(end_tokens, list) else [end_tokens]
        self.end_tokens = frozenset({*ends, self.tokenizer.eos_token_id} - {None})
        markers = {token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special}
        self._markers = re.compile("|".join(map(re.escape, sorted(markers))) or "(?!)")

    def look(self, media: Media) -> Any:
        """The pixels that the processor is given."""
        return shrink(load_image(media), self.longest_edge)

    def render(self, turns: Turns) -> str:
        """The conversation up to where the assistant's next reply starts."""
        messages: list[dict[str, Any]] = [
            {
                "role": ("user", "assistant")[index % 2],
                "content": [{"type": "text", "text": self._as_text(text)}],
            }
            for index, text in enumerate(turns)
        ]
        messages[0]["content"].insert(0, {"type": "image"})
        return str(self.processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))

    def process(self, media: Media, turns: Turns) -> dict[str, Any]:
        """The model's inputs for one conversation."""
        pixels, text = self.look(media), self.render(turns)
        has_start = self.tokenizer.bos_token is not None and text.startswith(self.tokenizer.bos_token)
        try:
            return dict(
                self.processor(
                    images=[[pixels]], text=[text], add_special_tokens=not has_start, return_tensors="pt"
                )
            )
        except ValueError as error:
            raise QuestionError(
                f"{media.name}: the model's processor refused it: {one_line(error)}"
            ) from error

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, tokens: Sequence[int], *, markers: bool = False) -> str:
        return str(
            self.tokenizer.decode(
                list(tokens), skip_special_tokens=not markers, clean_up_tokenization_spaces=False
            )
        )

    def _as_text(self, text: str) -> str:
        """A zero-width space keeps a typed `<image>` from being read as the special token."""
        return self._markers.sub(lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text)
