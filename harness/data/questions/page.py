"""An image's text at each level, in the form that the rules compare."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from harness.core.example import Box
from harness.data.questions.annotations import Annotation, Line, Paragraph, Vertices, Word
from harness.data.questions.geometry import Shape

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


class Page:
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


def _word(word: Word) -> Piece:
    shape = Shape.of(word.vertices)
    text = " ".join(word.text.split()) if word.legible else ""
    if len(text) < 3:  # may well be taller than it is long
        return Piece(text, shape, shape.level and not word.vertical, max(shape.thickness, shape.y.length))
    upright = shape.level and not word.vertical and shape.x.length > shape.y.length
    return Piece(text, shape, upright, shape.thickness)


def _line(line: Line) -> Piece:
    shape = Shape.of(line.vertices)
    words = tuple(map(_word, line.words)) or (_unread(line.vertices),)
    rightwards = all(a.shape.x.middle < b.shape.x.middle for a, b in pairwise(words))
    upright = shape.level and not line.vertical and rightwards and all(word.upright for word in words)
    text = _joined(words) if line.legible else ""
    return Piece(text, shape, upright, max(word.letter_height for word in words), words)


def _paragraph(paragraph: Paragraph) -> Piece:
    given = paragraph.lines or (Line(paragraph.vertices, legible=False, vertical=False, words=()),)
    lines = tuple(sorted(map(_line, given), key=lambda line: line.shape.y.middle))
    upright = all(line.upright for line in lines)
    stacked = all(a.shape.y.leads(b.shape.y) and a.shape.x.overlap(b.shape.x) > 0 for a, b in pairwise(lines))
    text = _joined(lines) if paragraph.legible and upright and stacked else ""
    height = max(line.letter_height for line in lines)
    return Piece(text, Shape.of(paragraph.vertices), upright, height, lines)


def _unread(vertices: Vertices) -> Piece:
    """Stands for the words of an area that was marked as text and not divided further."""
    return _word(Word(vertices, text="", legible=False, vertical=False))


def _joined(parts: Sequence[Piece]) -> str:
    return " ".join(part.text for part in parts) if all(part.text for part in parts) else ""
