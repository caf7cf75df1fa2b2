"""The task that a table stands for. Its questions are one per row, or one per field of each row."""

import posixpath
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from harness.core.errors import HarnessError, blaming, unknown_name
from harness.core.hashing import digest
from harness.core.progress import log
from harness.core.tables import column_name
from harness.data.selection import Selection
from harness.data.sheets import IMAGE, DateCell, Sheet, SheetRow, Unclear, read_sheet
from harness.data.task import Definition, Task

if TYPE_CHECKING:
    from datasets import Dataset

INSTRUCTION = "\nAnswer with only the text as it is printed."
DECODING: dict[str, Any] = {"max_new_tokens": 96}
_KEYS = {
    "doc_to_id": "id",
    "doc_to_visual": "image",
    "doc_to_text": "question",
    "doc_to_target": "answers",
    "post_prompt": INSTRUCTION,
    "generation_kwargs": DECODING,
    "scorer": "field",
    "metadata": {"version": 1},
}
_NOT_A_FIELD = re.compile(
    r"""
      image (_(id|name|path|file|url|size|width|height))? | file_?name
    | id | group | split | notes? | comments? | remarks?
    | index | level_0 | unnamed:_\d+ | \.\.\.\d+ | \W+  # row numbers, as pandas, R and people head them
    | _.*
    """,
    re.VERBOSE,
)


class TableQuestion(NamedTuple):
    id: str
    image: str
    question: str
    answers: list[str]
    """Empty where it is unlabelled."""
    field: str
    group: str
    place: str
    date_order: str
    split: str


class TableQuestions(NamedTuple):
    rows: list[TableQuestion]
    group_by: str | None
    """The table's column that filled `group`."""
    by_field: bool


def table_task(path: Path) -> Task:
    """Named for the file's stem. A link to a table keeps its own folder, where the images are."""
    if not path.is_file():
        raise HarnessError(f"there is no file {path}")
    name = re.sub(r"[^\w.-]+", "_", path.stem).strip("_.-") or "table"
    return Task(path.parent.resolve() / path.name, Definition.parse({"task": name, **_KEYS}, str(path)), is_table=True)


def load_table(task: Task, selection: Selection) -> tuple[Task, "Dataset", str | None, bool]:
    """The task with the keys that depend on its header, its rows, the column that groups them, and `by_field`."""
    import pyarrow as pa
    from datasets import Dataset

    questions, group_by, by_field = read_questions(
        task.path, selection.group_by, needs_answers=not selection.predict_only
    )
    columns = {name: [question[place] for question in questions] for place, name in enumerate(TableQuestion._fields)}
    tags = ("field",) if any(columns["field"]) else ()
    definition = task.definition.model_copy(update={"tags": tags, "report_by": tags, "group_by": "group"})
    return replace(task, definition=definition), Dataset(pa.table(columns), fingerprint="table"), group_by, by_field


def read_questions(path: Path, group_by: str | None = None, *, needs_answers: bool = True) -> TableQuestions:
    sheet = read_sheet(path)
    if not sheet.rows:
        raise HarnessError(f"{path} has no rows; add one per question or image")
    with blaming(str(path)):
        layout = _Layout.of(sheet, group_by, path.parent)
    log.info("%s: %s", path.name, layout.describe())
    return TableQuestions(_without_repeats(layout, path, needs_answers), layout.group, by_field=not layout.question)


def is_field(column: str) -> bool:
    """Whether a table with one column per field would ask for it."""
    return not _NOT_A_FIELD.fullmatch(column) and column.removesuffix("s") not in ("question", "answer")


def question_about(field: str) -> str:
    """A heading that is a question already is asked as it stands."""
    words = " ".join(field.replace("_", " ").replace("#", " number").split()).rstrip(":* ")
    if words.endswith(("?", "？")):
        return words[0].upper() + words[1:]
    words = re.sub(r"\b(no|nr|num)\.?$", "number", words.removeprefix("the "))
    return f"What is the {words} in this image?"


@dataclass(frozen=True)
class _Layout:
    sheet: Sheet
    folder: Path
    question: str | None
    """The column of questions, unless each answer column is a field."""
    answers: list[str]
    group: str | None

    @classmethod
    def of(cls, sheet: Sheet, group_by: str | None, folder: Path) -> "_Layout":
        columns = sheet.columns
        if IMAGE not in columns:
            raise HarnessError(f"there is no column {IMAGE!r}, only {', '.join(columns)[:120]!r}")
        group = column_name(group_by) if group_by else "group" if "group" in columns else None
        if group is not None and group not in columns:
            raise HarnessError(f"--group_by: {unknown_name('column', group, columns)}")
        question, answer = (_singular_or_plural(name, columns) for name in ("question", "answer"))
        if question and answer:
            return cls(sheet, folder, question, [answer], group)
        if question or answer:
            missing = "answer" if question else "question"
            raise HarnessError(
                f"there is a column {question or answer!r} but no column {missing!r}; "
                "a table has both, or else one column per field"
            )
        if not (fields := [*filter(is_field, columns)]):
            raise HarnessError("there is nothing to ask; add the columns question and answer, or a column per field")
        return cls(sheet, folder, None, fields, group)

    def describe(self) -> str:
        used = {IMAGE, self.question, *self.answers, self.group, "field", "split", "id" if self._has_ids else None}
        unused = ", ".join(repr(name) for name in self.sheet.columns if name not in used)
        asked = "one question per row" if self.question else f"asking for {', '.join(map(repr, self.answers))}"
        asked += "; 'split' counts only with --own_splits" * ("split" in {*self.sheet.columns} - {*self.answers})
        return asked + (f"; not using {unused}" if unused else "")

    def questions(self, row: SheetRow) -> Iterator[TableQuestion]:
        image, group = image_path(row, self.folder), row.text(self.group) if self.group else ""
        given = row.text("id") if self._has_ids else ""
        for column in self.answers:
            answers = row.texts(column)
            if self.question:
                text, field = unicodedata.normalize("NFC", row.text(self.question)), row.text("field")
                name = given or f"{image}-{digest(text)[:12]}"
            else:
                text, field = self._asked[column], column
                name = f"{given or image}-{column}"
            if answers and not (image and text):
                raise HarnessError(f"the row has an answer but no {'question' if image else IMAGE}; fill or remove it")
            order = cell.order if isinstance(cell := row.cells.get(column), DateCell) else ""
            place, split = f"{row.place}, column {column!r}", str(row.cells.get("split", ""))
            yield TableQuestion(name, image, text, answers, field, group, place, order, split)

    @cached_property
    def _asked(self) -> dict[str, str]:
        return {column: question_about(column) for column in self.answers}

    @cached_property
    def _has_ids(self) -> bool:
        """Whether `id` tells all the rows apart. It may as well be an image's, and so repeat."""
        cells = (row.cells.get("id") for row in self.sheet.rows)
        return len({cell for cell in cells if cell and not isinstance(cell, list | Unclear)}) == len(self.sheet.rows)


def image_path(row: SheetRow, folder: Path) -> str:
    """One spelling for each path, so that ids do not depend on how it was typed."""
    typed = row.text(IMAGE).strip('"')  # Windows copies a path with quotes
    if re.match(r"\w\w+://", typed):
        raise HarnessError("the image is a URL; download it, and give its path relative to the table")
    path = posixpath.normpath(typed.replace("\\", "/")) if typed else ""
    return path.removeprefix(f"{folder.as_posix()}/")


def _singular_or_plural(name: str, columns: list[str]) -> str | None:
    return next((column for column in (name, f"{name}s") if column in columns), None)


def _without_repeats(layout: _Layout, path: Path, needs_answers: bool) -> list[TableQuestion]:
    unlabelled: list[TableQuestion] = []
    labelled: dict[str, tuple[TableQuestion, SheetRow]] = {}
    repeats = 0
    for row in layout.sheet.rows:
        with blaming(f"{path}, {row.place}"):
            for question in layout.questions(row):
                if not question.answers:
                    unlabelled.append(question)
                    continue
                first, origin = labelled.setdefault(question.id, (question, row))
                if first != question._replace(place=first.place, date_order=first.date_order, split=first.split):
                    raise HarnessError(f"{origin.place} has this image and question too, with other values; keep one")
                repeats += origin is not row
    if repeats:
        log.warning("%s: %d questions repeat an earlier row, and count once", path.name, repeats)
    if not labelled and needs_answers:
        raise HarnessError(f"{path}: every cell under {', '.join(layout.answers)} is empty; fill in some answers")
    return [question for question, _ in labelled.values()] + unlabelled
