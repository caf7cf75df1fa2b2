"""What every table format is read into: rows of text, by column name."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness.core.errors import HarnessError

IMAGE = "image"
MAX_BYTES = 200_000_000


class Unclear(NamedTuple):
    """A cell that has no one reading as text. That is an error only in a column that is used."""

    reason: str


class DateCell(str):
    """A spreadsheet's date as YYYY-MM-DD, with the order that its format gives bare numbers, such as `mdy`."""

    order = ""


Cell = str | list[str] | Unclear


@dataclass(frozen=True, slots=True)
class SheetRow:
    place: str
    """For messages, as in `line 7`."""
    cells: Mapping[str, Cell]

    def texts(self, column: str) -> list[str]:
        cell = self.cells.get(column, "")
        if isinstance(cell, Unclear):
            raise HarnessError(f"column {column!r} {cell.reason}")
        return [text for text in ([cell] if isinstance(cell, str) else cell) if text]

    def text(self, column: str) -> str:
        texts = self.texts(column)
        if len(texts) > 1:
            raise HarnessError(f"column {column!r} holds a list; give it one value")
        return "".join(texts)


class Sheet(NamedTuple):
    columns: list[str]
    rows: list[SheetRow]


def check_bytes(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise HarnessError(f"{path} holds over the limit of {MAX_BYTES:,} bytes; remove columns or rows")
