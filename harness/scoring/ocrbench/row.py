"""The gold side of a question. What is missing or malformed there is an error, never a score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.core.errors import QuestionError


@dataclass(frozen=True)
class Row:
    answers: Sequence[str]
    columns: Mapping[str, Any]

    @property
    def golds(self) -> list[str]:
        """Without the blank ones, which every reply would contain."""
        golds = [answer for answer in self.answers if answer.strip()]
        if not golds:
            raise QuestionError("the gold answer in 'answers' is blank")
        return golds

    @property
    def gold(self) -> str:
        return self.golds[0]

    def column(self, name: str) -> object:
        if self.columns.get(name) is None:
            raise QuestionError(f"the column {name!r} is missing; the ocrbench_v2 scorer needs it for this row")
        return self.columns[name]

    def text(self, name: str) -> str:
        value = self.column(name)
        if not isinstance(value, str):
            raise malformed(name, "text")
        return value


def malformed(column: str, expected: str) -> QuestionError:
    return QuestionError(f"the column {column!r} must hold {expected}")
