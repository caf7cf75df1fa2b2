"""`harness gate review`: which fields a person checks, and the table that their verdicts make."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from threading import Lock
from typing import Any, Self

from harness.core.errors import HarnessError, QuestionError
from harness.core.files import check_writable, write_atomic
from harness.core.media import Media, headers_of
from harness.core.progress import counted, log
from harness.gate import corrections
from harness.gate.decisions import Decision, read_decisions
from harness.gate.pages import Turn
from harness.gate.values import kind_of, parse_value
from harness.gate.verdicts import FieldVerdict, Journal

DRAWN = "It was accepted, and drawn at random for the audit."
UNSURE = "The gate is not sure enough of it."


@dataclass(frozen=True)
class Item:
    decision: Decision
    path: Path
    media: Media
    pages: int

    def unclear(self, text: str) -> str | None:
        """Why the field still waits after this verdict."""
        if not text or parse_value(text, self.decision.type):
            return None
        kind = kind_of(self.decision.type)
        form = {"date": " Write it as 2031-02-03.", "amount": " Write it with no thousands mark."}.get(kind, "")
        return f"“{text}” is not a clear {kind}, so its field still waits.{form}"

    def shown(self, verdict: FieldVerdict | None) -> dict[str, Any]:
        """As the page takes it."""
        own = self.decision
        why = DRAWN if own.audit else f"It is here because {own.cause}." if own.cause else UNSURE * own.certified
        why += f" It was read as {own.value}." if own.value and kind_of(own.type) == "date" else ""
        is_heading = own.field.replace("_", " ").casefold() in own.question.casefold()
        return {
            "key": own.key,
            "document": own.document,
            "label": own.field.replace("_", " ") if is_heading else own.question,
            "answer": " ".join((own.answer or "").split()),
            "why": why,
            "verdict": verdict.text if verdict else None,
            "unclear": verdict and self.unclear(verdict.text),
            "sha256": own.sha256,
            "page": own.page or 1,
            "pages": [own.own_page or 1, own.own_page or self.pages],
            "turned": own.turned,
            "box": own.box and Turn(own.turned).box(own.box),
        }


class FieldReview:
    """Its methods may be called from any thread."""

    next_step = "To learn from the corrections, add their table to the --tasks of `harness gate fit`."

    def __init__(self, decisions: Path, table: Path) -> None:
        self.decisions, self.table, self.journal = decisions, table, Journal(decisions)
        self.items: dict[str, Item] = {}
        self.by_hash: dict[str | None, Item] = {}
        self.more = False
        """Whether further items are being made."""
        self._lock = Lock()

    @contextmanager
    def open(self) -> Iterator[Self]:
        if self.table.suffix.lower() != ".csv":
            raise HarnessError(f"a review writes CSV, so {self.table.name} must end in .csv")
        check_writable(self.table.parent)
        self.load()
        with self.journal.open():
            if self.table.exists() and not self.journal.tables:
                raise HarnessError(f"{self.table} exists, and is not from this review; name another with --output_path")
            self.write_table(at_start=True)
            yield self

    def load(self) -> None:
        """The doubtful answers, and those that were drawn for the audit."""
        wanted = [each for each, _ in read_decisions(self.decisions) if each.audit or not each.accepted]
        if lost := [each for each in counted(wanted, "Finding the files", "field") if not self.add(each)]:
            log.warning(
                "%d fields are left out, as their files are unreadable, changed or gone; the first is %s. "
                "A relative path is looked for from here, and from the folder of the decisions",
                len(lost), lost[0].file,
            )  # fmt: skip

    def add(self, decision: Decision) -> bool:
        """Whether its file is there as the gate saw it."""
        for path in (Path(decision.file), self.decisions.parent / decision.file):
            with suppress(QuestionError):
                if os.path.isfile(path) and (media := Media.of(path.name, path)).sha256 == decision.sha256:  # noqa: PTH113
                    item = Item(decision, path, media, len(headers_of(media).frames))
                    with self._lock:
                        self.by_hash[decision.sha256] = self.items.setdefault(decision.key, item)
                    return True
        return False

    def shown(self, after: int = 0) -> dict[str, Any]:
        with self._lock:
            items = [item.shown(self.journal.verdicts.get(key)) for key, item in [*self.items.items()][after:]]
            return {"after": after, "items": items, "more": self.more}

    def page(self, sha256: str, number: int) -> Media:
        item = self.by_hash[sha256]
        return replace(item.media, page=number)

    def decide(self, key: str, text: str) -> str | None:
        """Stores a verdict, and gives any warning about it."""
        with self._lock:
            own = (item := self.items[key]).decision
            place = {"file": _relative(item.path, self.journal.path), "sha256": item.media.sha256, "page": own.own_page}
            time = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
            verdict = FieldVerdict(key=key, text=text, **place, field=own.field, question=own.question, time=time)
            self.journal.add(verdict.model_dump())
            try:
                self.write_table()
            except HarnessError as error:
                return f"The field is saved, but not the table: {error}"
        return item.unclear(text)

    def rows(self) -> tuple[Sequence[str], list[Sequence[str]]]:
        """From the journal alone, so that a correction outlasts its row among the decisions."""
        return corrections.COLUMNS, [
            [
                self.image_cell(self.journal.path.parent / each.file),
                *(corrections.as_text(each.field), corrections.as_text(each.question), corrections.as_label(each.text)),
                *("review", each.sha256, str(each.page or "")),
            ]
            for each in self.journal.verdicts.values()
        ]

    def image_cell(self, path: Path) -> str:
        """No spreadsheet takes it for a formula."""
        name = _relative(path, self.table)
        return name if name[0].isalnum() or name[0] == "." else f"./{name}"

    def write_table(self, *, at_start: bool = False) -> None:
        """A table is first set aside if someone has edited it, or if other settings would now change it."""
        header, rows = self.rows()
        if not rows and not self.table.exists():
            return
        wanted = _hash(content := corrections.encode_table(header, rows))
        try:
            found = _hash(self.table.read_bytes()) if self.table.exists() else wanted
            if found != wanted and found not in self.journal.tables:
                self._set_aside(f"edited-{found[:6]}", "was edited outside the review")
            elif found != wanted and at_start:
                self._set_aside(f"earlier-{found[:6]}", "had other fields or files than it has now")
        except OSError as error:
            raise HarnessError(f"cannot replace {self.table}: {error.strerror}") from error
        if wanted not in self.journal.tables:
            self.journal.add({"table": wanted})
        write_atomic(self.table, content)

    def _set_aside(self, mark: str, cause: str) -> None:
        kept = self.table.replace(self.table.with_stem(f"{self.table.stem}.{mark}"))
        log.warning("%s %s, so that version is kept as %s", self.table, cause, kept)

    def summary(self) -> str:
        checked = sum(key in self.journal.verdicts for key in self.items)
        where = f", and are in {self.table}" if self.table.exists() else ""
        return f"{checked:,} of {len(self.items):,} fields are checked{where}"


def _relative(path: Path, beside: Path) -> str:
    return Path(os.path.relpath(path.parent.resolve() / path.name, beside.parent.resolve())).as_posix()


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
