"""Decisions as JSON Lines or CSV, on a stream or in a file that a later `apply` goes on with."""

import csv
import io
import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from filelock import FileLock, Timeout

from harness.core.errors import HarnessError
from harness.core.files import atomic_writer, check_writable
from harness.core.progress import log
from harness.gate.decisions import COLUMNS, Decision, as_cell, replaced_beside

FORMULA = "a spreadsheet would run the answer as a formula, so an apostrophe was put before it"


def header(format: str) -> bytes:
    return ",".join(COLUMNS).encode() + b"\n" if format == "csv" else b""


def as_written(decision: Decision, format: str) -> Decision:
    """An answer that CSV cannot hold unchanged goes to review."""
    texts = decision.answer, decision.value
    if format == "csv" and decision.accepted and any(as_cell(text) != (text or "") for text in texts):
        return replace(decision, accepted=False, audit=False, cause=FORMULA)
    return decision


def encode(decision: Decision, format: str) -> bytes:
    """One row, in UTF-8 whatever the terminal."""
    if format != "csv":
        return json.dumps(asdict(decision)).encode() + b"\n"
    csv.writer(line := io.StringIO()).writerow(map(as_cell, asdict(decision).values()))
    return line.getvalue().removesuffix("\r\n").encode(errors="backslashreplace") + b"\n"


@contextmanager
def standard_output(format: str) -> Iterator[BinaryIO]:
    """What was printed cannot be resumed, so an interruption must not advise the same command."""
    sys.stdout.buffer.write(header(format))
    try:
        yield sys.stdout.buffer
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("the rows so far were printed, and only a run with --output_path FILE can be resumed")
        raise


class _StoredRow(NamedTuple):
    file: str
    """Absolute, so that it does not matter how a folder is named."""
    asked: tuple[str, ...]
    """Any page of its own, the field and question."""
    sha256: str
    answered: bool
    gate: str
    content: bytes

    @property
    def key(self) -> tuple[str, ...]:
        return (self.file, self.sha256, *self.asked)

    @classmethod
    def of(cls, row: Mapping[str, Any], content: bytes) -> "_StoredRow":
        asked = str(row["document"]).removeprefix(row["file"]), str(row["field"]), str(row["question"])
        answered = row["answer"] not in (None, "") or row["confidence"] not in (None, "")
        return cls(os.path.abspath(row["file"]), asked, row["sha256"] or "", answered, row["gate"], content)  # noqa: PTH100


class DecisionFile:
    """Rows are appended as they are made. One that has no answer, or whose file has changed, is asked again."""

    def __init__(self, path: Path, format: str, gate: str) -> None:
        self.path, self.format, self.gate = path, format, gate
        self.skipped = 0
        self._answered: set[tuple[str, ...]] = set()

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        check_writable(self.path.parent)
        try:
            with FileLock(self.path.with_name(f".{self.path.name}.lock"), blocking=False):
                self.path.touch()
                self._tidy()
                with self.path.open("ab") as file:
                    yield file
                self._tidy()
        except Timeout as error:
            raise HarnessError(
                f"another `apply` is writing to {self.path}; wait for it, or name another file"
            ) from error
        except OSError as error:
            raise HarnessError(f"cannot write {self.path}: {error.strerror}; mend that, and run it again") from error

    def has(self, decision: Decision) -> bool:
        [row] = self._parse(io.BytesIO(encode(decision, self.format)))
        self.skipped += (found := row.key in self._answered)
        return found

    def _tidy(self) -> None:
        """Drops a torn last row, and all but the latest row for each question. Outdated answers are set aside."""
        latest = {}
        hashes: dict[str, tuple[str, str]] = {}  # a file's last known one, and that of its last row
        for number, row in enumerate(self._rows()):
            latest[row.key] = number
            hashes[row.file] = (row.sha256 or hashes.get(row.file, ("",))[0], row.sha256)
        self._answered, outdated = set(), []
        with atomic_writer(self.path) as file:
            file.write(header(self.format))
            for number, row in enumerate(self._rows()):
                if latest[row.key] == number and row.sha256 in hashes[row.file]:
                    file.write(row.content)
                    self._answered.update([row.key] if row.answered else [])
                elif row.answered and row.sha256 not in hashes[row.file]:
                    outdated.append(row.content)
            if outdated:
                self._set_aside(outdated)

    def _set_aside(self, rows: list[bytes]) -> None:
        path = replaced_beside(self.path)
        with path.open("ab") as file:
            file.writelines(rows if file.tell() else [header(self.format), *rows])
        log.warning("%d rows were about files that have changed since, and were moved to %s", len(rows), path)

    def _rows(self) -> Iterator[_StoredRow]:
        foreign = HarnessError(f"{self.path} holds something else than decisions as {self.format}; name a new file")
        opening = header(self.format) or b'{"file": '
        with self.path.open("rb") as file:
            if not opening.startswith(file.read(len(opening))):
                raise foreign
            file.seek(len(header(self.format)))
            try:
                for row in self._parse(file):
                    if row.gate != self.gate:
                        raise HarnessError(
                            f"{self.path} holds the decisions of another gate, or of this one before it became void "
                            "or with another --separate_pages; name a new file"
                        )
                    yield row
            except (ValueError, KeyError, TypeError, csv.Error) as error:
                raise foreign from error

    def _parse(self, file: BinaryIO) -> Iterator[_StoredRow]:
        """Whole rows only. One ends at a line break, which in CSV must be outside quotes."""
        content, quotes = b"", 0
        for line in file:
            content, quotes = content + line, quotes + line.count(b'"')
            if self.format == "csv" and quotes % 2:
                if line.rstrip().endswith(f",{self.gate}".encode()):  # or all later rows would pass for one torn row
                    raise ValueError("a row ends inside quotes")
            elif line.endswith(b"\n"):
                if self.format == "csv":
                    row = dict(zip(COLUMNS, next(csv.reader([content.decode()])), strict=True))
                else:
                    row = json.loads(content)
                yield _StoredRow.of(row, content)
                content = b""
