"""One image's paragraphs, lines and words, as HierText records them. Other keys are ignored."""

from typing import Annotated

from pydantic import Field, FiniteFloat, PositiveInt
from pydantic.dataclasses import dataclass

ImageId = Annotated[str, Field(pattern=r"^[^/\\\x00]+$")]
"""A file name without its suffix, which cannot lead out of the folder of images."""

Vertices = Annotated[tuple[tuple[FiniteFloat, FiniteFloat], ...], Field(min_length=3)]
"""A polygon in pixels, clockwise from the text's own top left."""


@dataclass(frozen=True, slots=True)
class Word:
    vertices: Vertices
    text: str
    legible: bool
    vertical: bool


@dataclass(frozen=True, slots=True)
class Line:
    vertices: Vertices
    legible: bool
    vertical: bool
    words: tuple[Word, ...]
    """In reading order."""


@dataclass(frozen=True, slots=True)
class Paragraph:
    vertices: Vertices
    legible: bool
    lines: tuple[Line, ...]
    """In no particular order."""


@dataclass(frozen=True, slots=True)
class Annotation:
    image_id: ImageId
    image_width: PositiveInt
    image_height: PositiveInt
    paragraphs: tuple[Paragraph, ...]
