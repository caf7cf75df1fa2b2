"""The types that are scored by boxes: grounding, answers with a position, and text spotting."""

import re
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

from harness.core.example import Box, Word
from harness.scoring.ocrbench.text import caseless_match
from harness.scoring.ocrbench.values import MAX_DIGITS, GoldRow, NotLiteralError, malformed, python_literal, read_fields

SCALE = 1000
"""Boxes here are in thousandths of the image."""
MIN_OVERLAP = 0.5

_COORDINATE = rf"\s*+(\d{{1,{MAX_DIGITS}}}+)\s*+"
_FOUR_COORDINATES = re.compile(rf"[(\[]{','.join([_COORDINATE] * 4)}[)\]]")
_ILLEGIBLE = "###"
_OPTIONAL_MARKS = tuple("!?.:,*\"()·[]/'")
_INNERMOST_GROUP = re.compile(r"[(\[]([^()\[\]]*+)[)\]]")


class Frame(NamedTuple):
    """The width and height of the image in the units that the model writes."""

    width: int
    height: int

    def to_scale(self, coordinates: Sequence[int]) -> Box:
        # Fractions, because a reply's number may be too large for a float.
        return Box(*(round(Fraction(SCALE * n, side)) for n, side in zip(coordinates, self * 2, strict=True)))


def frame_of(row: GoldRow) -> Frame:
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


def grounding(prediction: str, row: GoldRow) -> float:
    """The overlap of the last box that lies on the image."""
    gold, frame = _gold_box(row.answers, "answers"), frame_of(row)
    boxes = (frame.to_scale(integers(found)) for found in reversed(_FOUR_COORDINATES.findall(prediction)))
    return next((box.iou(gold) for box in boxes if _is_on_the_image(box)), 0)


def answer_with_position(prediction: str, row: GoldRow) -> float:
    gold, frame = _gold_box(row.column("bbox"), "bbox"), frame_of(row)
    fields = read_fields(prediction)
    try:
        coordinates = integers(python_literal(fields.get("bbox", "")))[:4]
    except NotLiteralError:
        coordinates = []
    overlap = frame.to_scale(coordinates).iou(gold) if len(coordinates) == 4 else 0
    return (caseless_match(fields.get("answer", ""), row.golds) + overlap) / 2


def _gold_box(values: object, column: str) -> Box:
    coordinates = integers(values)
    if len(coordinates) != 4:
        raise malformed(column, "a box as four whole numbers: x1, y1, x2, y2")
    return Box(*coordinates)


def spotting(prediction: str, row: GoldRow) -> float:
    """The F1 of words that are both found and read."""
    annotated = _gold_words(row)
    golds = [word for word in annotated if word.text != _ILLEGIBLE]
    ignored = [word.box for word in annotated if word.text == _ILLEGIBLE]
    words = [
        word
        for word in _predicted_words(prediction, frame_of(row))
        if not any(word.box.shared_area(box) > MIN_OVERLAP * word.box.area for box in ignored)
    ]
    right = _count_right(words, golds)
    return 2 * right / (len(words) + len(golds)) if right else 0


def _count_right(words: Sequence[Word], golds: Sequence[Word]) -> int:
    """Each gold takes the first free word that overlaps it, even one with the wrong text."""
    free, right = list(words), 0
    for gold in golds:
        if word := next((word for word in free if word.box.iou(gold.box) > MIN_OVERLAP), None):
            free.remove(word)
            right += word.text.upper() in _spellings(gold.text.upper())
    return right


def _spellings(gold: str) -> set[str]:
    start, end = int(gold.startswith(_OPTIONAL_MARKS)), len(gold) - gold.endswith(_OPTIONAL_MARKS)
    return {gold, gold[start:], gold[:end], gold[start:end]}


def _gold_words(row: GoldRow) -> list[Word]:
    polygons, texts = row.column("bbox_list"), row.column("content")
    outlines = [integers(polygon) for polygon in polygons] if isinstance(polygons, list | tuple) else []
    if not outlines or any(len(outline) < 4 or len(outline) % 2 for outline in outlines):
        raise malformed("bbox_list", "one or more polygons, each a flat list of x, y pairs")
    if not isinstance(texts, list | tuple) or [type(text) for text in texts] != [str] * len(outlines):
        raise malformed("content", "one text for each polygon in 'bbox_list'")
    return [Word(text, Box.around(outline)) for outline, text in zip(outlines, texts, strict=True)]


def _is_on_the_image(box: Box) -> bool:
    return min(box) >= 0 and max(box) <= SCALE


def _predicted_words(prediction: str, frame: Frame) -> list[Word]:
    words = (
        Word(item[4].replace("\n", "").strip().strip('"').strip("'"), frame.to_scale(coordinates))
        for item in _items(prediction)
        if len(item) > 4 and (coordinates := integers(item[:4]))
    )
    return [word for word in dict.fromkeys(words) if _is_on_the_image(word.box) and word.box.area]


def _items(prediction: str) -> list[list[str]]:
    try:
        items = python_literal(prediction)
    except NotLiteralError:
        return [group.split(",", 4) for group in _INNERMOST_GROUP.findall(prediction)]
    if not isinstance(items, list | tuple):
        return []
    return [[str(part) for part in item] for item in items if isinstance(item, list | tuple)]
