"""The metric of each of the 30 question types."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from harness.core.errors import QuestionError, unknown_name
from harness.scoring.ocrbench import boxes, documents, key_values, pages, short_answers, spotting, tables
from harness.scoring.ocrbench.row import Row

METRICS: dict[str, Callable[[str, Row], float]] = {
    "APP agent en": short_answers.vqa,
    "ASCII art classification en": short_answers.vqa,
    "cognition VQA en": short_answers.vqa,
    "diagram QA en": short_answers.vqa,
    "document classification en": short_answers.vqa,
    "math QA en": short_answers.vqa,
    "reasoning VQA en": short_answers.vqa,
    "science QA en": short_answers.vqa,
    "text recognition en": short_answers.vqa,
    "cognition VQA cn": short_answers.chinese_vqa,
    "reasoning VQA cn": short_answers.chinese_vqa,
    "text counting en": short_answers.count,
    "formula recognition en": short_answers.formula,
    "formula recognition cn": short_answers.chinese_formula,
    "handwritten answer extraction cn": short_answers.handwriting,
    "fine-grained text recognition en": pages.page,
    "full-page OCR en": pages.page,
    "full-page OCR cn": pages.page,
    "text translation cn": pages.page,
    "key information extraction en": key_values.matching_keys,
    "key information extraction cn": key_values.matching_keys,
    "key information mapping en": key_values.matching_keys,
    "text grounding en": boxes.grounding,
    "VQA with position en": boxes.answer_with_position,
    "text spotting en": spotting.spotting,
    "table parsing en": tables.table,
    "table parsing cn": tables.html_table,
    "chart parsing en": tables.chart,
    "document parsing en": documents.document,
    "document parsing cn": documents.document,
}
_WITH_BOXES = ("text grounding en", "VQA with position en", "text spotting en")


def score(prediction: str, answers: Sequence[str], columns: Mapping[str, Any]) -> float:
    """The official score: at most 1, and below 0 only for a tree that is very unlike the gold."""
    row = Row(answers, columns)
    question_type = row.text("type")
    if question_type not in METRICS:
        raise QuestionError(str(unknown_name("OCRBench v2 type", question_type[:80], METRICS)))
    return float(METRICS[question_type](prediction, row))


def reads_boxes(columns: Mapping[str, Any]) -> bool:
    return columns.get("type") in _WITH_BOXES
