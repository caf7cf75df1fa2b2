"""What a person said that each field is. Every verdict is appended to a journal, and none is ever removed."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from harness.core.errors import HarnessError
from harness.core.files import check_writable
from harness.core.schema import Settings

JOURNAL_FORMAT = 1


class FieldVerdict(Settings):
    key: str
    """Its decision's."""
    text: str
    """Empty if the field is not on the document."""
    file: str
    """Relative to the journal."""
    sha256: str
    page: int | None
    """If that is a document of its own."""
    field: str
    question: str
    time: str


class Journal:
    """JSON Lines: a header, the verdicts, and the hash of each table that was written from them."""

    def __init__(self, decisions: Path) -> None:
        self.path = decisions.parent / f"{decisions.stem}.review.jsonl"
        self.verdicts: dict[str, FieldVerdict] = {}
        """The latest for each key."""
        self.tables: set[str] = set()
        self.token = ""
        """A secret that is part of the page's address, which so stays the same when the server starts again."""
        self._whole = 0

    def read(self) -> Self:
        try:
            lines = self.path.read_bytes().splitlines(keepends=True) if self.path.exists() else []
        except OSError as error:
            raise HarnessError(f"cannot read {self.path}: {error.strerror}") from error
        self._whole = 0
        for number, line in enumerate(lines, 1):
            try:
                self._note(json.loads(line) if line.strip() else {})
            except (ValueError, KeyError, TypeError) as error:
                if number == len(lines) and not line.endswith(b"\n"):  # the page still holds it
                    break
                raise HarnessError(f"{self.path}, line {number} is damaged; correct or remove it") from error
            self._whole += len(line)
        return self

    @contextmanager
    def open(self) -> Iterator[Self]:
        """For adding to it, which one process may do at a time."""
        check_writable(self.path.parent)
        lock = FileLock(self.path.with_name(f".{self.path.name}.lock"), blocking=False)
        try:
            lock.acquire()
        except Timeout as error:
            raise HarnessError(f"another review is writing to {self.path}; use its page, or stop it") from error
        try:
            if not self.read().token:
                self.add({"format": JOURNAL_FORMAT, "token": secrets.token_urlsafe(12)})
            yield self
        finally:
            lock.release()

    def add(self, entry: dict[str, Any]) -> None:
        """It is on disk when this returns. Whatever an earlier failure left of a line is written over."""
        try:
            with self.path.open("a+b") as file:
                file.truncate(self._whole)
                file.seek(max(self._whole - 1, 0))
                line = (b"" if file.read() in (b"", b"\n") else b"\n") + json.dumps(entry).encode() + b"\n"
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise HarnessError(f"cannot write {self.path}: {error.strerror}") from error
        self._whole += len(line)
        self._note(entry)

    def _note(self, entry: dict[str, Any]) -> None:
        if "format" in entry:
            if entry["format"] > JOURNAL_FORMAT:
                raise HarnessError(f"{self.path} has format {entry['format']}; upgrade harness to open it")
            self.token = entry["token"]
        elif "table" in entry:
            self.tables.add(entry["table"])
        elif entry:
            self.verdicts[entry["key"]] = FieldVerdict.model_validate(entry)
