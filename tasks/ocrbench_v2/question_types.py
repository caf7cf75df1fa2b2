"""OCRBench v2's 30 question types: the official group of each, and the reply that it calls for."""

from typing import NamedTuple


class QuestionType(NamedTuple):
    group: str
    """Within its language."""
    max_new_tokens: int = 128
    structured: bool = False
    """The whole reply is scored, so no answer is extracted from it."""


TYPES = {
    "text recognition en": QuestionType("recognition"),
    "fine-grained text recognition en": QuestionType("recognition", 1024, structured=True),
    "full-page OCR en": QuestionType("recognition", 4096, structured=True),
    "text grounding en": QuestionType("detection", structured=True),
    "VQA with position en": QuestionType("detection", 256, structured=True),
    "text spotting en": QuestionType("spotting", 4096, structured=True),
    "key information extraction en": QuestionType("extraction", 1024, structured=True),
    "key information mapping en": QuestionType("extraction", 1024, structured=True),
    "document parsing en": QuestionType("parsing", 4096, structured=True),
    "chart parsing en": QuestionType("parsing", 2048, structured=True),
    "table parsing en": QuestionType("parsing", 4096, structured=True),
    "formula recognition en": QuestionType("parsing", 1024, structured=True),
    "math QA en": QuestionType("calculation"),
    "text counting en": QuestionType("calculation"),
    "document classification en": QuestionType("understanding"),
    "cognition VQA en": QuestionType("understanding"),
    "diagram QA en": QuestionType("understanding"),
    "reasoning VQA en": QuestionType("reasoning"),
    "science QA en": QuestionType("reasoning"),
    "APP agent en": QuestionType("reasoning"),
    "ASCII art classification en": QuestionType("reasoning"),
    "full-page OCR cn": QuestionType("recognition", 4096, structured=True),
    "key information extraction cn": QuestionType("extraction", 1024, structured=True),
    "handwritten answer extraction cn": QuestionType("extraction", 1024, structured=True),
    "document parsing cn": QuestionType("parsing", 4096, structured=True),
    "table parsing cn": QuestionType("parsing", 4096, structured=True),
    "formula recognition cn": QuestionType("parsing", 1024, structured=True),
    "cognition VQA cn": QuestionType("understanding"),
    "reasoning VQA cn": QuestionType("reasoning"),
    "text translation cn": QuestionType("reasoning", 1024, structured=True),
}
