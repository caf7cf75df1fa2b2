"""The four options of a question, for its prompt and its scorer."""

from collections.abc import Mapping
from typing import Any

from datasets import Dataset

from harness.tasks.seedbench_2_plus.dataset import LETTERS, right_letter

__all__ = ["question", "right_letter", "with_choices"]


def with_choices(rows: Dataset) -> Dataset:
    options = zip(*(rows[f"choice_{letter}"] for letter in LETTERS), strict=True)
    return rows.add_column("choices", [["" if text is None else str(text) for text in row] for row in options])


def question(doc: Mapping[str, Any]) -> str:
    options = (f"{letter}. {text}" for letter, text in zip(LETTERS, doc["choices"], strict=True))
    return "\n".join((doc["question"], *options))
