"""Text spotting: the F1 of words that are both found and read."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from harness.scoring.ocrbench.boxes import Frame, Rectangle, frame_of, integers
from harness.scoring.ocrbench.literals import NotLiteralError, python_literal
from harness.scoring.ocrbench.row import Row, malformed

MIN_OVERLAP = 0.5

_ILLEGIBLE = "###"
_OPTIONAL_MARKS = tuple("!?.:,*\"()·[]/'")
_INNERMOST_GROUP = re.compile(r"[(\[]([^()\[\]]*+)[)\]]")


class _Word(NamedTuple):
    box: Rectangle
    text: str


def spotting(prediction: str, row: Row) -> float:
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


def _count_right(words: Sequence[_Word], golds: Sequence[_Word]) -> int:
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


def _gold_words(row: Row) -> list[_Word]:
    polygons, texts = row.column("bbox_list"), row.column("content")
    outlines = [integers(polygon) for polygon in polygons] if isinstance(polygons, list | tuple) else []
    if not outlines or any(len(outline) < 4 or len(outline) % 2 for outline in outlines):
        raise malformed("bbox_list", "one or more polygons, each a flat list of x, y pairs")
    if not isinstance(texts, list | tuple) or [type(text) for text in texts] != [str] * len(outlines):
        raise malformed("content", "one text for each polygon in 'bbox_list'")
    return [_Word(_around(outline), text) for outline, text in zip(outlines, texts, strict=True)]


def _around(outline: Sequence[int]) -> Rectangle:
    xs, ys = outline[::2], outline[1::2]
    return Rectangle(min(xs), min(ys), max(xs), max(ys))


def _predicted_words(prediction: str, frame: Frame) -> list[_Word]:
    words = (
        _Word(frame.to_scale(coordinates), item[4].replace("\n", "").strip().strip('"').strip("'"))
        for item in _items(prediction)
        if len(item) > 4 and (coordinates := integers(item[:4]))
    )
    return [word for word in dict.fromkeys(words) if word.box.on_the_image and word.box.area]


def _items(prediction: str) -> list[list[str]]:
    try:
        items = python_literal(prediction)
    except NotLiteralError:
        return [group.split(",", 4) for group in _INNERMOST_GROUP.findall(prediction)]
    if not isinstance(items, list | tuple):
        return []
    return [[str(part) for part in item] for item in items if isinstance(item, list | tuple)]
