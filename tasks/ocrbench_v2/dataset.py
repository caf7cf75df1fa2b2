"""OCRBench v2's rows in the Hub's columns, from the Hub or from the authors' JSON file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from datasets import Dataset
from pydantic import JsonValue

from harness.core.errors import unknown_name
from harness.data import Where
from harness.tasks._benchmark import Hub, Record, find_file, read_records

Doc = Mapping[str, Any]
Points = list[int | float]

SPOTTING = "text spotting en"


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


class OcrBenchQuestion(Record):
    id: int
    type: str
    image_path: str
    question: str
    answers: JsonValue = None
    """Spotting may have none."""
    eval: str | None = None
    bbox: Points | list[Points] | None = None
    content: list[str] | None = None

    def row(self, folder: Path) -> dict[str, object]:
        answers = self.answers if isinstance(self.answers, list) else [self.answers]
        return self.model_dump(include={"id", "type", "question", "content"}) | {
            "image": str(folder / self.image_path),
            "answers": [_as_text(answer) for answer in answers if answer is not None],
            "eval": self.eval or "None",
            "bbox": None if self.type == SPOTTING else self.bbox,
            "bbox_list": self.bbox if self.type == SPOTTING else None,
        }


def load(where: Where, **settings: object) -> Dataset:
    hub = Hub.parse(settings, "dataset_kwargs")
    if path := find_file(where.data_dir, "OCRBench_v2.json"):
        return Dataset.from_list([question.row(path.parent) for question in read_records(path, OcrBenchQuestion)])
    return hub.rows(where, "OCRBench_v2.json with EN_part/ and CN_part/")


def with_official_groups(rows: Dataset) -> Dataset:
    types = list(rows["type"])
    for name in types:
        if name not in TYPES:
            raise unknown_name("question type", str(name), TYPES)
    return rows.add_column("official_group", [f"{name[-2:]}/{TYPES[name].group}" for name in types])


def question(doc: Doc) -> str:
    return str(doc["question"] or "").strip()


def answers(doc: Doc) -> Any:
    """Spotting is scored on `bbox_list` and `content` alone, so its gold is written from those."""
    if doc["type"] != SPOTTING:
        return doc["answers"]
    words = list(zip(doc["bbox_list"] or (), doc["content"] or (), strict=False))
    return repr([(*_corners(points), text) for points, text in words if text != "###"]) if words else None


def max_new_tokens(doc: Doc) -> int:
    return TYPES[doc["type"]].max_new_tokens


def is_structured(doc: Doc) -> bool:
    return TYPES[doc["type"]].structured


def _as_text(answer: JsonValue) -> str:
    return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)


def _corners(points: Points) -> tuple[float, ...]:
    across, down = points[::2], points[1::2]
    return min(across, default=0), min(down, default=0), max(across, default=0), max(down, default=0)
