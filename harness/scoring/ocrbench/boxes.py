"""Boxes on the benchmark's scale, and the two types that are scored by the overlap of one box."""

import re
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

from harness.scoring.ocrbench.key_values import read_fields
from harness.scoring.ocrbench.literals import MAX_DIGITS, NotLiteralError, python_literal
from harness.scoring.ocrbench.row import Row, malformed
from harness.scoring.ocrbench.short_answers import caseless_match

SCALE = 1000

_COORDINATE = rf"\s*+(\d{{1,{MAX_DIGITS}}}+)\s*+"
_FOUR_COORDINATES = re.compile(rf"[(\[]{','.join([_COORDINATE] * 4)}[)\]]")


class Rectangle(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def area(self) -> int:
        return max(self.right - self.left, 0) * max(self.bottom - self.top, 0)

    @property
    def on_the_image(self) -> bool:
        return min(self) >= 0 and max(self) <= SCALE

    def shared_area(self, other: "Rectangle") -> int:
        width = min(self.right, other.right) - max(self.left, other.left)
        height = min(self.bottom, other.bottom) - max(self.top, other.top)
        return max(width, 0) * max(height, 0)

    def iou(self, other: "Rectangle") -> float:
        shared = self.shared_area(other)
        return shared / (self.area + other.area - shared) if shared else 0.0


class Frame(NamedTuple):
    """The width and height of the image in the units that the model writes."""

    width: int
    height: int

    def to_scale(self, coordinates: Sequence[int]) -> Rectangle:
        # Fractions, because a reply's number may be too large for a float.
        return Rectangle(*(round(Fraction(SCALE * n, side)) for n, side in zip(coordinates, self * 2, strict=True)))


def frame_of(row: Row) -> Frame:
    if row.columns.get("box_frame") is None:
        return Frame(SCALE, SCALE)
    sides = integers(row.columns["box_frame"])
    if len(sides) != 2 or min(sides) <= 0:
        raise malformed("box_frame", "a width and a height in pixels")
    return Frame(*sides)


def integers(values: object) -> list[int]:
    """A list's items, truncated. Empty unless all are numbers, or whole numbers as text."""
    with suppress(TypeError, ValueError, OverflowError):
        if isinstance(values, list | tuple):
            return [int(value) for value in values]
    return []


def grounding(prediction: str, row: Row) -> float:
    """The overlap of the last box that lies on the image."""
    gold, frame = _gold_box(row.answers, "answers"), frame_of(row)
    boxes = (frame.to_scale(integers(found)) for found in reversed(_FOUR_COORDINATES.findall(prediction)))
    return next((box.iou(gold) for box in boxes if box.on_the_image), 0)


def answer_with_position(prediction: str, row: Row) -> float:
    gold, frame = _gold_box(row.column("bbox"), "bbox"), frame_of(row)
    fields = read_fields(prediction)
    try:
        coordinates = integers(python_literal(fields.get("bbox", "")))[:4]
    except NotLiteralError:
        coordinates = []
    overlap = frame.to_scale(coordinates).iou(gold) if len(coordinates) == 4 else 0
    return (caseless_match(fields.get("answer", ""), row.golds) + overlap) / 2


def _gold_box(values: object, column: str) -> Rectangle:
    coordinates = integers(values)
    if len(coordinates) != 4:
        raise malformed(column, "a box as four whole numbers: x1, y1, x2, y2")
    return Rectangle(*coordinates)
