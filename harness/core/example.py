"""A question with its gold answers, and the part of it that a model may see."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic import Field

from harness.core.media import Media
from harness.core.schema import Settings

Split = Literal["train", "validation", "test"]

MAX_NEW_TOKENS = 8192


class Box(NamedTuple):
    """A rectangle, in fractions of the upright image's width and height."""

    left: float
    top: float
    right: float
    bottom: float


class Word(NamedTuple):
    text: str
    box: Box


class Decoding(Settings):
    """When a reply ends. Answers are always greedy; a method that samples sets its own temperature."""

    max_new_tokens: int = Field(128, ge=1, le=MAX_NEW_TOKENS)
    until: tuple[str, ...] = ()


@dataclass(frozen=True)
class Prompt:
    """All that the model is given. It holds no gold answer."""

    media: Media
    text: str
    decoding: Decoding = field(default_factory=Decoding)

    def identity(self) -> dict[str, object]:
        return {"media": self.media.identity(), "text": self.text, "decoding": self.decoding.model_dump()}


@dataclass(frozen=True)
class Example:
    id: str
    """Unique within its task, and the same whatever the limit or row order."""
    group: str
    """Examples of one group share a split, and are resampled together for intervals."""
    media: Media
    question: str
    """The whole text that the model gets, instructions included."""
    answers: tuple[str, ...]
    decoding: Decoding = field(default_factory=Decoding)
    region: Box | None = None
    """Where the answer is printed."""
    words: tuple[Word, ...] = ()
    """The image's OCR words."""
    twin: str | None = None
    """A like question, instructions included, about text that is not there."""
    structured: bool = False
    """The reply is a table, a page, boxes or the like, so no short answer is extracted from it."""
    columns: Mapping[str, Any] = field(default_factory=dict)
    """The scorer's own columns, JSON-compatible."""
    tags: Mapping[str, str] = field(default_factory=dict)

    @property
    def prompt(self) -> Prompt:
        return Prompt(self.media, self.question, self.decoding)


@dataclass(frozen=True)
class Failure:
    """A question that is left out for every method, and why."""

    id: str
    stage: Literal["read", "answer", "judge"]
    cause: str
    """Names the file where one is at fault. It holds no question or answer text."""
