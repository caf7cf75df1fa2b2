"""One question that a document model has taken in."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from harness.core.calls import Hooks, Reply
from harness.models.hf.recorder import Recorder

Tokens = tuple[int, ...]


class Reading(ABC):
    @abstractmethod
    def reply(self, temperature: float = 0, seed: int = 0) -> Reply:
        """Temperature 0 is greedy."""

    @abstractmethod
    def force(self, text: str) -> Tokens:
        """The reply that says `text`, or comes closest to it."""

    @abstractmethod
    def observe(self, tokens: Tokens, captures: Sequence[Hooks]) -> Recorder: ...

    def next_best(self, count: int) -> tuple[Reply, ...]:
        raise TypeError("only an extractive model ranks its answers")
