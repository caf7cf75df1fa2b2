"""A gate's decision on one question about one document, and files of them read back."""

import codecs
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from harness.core.errors import HarnessError
from harness.core.example import Box
from harness.core.hashing import digest
from harness.core.media import Media
from harness.core.tables import read_json_lines, read_table
from harness.gate.answers import Answer
from harness.gate.inputs import PAGE_MARK, Document
from harness.gate.values import TEXT, TYPES

_CURRENCY = r"(?:[^\W\d_]{1,3}\b\.?|[^\W\d_]{1,3}(?=\d+[.,]))?"
_SIGNED_NUMBER = re.compile(rf"\s*[-+]\s*(?![^\W\d]\w*\s*\(){_CURRENCY}[\d\s.,'’/()%$¢-¥₠-⃀-]*{_CURRENCY}")
"""As an amount or a telephone number. It can call no function."""


@dataclass(frozen=True)
class Decision:
    file: str
    page: int | None
    """Where the answer was found, in a PDF or a file of several pages."""
    field: str
    answer: str | None
    """As it is printed."""
    confidence: float | None
    accepted: bool
    """Otherwise it goes to review."""
    certified: bool
    """Whether the certificate covers this question, page and reply. No other answer is accepted."""
    cause: str | None
    """Why it goes to review, unless that is its confidence."""
    question: str = ""
    value: str | None = None
    """The answer as its `type` reads it."""
    type: str = TEXT
    box: Box | None = None
    """In fractions of the page as its file shows it."""
    turned: int = 0
    """The degrees clockwise that made the page upright."""
    audit: bool = False
    """Whether it was accepted, and drawn for a person to check."""
    document: str = ""
    """The file, with the page if that is a document of its own."""
    time: str = ""
    sha256: str | None = None
    """Of the file, if it could be read."""
    gate: str = ""
    """The same for all the decisions of one gate under the same settings."""

    @classmethod
    def unanswered(cls, document: Document, field: str, question: str, gate: str) -> Self:
        media = document.media
        page, sha256 = (media.page, media.sha256) if isinstance(media, Media) else (None, None)
        blank = cls(document.file, page, field, None, None, False, False, None, question)
        return replace(blank, document=document.name, sha256=sha256, gate=gate)

    def answered(self, answer: Answer | str, document: Document) -> Self:
        """With an answer, or why there is none. It is not accepted yet."""
        time = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        if isinstance(answer, str):
            return replace(self, cause=answer, time=time)
        page = answer.page.media.page or (1 if document.numbered else None)
        found = replace(self, answer=answer.printed, value=answer.value, confidence=answer.confidence, time=time)
        return replace(found, cause=answer.cause or self.cause, page=page, box=answer.box, turned=answer.page.turned)

    @property
    def own_page(self) -> int | None:
        """Its page, if that is a document of its own."""
        return self.page if self.document == f"{self.file}{PAGE_MARK}{self.page}" else None

    @property
    def key(self) -> str:
        """The same for one question about one document, whatever its file is called and whichever gate decides."""
        return digest(self.sha256 or self.document, self.own_page, self.field, self.question)[:24]


COLUMNS = [field.name for field in fields(Decision)]


def as_cell(value: object) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value)
    is_formula = value.lstrip().startswith(("=", "+", "-", "@")) and not _SIGNED_NUMBER.fullmatch(value)
    return "'" + value if is_formula else value


def replaced_beside(path: Path) -> Path:
    """Where a file's decisions go once their document has been replaced by another of the same name."""
    return path.parent / f"{path.stem}.replaced{path.suffix}"


def read_decisions(path: Path) -> Iterator[tuple[Decision, Mapping[str, Any]]]:
    """Each with its whole row. A CSV may have been saved again by a spreadsheet, with more columns."""
    adapter = TypeAdapter(Decision)
    for line, row in _rows(path):
        if missing := [name for name in COLUMNS if name not in row]:
            raise HarnessError(f"{path} holds no decisions of today's `gate apply`: line {line} has no {missing[0]!r}")
        try:
            decision = adapter.validate_python({name: row[name] for name in COLUMNS})
        except ValidationError as error:
            [problem, *_] = error.errors()
            raise HarnessError(f"{path}, line {line}: {problem['loc'][0]}: {problem['msg']}") from error
        if decision.type not in TYPES:
            raise HarnessError(f"{path}, line {line}: there is no type {decision.type!r:.40}")
        yield decision, row


def _rows(path: Path) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """`apply` may be writing the last one, or have been killed as it did."""
    if path.suffix.lower() == ".xlsx":
        raise HarnessError(f"{path} must be the decisions as `gate apply -o` writes them; save it as CSV")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise HarnessError(f"cannot read {path}: {error.strerror}") from error
    opening = content.removeprefix(codecs.BOM_UTF8).lstrip()[:1]
    if opening in (b"{", b""):
        lines = [line for line in content.split(b"\n") if line.strip()]
        yield from islice(read_json_lines(path), len(lines) - bool(lines and not content.endswith((b"}", b"\n"))))
        return
    rows = read_table(path, required=["file"]).rows
    is_torn = rows and not content.endswith(b"\n") and not rows[-1].cells.get("gate")
    yield from ((line, {**cells, **_typed(cells)}) for line, cells in rows[: -1 if is_torn else None])


def _typed(cells: Mapping[str, str]) -> dict[str, Any]:
    """A CSV's cells as JSON has them."""
    plain = {name: text[1:] if as_cell(text[1:]) == text else text for name, text in cells.items() if text}
    optional = ("page", "answer", "confidence", "cause", "value", "box", "sha256")
    typed: dict[str, Any] = {name: None for name in optional if name in cells} | plain
    if (confidence := typed.get("confidence")) and "answer" in cells:
        typed |= {"confidence": confidence.replace(",", "."), "answer": typed.get("answer") or ""}
    return typed | ({"box": box.strip("[]").split(",")} if (box := typed.get("box")) else {})
