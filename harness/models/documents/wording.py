"""A document model's text, as tokens and back."""

import re
from collections.abc import Sequence
from typing import Any

from harness.core.example import Word
from harness.models.chat import Chat
from harness.models.local import LocalBackend

BOX_SCALE = 1000


class Wording(Chat):
    """The part of a `Chat` that needs no template. A forced reply ends with the first of `end_tokens`."""

    def __init__(self, processor: Any, backend: LocalBackend, end_tokens: Sequence[int]) -> None:
        super().__init__(processor, backend, end_tokens)
        self._closing = end_tokens[0]
        # Task tokens are often not marked as special.
        markers = sorted(token for token in self.tokenizer.get_added_vocab() if re.fullmatch("<.+>", token))
        self._markers = re.compile("|".join(map(re.escape, markers)) or "(?!)")
        self.tokenizer.backend_tokenizer.no_truncation()
        self.tokenizer.backend_tokenizer.no_padding()

    def encode(self, text: str) -> list[int]:
        """A typed marker stays text."""
        return list(self.tokenizer.backend_tokenizer.encode(self._as_text(text), add_special_tokens=False).ids)

    def as_reply(self, text: str, most: int) -> tuple[int, ...]:
        return (*self.encode(text), self._closing)[:most]

    def lay_out(self, question: str, words: Sequence[Word]) -> Any:
        """The tokenizer's encoding of a question and words, with a box in thousandths for each token."""
        texts = [self._as_text(word.text) for word in words]
        boxes = [[min(max(round(side * BOX_SCALE), 0), BOX_SCALE) for side in word.box] for word in words]
        if not words:  # the tokenizers take an empty list for no second sequence
            texts, boxes = [""], [[0, 0, 0, 0]]
        return self.tokenizer(self._as_text(question), texts, boxes=boxes, return_tensors="pt", verbose=False)
