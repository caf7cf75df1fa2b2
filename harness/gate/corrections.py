"""The tables that a review writes: corrections, which only train, and labels for whole documents."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from harness.core.errors import HarnessError, QuestionError, blaming
from harness.core.golds import Gold, as_meant
from harness.core.media import Media
from harness.core.progress import log
from harness.data.sheets import IMAGE, READERS, read_sheet
from harness.data.tables import image_path

SOURCE, SHA256, PAGE = "_source", "_sha256", "_page"
"""A table with the first of these columns holds corrections."""
COLUMNS = (IMAGE, "field", "question", "answer", SOURCE, SHA256, PAGE)
_ALTERED = re.compile(r"0\d+|\d{5}(?:[.,]\d+)?|\d{12,}|\d[\d.,]*[eE][-+]?\d+|[\W_].*", re.DOTALL)
"""What a spreadsheet would shorten or run, or what could pass for its serial number of a date."""


class Correction(NamedTuple):
    media: Media
    field: str
    question: str
    answers: tuple[str, ...]
    """Empty if the field is not on the document."""
    group: str


def holds_corrections(name: str) -> bool:
    path = Path(name).expanduser()
    return path.suffix.lower() in READERS and path.is_file() and SOURCE in read_sheet(path).columns


def read_corrections(path: Path, group_by: str | None) -> list[Correction]:
    """Those whose files are still there, and unchanged."""
    sheet, found, lost = read_sheet(path), [], []
    if missing := [name for name in (*COLUMNS[:4], group_by) if name and name not in sheet.columns]:
        raise HarnessError(f"{path} has the column {SOURCE!r}, so it holds corrections, but no column {missing[0]!r}")
    for row in sheet.rows:
        with blaming(f"{path}, {row.place}"):
            [gold] = as_meant([Gold("its answer", row.text("field"), row.texts("answer"))])
            if (page := row.text(PAGE).removesuffix(".0")) and not page.isdecimal():
                raise HarnessError(f"{PAGE} is a page's number, not {page!r:.40}")
            try:
                media = Media.of(image := image_path(row, path.parent), path.parent / image)
                if row.text(SHA256) not in ("", media.sha256):
                    raise QuestionError(f"{image}: the file has changed since it was reviewed")
            except QuestionError as error:
                lost.append(str(error))
                continue
            media, group = replace(media, page=int(page) if page else None), row.text(group_by or "")
            found.append(Correction(media, gold.field, row.text("question"), tuple(gold.answers), group))
    if lost:
        log.warning("%d corrections in %s are not used, as with %s", len(lost), path.name, lost[0])
    return found


def as_label(text: str) -> str:
    """A cell that `fit` reads back as just this text, and that no spreadsheet runs or rounds."""
    try:
        kept = not text or (not _ALTERED.fullmatch(text) and as_meant([Gold("", "", [text])])[0].answers == [text])
    except HarnessError:
        kept = False
    return text if kept else '="{}"'.format(text.replace('"', '""'))


def as_text(text: str) -> str:
    """A field or a question, which a table holds as it is. A leading space keeps a spreadsheet from running it."""
    return f" {text}" if text.startswith(("=", "+", "-", "@")) else text


def encode_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """With a byte-order mark, by which Excel knows UTF-8."""
    csv.writer(text := io.StringIO()).writerows([header, *rows])
    return text.getvalue().encode("utf-8-sig", errors="backslashreplace")
