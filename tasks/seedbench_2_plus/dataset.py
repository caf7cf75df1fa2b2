"""SEED-Bench-2-Plus's rows in the Hub copy's columns, from that copy or from the authors' files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from datasets import Dataset

from harness.core.errors import HarnessError
from harness.data import Where
from harness.data.download import unzip
from harness.tasks._benchmark import Hub, Record, find_file, folder_holding, read_records, with_images

QUESTIONS, IMAGES = "SEED-Bench-2-plus-text-rich.json", "text_rich.zip"
LETTERS = ("A", "B", "C", "D")


class SeedQuestion(Record):
    question_id: str
    data_id: str
    question: str
    choice_A: str
    choice_B: str
    choice_C: str
    choice_D: str
    answer: str
    question_image_type: str


def load(where: Where, **settings: object) -> Dataset:
    hub = Hub.parse(settings, "dataset_kwargs")
    if not (path := find_file(where.data_dir, QUESTIONS)):
        return hub.rows(where, f"{QUESTIONS} with {IMAGES} or text_rich/")
    questions = read_records(path, SeedQuestion)
    folder, names = path.parent, [Path(question.data_id).name for question in questions]
    if (folder / IMAGES).is_file() and not folder_holding(folder, names):
        folder = unzip(folder / IMAGES, where.cache_dir)
    return with_images(questions, names, folder, IMAGES)


def right_letter(doc: Mapping[str, Any]) -> str | None:
    letter = str(doc["answer"] or "").strip()
    if letter and letter not in LETTERS:
        raise HarnessError(f"the column 'answer' must hold one of {', '.join(LETTERS)}, not {letter!r:.40}")
    return letter or None


def right_option(doc: Mapping[str, Any]) -> Any:
    letter = right_letter(doc)
    return letter and doc[f"choice_{letter}"]
