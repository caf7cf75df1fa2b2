"""One image's paragraphs, lines and words as HierText records them, and in the form that the writers compare."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, FiniteFloat, PositiveInt
from pydantic.dataclasses import dataclass as validated

from harness.core.example import Box

MAX_TILT_DEGREES = 20

ImageId = Annotated[str, Field(pattern=r"^[^/\\\x00]+$")]
"""A file name without its suffix, which cannot lead out of the folder of images."""

Vertices = Annotated[tuple[tuple[FiniteFloat, FiniteFloat], ...], Field(min_length=3)]
"""A polygon in pixels, clockwise from the text's own top left."""


@validated(frozen=True, slots=True)
class MarkedWord:
    vertices: Vertices
    text: str
    legible: bool
    vertical: bool


@validated(frozen=True, slots=True)
class MarkedLine:
    vertices: Vertices
    legible: bool
    vertical: bool
    words: tuple[MarkedWord, ...]
    """In reading order."""


@validated(frozen=True, slots=True)
class MarkedParagraph:
    vertices: Vertices
    legible: bool
    lines: tuple[MarkedLine, ...]
    """In no particular order."""


@validated(frozen=True, slots=True)
class Annotation:
    """Other keys are ignored."""

    image_id: ImageId
    image_width: PositiveInt
    image_height: PositiveInt
    paragraphs: tuple[MarkedParagraph, ...]


class Span(NamedTuple):
    """An interval along one axis."""

    start: float
    end: float

    @property
    def length(self) -> float:
        return self.end - self.start

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2

    def mirrored(self) -> "Span":
        return Span(-self.end, -self.start)

    def overlap(self, other: "Span") -> float:
        """The shared length, or minus the gap."""
        return min(self.end, other.end) - max(self.start, other.start)

    def leads(self, other: "Span") -> bool:
        """Whether this clearly comes first: neither reaches the other's middle."""
        return self.end < other.middle and self.middle < other.start


class Shape(NamedTuple):
    """Measures of the polygon around a piece of text, in pixels."""

    x: Span
    y: Span
    area: float
    thickness: float
    """The short side of the rectangle with this area and perimeter, so the same however the text turns."""
    level: bool
    """Whether the top edge runs from left to right, give or take a slight tilt."""

    @classmethod
    def of(cls, vertices: Vertices) -> "Shape":
        xs, ys = zip(*vertices, strict=True)
        edges = list(zip(vertices, (*vertices[1:], vertices[0]), strict=True))
        area = abs(sum(a[0] * b[1] - b[0] * a[1] for a, b in edges)) / 2
        mean_side = sum(math.dist(a, b) for a, b in edges) / 4
        thickness = mean_side - math.sqrt(max(mean_side * mean_side - area, 0))
        tilt = math.degrees(math.atan2(ys[1] - ys[0], xs[1] - xs[0]))
        x, y = Span(min(xs), max(xs)), Span(min(ys), max(ys))
        return cls(x, y, area, thickness, abs(tilt) <= MAX_TILT_DEGREES)

    def seen_from(self, side: str) -> Span:
        """The extent along the axis that runs inwards from the top, bottom, left or right."""
        span = self.y if side in ("top", "bottom") else self.x
        return span if side in ("top", "left") else span.mirrored()

    def gap(self, other: "Shape") -> float:
        """The distance between the two bounding boxes."""
        return math.hypot(min(self.x.overlap(other.x), 0), min(self.y.overlap(other.y), 0))


Level = Literal["word", "line", "paragraph"]


def bare(text: str) -> str:
    """Letters and digits alone, without case or accents: texts that agree in this read alike."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


@dataclass(frozen=True, eq=False, slots=True)
class Piece:
    """A word, line or paragraph."""

    text: str
    """Empty if any of it is illegible, or its reading order is in doubt. It then only competes."""
    shape: Shape
    upright: bool
    letter_height: float
    parts: tuple["Piece", ...] = ()
    """A line's words or a paragraph's lines."""


class ImageText:
    def __init__(self, annotation: Annotation) -> None:
        self.width, self.height = annotation.image_width, annotation.image_height
        paragraphs = [_paragraph(paragraph) for paragraph in annotation.paragraphs]
        lines = [line for paragraph in paragraphs for line in paragraph.parts]
        words = [word for line in lines for word in line.parts]
        self.pieces: dict[Level, list[Piece]] = {"word": words, "line": lines, "paragraph": paragraphs}
        self.vocabulary = [bare(word.text) for word in words]
        self._all_text = "".join(self.vocabulary)

    def shows(self, text: str) -> bool:
        """Whether `text` can be read anywhere, even inside a word or across two."""
        return bare(text) in self._all_text

    def shows_once(self, text: str) -> bool:
        key = bare(text)
        return self._all_text.find(key) == self._all_text.rfind(key) != -1

    def region(self, piece: Piece) -> Box | None:
        """Where `piece` is, or None if it is outside the image."""
        left, right = (min(max(x / self.width, 0.0), 1.0) for x in piece.shape.x)
        top, bottom = (min(max(y / self.height, 0.0), 1.0) for y in piece.shape.y)
        return Box(left, top, right, bottom) if left < right and top < bottom else None


def _word(word: MarkedWord) -> Piece:
    shape = Shape.of(word.vertices)
    text = " ".join(word.text.split()) if word.legible else ""
    if len(text) < 3:  # may well be taller than it is long
        return Piece(text, shape, shape.level and not word.vertical, max(shape.thickness, shape.y.length))
    upright = shape.level and not word.vertical and shape.x.length > shape.y.length
    return Piece(text, shape, upright, shape.thickness)


def _line(line: MarkedLine) -> Piece:
    shape = Shape.of(line.vertices)
    words = tuple(map(_word, line.words)) or (_unread(line.vertices),)
    rightwards = all(a.shape.x.middle < b.shape.x.middle for a, b in pairwise(words))
    upright = shape.level and not line.vertical and rightwards and all(word.upright for word in words)
    text = _joined(words) if line.legible else ""
    return Piece(text, shape, upright, max(word.letter_height for word in words), words)


def _paragraph(paragraph: MarkedParagraph) -> Piece:
    given = paragraph.lines or (MarkedLine(paragraph.vertices, legible=False, vertical=False, words=()),)
    lines = tuple(sorted(map(_line, given), key=lambda line: line.shape.y.middle))
    upright = all(line.upright for line in lines)
    stacked = all(a.shape.y.leads(b.shape.y) and a.shape.x.overlap(b.shape.x) > 0 for a, b in pairwise(lines))
    text = _joined(lines) if paragraph.legible and upright and stacked else ""
    height = max(line.letter_height for line in lines)
    return Piece(text, Shape.of(paragraph.vertices), upright, height, lines)


def _unread(vertices: Vertices) -> Piece:
    """Stands for the words of an area that was marked as text and not divided further."""
    return _word(MarkedWord(vertices, text="", legible=False, vertical=False))


def _joined(parts: Sequence[Piece]) -> str:
    return " ".join(part.text for part in parts) if all(part.text for part in parts) else ""
