"""A question with its gold answers, and the part of it that a model may see."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from PIL import Image
from pydantic import Field

from harness.core.media import Media, load_image
from harness.core.schema import Settings

Split = Literal["train", "validation", "test"]

MAX_NEW_TOKENS = 8192
RIGHT = 0.5
"""Where right or wrong is needed, a label of at least this is right."""


class Box(NamedTuple):
    """A rectangle, in fractions of the upright image's width and height unless its user says otherwise."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def area(self) -> float:
        return max(self.right - self.left, 0) * max(self.bottom - self.top, 0)

    def shared_area(self, other: "Box") -> float:
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:])).area

    def iou(self, other: "Box") -> float:
        shared = self.shared_area(other)
        return shared / (self.area + other.area - shared) if shared else 0.0

    @classmethod
    def around(cls, outline: Sequence[float]) -> "Box":
        """`outline` is a flat list of x, y pairs."""
        xs, ys = outline[::2], outline[1::2]
        return cls(min(xs), min(ys), max(xs), max(ys))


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
    opening: str = ""
    """Words that are put in the model's mouth before its reply, and are no part of it."""
    words: tuple[Word, ...] = field(default=(), hash=False)
    instruction: str = ""
    """The end of `text` that says how to answer. A document model gets the words and the bare question."""

    def identity(self) -> dict[str, object]:
        opening = {"opening": self.opening} if self.opening else {}
        return {"media": self.media.identity(), "text": self.text, "decoding": self.decoding.model_dump(), **opening}

    def image(self) -> Image.Image:
        """At full size, as a viewer shows it, and after any perturbation."""
        return load_image(self.media)

    @property
    def bare_question(self) -> str:
        return self.text.removesuffix(self.instruction)

    def asking(self, question: str | None) -> "Prompt":
        """With another text, if one is given."""
        return self if question is None else replace(self, text=question)

    def turns(self, question: str | None = None) -> tuple[str, ...]:
        """The conversation that the reply continues, with another question if one is given."""
        return (question or self.text, self.opening) if self.opening else (question or self.text,)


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
    instruction: str = ""
    opening: str = ""

    @property
    def prompt(self) -> Prompt:
        return Prompt(self.media, self.question, self.decoding, self.opening, self.words, self.instruction)


class Grader(NamedTuple):
    """A task's own way of scoring."""

    grade: Callable[[str, str], float]
    """From a question's id and the whole reply to a label. It may raise `QuestionError`."""
    identity: Mapping[str, object]
    may_pay: bool


@dataclass(frozen=True)
class Failure:
    """A question that is left out for every method, and why."""

    id: str
    stage: Literal["read", "answer", "judge"]
    cause: str
    """Names the file where one is at fault. It holds no question or answer text."""
