"""OCRBench v2's official metric for each of the 30 question types."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from harness.core.errors import QuestionError, require_extra, unknown_name
from harness.scoring.ocrbench import boxes, structures, text, values
from harness.scoring.ocrbench.values import GoldRow

METRICS: dict[str, Callable[[str, GoldRow], float]] = {
    "APP agent en": text.vqa,
    "ASCII art classification en": text.vqa,
    "cognition VQA en": text.vqa,
    "diagram QA en": text.vqa,
    "document classification en": text.vqa,
    "math QA en": text.vqa,
    "reasoning VQA en": text.vqa,
    "science QA en": text.vqa,
    "text recognition en": text.vqa,
    "cognition VQA cn": text.chinese_vqa,
    "reasoning VQA cn": text.chinese_vqa,
    "text counting en": text.count,
    "formula recognition en": text.formula,
    "formula recognition cn": text.chinese_formula,
    "handwritten answer extraction cn": text.handwriting,
    "fine-grained text recognition en": text.page,
    "full-page OCR en": text.page,
    "full-page OCR cn": text.page,
    "text translation cn": text.page,
    "key information extraction en": values.matching_keys,
    "key information extraction cn": values.matching_keys,
    "key information mapping en": values.matching_keys,
    "text grounding en": boxes.grounding,
    "VQA with position en": boxes.answer_with_position,
    "text spotting en": boxes.spotting,
    "table parsing en": structures.table,
    "table parsing cn": structures.html_table,
    "chart parsing en": structures.chart,
    "document parsing en": structures.document,
    "document parsing cn": structures.document,
}
_WITH_BOXES = ("text grounding en", "VQA with position en", "text spotting en")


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
