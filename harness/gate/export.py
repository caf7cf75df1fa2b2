"""One row for each document, with one status: the accepted values, and any that a person has checked since."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from datetime import date
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple
from zipfile import BadZipFile

from harness.core.errors import HarnessError
from harness.core.files import check_writable, write_atomic
from harness.core.progress import log
from harness.gate.corrections import encode_table
from harness.gate.decisions import Decision, as_cell, read_decisions, replaced_beside
from harness.gate.values import TEXT, kind_of, parse_value
from harness.gate.verdicts import FieldVerdict, Journal

Status = Literal["accepted", "reviewed", "review", "failed"]
FIRST, LAST = ("document", "status", "to_review"), ("time", "sha256", "gate")
SHEET_DIGITS, SHEET_CHARACTERS, FIRST_SHEET_YEAR = 15, 32_767, 1900


class DocumentTable(NamedTuple):
    columns: list[str]
    rows: list[dict[str, str | None]]
    kinds: dict[str, str]
    """Of the columns that hold values."""


def status_of(decisions: Sequence[Decision]) -> Status:
    """Of one document, before any review."""
    if all(each.answer is None for each in decisions):
        return "failed"
    return "accepted" if all(each.accepted for each in decisions) else "review"


def check_export(path: Path) -> None:
    """An earlier export may be replaced, and nothing else."""
    if path.suffix.lower() not in _WRITERS:
        raise HarnessError(f"the table of documents must end in {', '.join(_WRITERS)}, unlike {path.name}")
    check_writable(path.parent)
    if path.exists() and not _is_export(path):
        raise HarnessError(f"{path} holds something else than a table of documents; name a new file")


def export_files(files: Sequence[Path], path: Path) -> None:
    """From files of decisions, with the verdicts of their reviews."""
    for older in filter(Path.exists, {*map(replaced_beside, files)} - {*files}):
        log.warning("%s has the documents whose files were replaced; to have those too, export it as well", older)
    verdicts = {key: verdict for file in files for key, verdict in Journal(file).read().verdicts.items()}
    export_documents((decision for file in files for decision, _ in read_decisions(file)), verdicts, path)


def export_documents(decisions: Iterable[Decision], verdicts: Mapping[str, FieldVerdict], path: Path) -> None:
    check_export(path)
    by_document: dict[tuple[str, str | None], dict[str, Decision]] = defaultdict(dict)
    for decision in decisions:
        by_document[decision.document, decision.sha256][decision.key] = decision
    kinds: dict[str, str] = {}
    rows = [_row([*own.values()], verdicts, kinds) for own in by_document.values()]
    columns = [*FIRST, *(name for column in kinds for name in (column, f"{column}_printed")), *LAST]
    write_atomic(path, _WRITERS[path.suffix.lower()](DocumentTable(columns, rows, kinds)))
    counts = ", ".join(f"{number:,} {status}" for status, number in Counter(row["status"] for row in rows).items())
    log.info("%s has %d documents%s", path, len(rows), counts and f": {counts}")


def _row(
    decisions: Sequence[Decision], verdicts: Mapping[str, FieldVerdict], kinds: dict[str, str]
) -> dict[str, str | None]:
    """A value is given only once it is accepted or checked. `kinds` gains the columns that it uses."""
    first, waiting = decisions[0], []
    row: dict[str, str | None] = {"document": first.document, **dict.fromkeys((*FIRST[1:], *LAST))}
    for each in decisions:
        names = (each.field + (f"_{number}" if number > 1 else "") for number in count(1))
        column = next(name for name in names if not {name, f"{name}_printed"} & row.keys())
        kind = kind_of(each.type)
        kinds[column] = kind if kinds.get(column, kind) == kind else TEXT
        if verdict := verdicts.get(each.key):
            printed, value = verdict.text or None, parse_value(verdict.text, each.type)
        else:
            printed, value = each.answer, _unaltered(each) if each.accepted else None
        if value is None and (printed or not verdict):
            waiting.append(each.field)
        row |= {column: value, f"{column}_printed": printed}
    status = status_of(decisions)
    if any(each.key in verdicts for each in decisions):
        status = "review" if waiting else "reviewed"
    about = {"time": max(each.time for each in decisions), "sha256": first.sha256, "gate": first.gate}
    return row | {"status": status, "to_review": ", ".join(waiting) or None} | about


def _unaltered(decision: Decision) -> str | None:
    """A spreadsheet rewrites dates and numbers in its own way, and which way cannot be told."""
    kind = kind_of(decision.type)
    if not re.fullmatch(
        {"date": r"\d{4}-\d\d-\d\d", "amount": r"-?\d+(\.\d+)?"}.get(kind, "(?s).*"), decision.value or ""
    ):
        raise HarnessError(
            f"{decision.document}: the {kind} {decision.value!r:.40} is not as `gate apply` wrote it; "
            "export from a file of decisions that no spreadsheet has saved"
        )
    return decision.value


def _csv(sheet: DocumentTable) -> bytes:
    rows = ([as_cell(row.get(name)) for name in sheet.columns] for row in sheet.rows)
    return encode_table([*map(as_cell, sheet.columns)], rows)


def _json_lines(sheet: DocumentTable) -> bytes:
    return b"".join(json.dumps({name: row.get(name) for name in sheet.columns}).encode() + b"\n" for row in sheet.rows)


def _workbook(sheet: DocumentTable) -> bytes:
    """Dates and amounts are cells of their types. All else is text, whatever it starts with."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    book = Workbook(write_only=True)
    page = book.create_sheet("documents")
    page.freeze_panes = "B2"
    for place, name in enumerate(sheet.columns, 1):
        page.column_dimensions[get_column_letter(place)].width = max(len(name) + 2, 12 if name in sheet.kinds else 22)

    def cell(text: str | None, kind: str | None = None) -> Any:
        if not text:
            return None
        if kind == "date" and (day := date.fromisoformat(text)).year >= FIRST_SHEET_YEAR:
            return day
        if kind == "amount" and len(text) <= SHEET_DIGITS:
            own = WriteOnlyCell(page, float(text))
            own.number_format = re.sub(r"\d", "0", re.sub(r"^-?\d+", "0", text))
            return own
        own = WriteOnlyCell(page, _escaped(text)[:SHEET_CHARACTERS])
        own.data_type = "s"
        return own

    page.append([*map(cell, sheet.columns)])
    for row in sheet.rows:
        page.append([cell(row.get(name), sheet.kinds.get(name)) for name in sheet.columns])
    book.save(content := BytesIO())
    return content.getvalue()


def _escaped(text: str) -> str:
    """As the format writes what XML cannot hold."""
    unfit = r"[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)"
    return re.sub(unfit, lambda own: f"_x{ord(own[0]):04X}_", text)


def _is_export(path: Path) -> bool:
    try:
        if path.suffix.lower() == ".xlsx":
            from openpyxl import load_workbook

            with closing(load_workbook(path, read_only=True)) as book:
                return book.sheetnames == ["documents"]
        with path.open("rb") as file:
            start = file.readline(2**20)
    except (OSError, BadZipFile, KeyError):
        return False
    return not start or all(name.encode() in start for name in (*FIRST, *LAST))


_WRITERS: dict[str, Callable[[DocumentTable], bytes]] = {".csv": _csv, ".jsonl": _json_lines, ".xlsx": _workbook}
