"""OCRBench v2's official metric for each of the 30 question types. Those for trees are in `structures`."""

import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from harness.core.errors import QuestionError, require_extra, unknown_name
from harness.core.example import Box, Word
from harness.scoring.ocrbench import structures
from harness.scoring.ocrbench.values import (
    MAX_DIGITS,
    GoldRow,
    NotLiteralError,
    malformed,
    matching_keys,
    python_literal,
    read_fields,
    squeezed,
)

FLOOR = 0.5
LONG_GOLD_WORDS = 5
LONG_GOLD_COMMAS = 3

_UNSET = (None, "None")
_ESSAY = "简答"
_OPTION_JOINERS = ("", ".", ". ", ",", ", ", "、", ";", "; ", " ", "和")
_LATEX_TEXT = re.compile(r"\\text\{([^{}]*+)\}")

MAX_UNBROKEN_CHINESE = 1_000

_CHINESE = re.compile("[\u4e00-\u9fa5]")
# jieba's time is quadratic in the length of such a run.
_UNBROKEN_RUN = re.compile(f"([\u4e00-\u9fd5]{{{MAX_UNBROKEN_CHINESE}}})")

SCALE = 1000
"""Boxes here are in thousandths of the image."""
MIN_OVERLAP = 0.5

_COORDINATE = rf"\s*+(\d{{1,{MAX_DIGITS}}}+)\s*+"
_FOUR_COORDINATES = re.compile(rf"[(\[]{','.join([_COORDINATE] * 4)}[)\]]")
_ILLEGIBLE = "###"
_OPTIONAL_MARKS = tuple("!?.:,*\"()·[]/'")
_INNERMOST_GROUP = re.compile(r"[(\[]([^()\[\]]*+)[)\]]")
_WITH_BOXES = ("text grounding en", "VQA with position en", "text spotting en")


def vqa(prediction: str, row: GoldRow) -> float:
    if row.columns.get("eval") in _UNSET:
        return caseless_match(prediction, row.golds)
    return _by_eval(prediction, row)


def chinese_vqa(prediction: str, row: GoldRow) -> float:
    if row.columns.get("eval") not in _UNSET:
        return _by_eval(prediction, row)
    reply = squeezed(prediction.lower())
    golds = (squeezed(gold.lower()) for gold in row.golds)
    return max(_match(reply, gold, long=gold.count(",") >= LONG_GOLD_COMMAS) for gold in golds)


def caseless_match(prediction: str, golds: Iterable[str]) -> float:
    return _cased_match(prediction.lower(), (gold.lower() for gold in golds))


def count(prediction: str, row: GoldRow) -> float:
    match row.column("eval"):
        case "exact match":
            return any(_one_line(gold.lower()) in prediction for gold in row.golds)
        case "regression":
            return max(_closeness(prediction, gold.strip()) for gold in row.golds)
    raise malformed("eval", "'exact match' or 'regression' for a counting question")


def formula(prediction: str, row: GoldRow) -> float:
    reply = squeezed(prediction)
    return any(squeezed(gold) in reply for gold in row.golds)


def chinese_formula(prediction: str, row: GoldRow) -> float:
    reply, *golds = (_LATEX_TEXT.sub(r"\1", text) for text in (prediction, *row.golds))
    found = formula(reply, GoldRow(golds, row.columns))
    return 0 if prediction.lower() == "nan" else found


def handwriting(prediction: str, row: GoldRow) -> float:
    """An essay is scored as a page. Anything else is the options that a pupil chose, in order."""
    if _ESSAY in row.text("question"):
        return page(prediction, row)
    return any(joiner.join(gold) in prediction for gold in row.golds for joiner in _OPTION_JOINERS)


def _by_eval(prediction: str, row: GoldRow) -> float:
    match row.column("eval"):
        case "multiple choice":
            return "".join(filter(str.isalpha, prediction)) in row.golds
        case "case sensitive":
            return _cased_match(prediction, row.golds)
    raise malformed("eval", "'multiple choice', 'case sensitive' or 'None' for this type")


def _cased_match(prediction: str, golds: Iterable[str]) -> float:
    reply = _one_line(prediction)
    return max(_match(reply, _one_line(gold), long=len(gold.split()) >= LONG_GOLD_WORDS) for gold in golds)


def _match(reply: str, gold: str, *, long: bool) -> float:
    if not long:
        return gold in reply
    similarity = Levenshtein.normalized_similarity(reply, gold)
    return similarity if similarity >= FLOOR else 0


def _closeness(prediction: str, gold: str) -> float:
    if not gold.isdecimal():
        raise malformed("answers", "a whole number when 'eval' is 'regression'")
    digits = re.search(r"\d+", prediction)
    expected = float(gold)  # unlike int, float takes any number of digits
    if not digits or not expected:
        return 0
    closeness = 1 - abs(float(digits[0]) - expected) / expected
    return closeness if closeness > FLOOR else 0


def _one_line(text: str) -> str:
    return text.strip().replace("\n", " ")


class _NoSynonyms:
    """Takes WordNet's place, which is a download."""

    def synsets(self, _word: str) -> list[object]:
        return []


def page(prediction: str, row: GoldRow) -> float:
    """The mean of BLEU, METEOR, the F1 of the word sets, and character similarity."""
    from nltk.translate.bleu_score import sentence_bleu
    from nltk.translate.meteor_score import single_meteor_score

    gold = row.gold
    split = _chinese_words if _CHINESE.search(prediction + gold) else str.split
    words, gold_words = split(prediction), split(gold)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # one for each n-gram size without a match
        bleu = sentence_bleu([gold_words], words)
    meteor = single_meteor_score(gold_words, words, wordnet=_NoSynonyms())
    return fmean((bleu, meteor, _f1(set(words), set(gold_words)), Levenshtein.normalized_similarity(prediction, gold)))


def _f1(words: set[str], gold_words: set[str]) -> float:
    return 2 * len(words & gold_words) / (len(words) + len(gold_words))


def _chinese_words(text: str) -> list[str]:
    return [word for piece in _UNBROKEN_RUN.split(text) for word in _segmenter()(piece)]


@cache
def _segmenter() -> Callable[[str], list[str]]:
    """Loaded by hand: jieba's own start-up logs, and unmarshals whatever `jieba.cache` is in the temp folder."""
    with warnings.catch_warnings(action="ignore"):  # its source has invalid escapes and imports pkg_resources
        import jieba

    tokenizer = jieba.Tokenizer()
    tokenizer.FREQ, tokenizer.total = tokenizer.gen_pfdict(tokenizer.get_dict_file())
    tokenizer.initialized = True
    segment: Callable[[str], list[str]] = tokenizer.lcut
    return segment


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


METRICS: dict[str, Callable[[str, GoldRow], float]] = {
    "APP agent en": vqa,
    "ASCII art classification en": vqa,
    "cognition VQA en": vqa,
    "diagram QA en": vqa,
    "document classification en": vqa,
    "math QA en": vqa,
    "reasoning VQA en": vqa,
    "science QA en": vqa,
    "text recognition en": vqa,
    "cognition VQA cn": chinese_vqa,
    "reasoning VQA cn": chinese_vqa,
    "text counting en": count,
    "formula recognition en": formula,
    "formula recognition cn": chinese_formula,
    "handwritten answer extraction cn": handwriting,
    "fine-grained text recognition en": page,
    "full-page OCR en": page,
    "full-page OCR cn": page,
    "text translation cn": page,
    "key information extraction en": matching_keys,
    "key information extraction cn": matching_keys,
    "key information mapping en": matching_keys,
    "text grounding en": grounding,
    "VQA with position en": answer_with_position,
    "text spotting en": spotting,
    "table parsing en": structures.table,
    "table parsing cn": structures.html_table,
    "chart parsing en": structures.chart,
    "document parsing en": structures.document,
    "document parsing cn": structures.document,
}


def score(prediction: str, answers: Sequence[str], columns: Mapping[str, Any]) -> float:
    """The official score: at most 1, and below 0 only for a tree that is very unlike the gold."""
    row = GoldRow(answers, columns)
    question_type = row.text("type")
    if question_type not in METRICS:
        raise QuestionError(str(unknown_name("OCRBench v2 type", question_type[:80], METRICS)))
    return float(METRICS[question_type](prediction, row))


@cache
def check_installed() -> None:
    require_extra("ocrbench", "the ocrbench_v2 scorer", "jieba", "lxml", "nltk")


def reads_boxes(columns: Mapping[str, Any]) -> bool:
    return columns.get("type") in _WITH_BOXES
