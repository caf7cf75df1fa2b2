"""The task that a table stands for."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.core.errors import HarnessError
from harness.data.tables.layout import Question, read_questions
from harness.data.task import Definition, Task

if TYPE_CHECKING:
    from datasets import Dataset

_KEYS = {
    "doc_to_id": "id",
    "doc_to_visual": "image",
    "doc_to_text": "question",
    "doc_to_target": "answers",
    "post_prompt": "\nAnswer with only the text as it is printed.",
    "generation_kwargs": {"max_new_tokens": 96},
    "scorer": "field",
    "metadata": {"version": 1},
}


def table_task(path: Path) -> Task:
    """Named for the file's stem. A link to a table keeps its own folder, where the images are."""
    if not path.is_file():
        raise HarnessError(f"there is no file {path}")
    name = re.sub(r"[^\w.-]+", "_", path.stem).strip("_.-") or "table"
    return Task(path.parent.resolve() / path.name, Definition.parse({"task": name, **_KEYS}, str(path)), is_table=True)


def load_table(task: Task, group_by: str | None) -> tuple[Task, "Dataset", str | None, bool]:
    """The task with the keys that depend on its header, its rows, the column that groups them, and `by_field`."""
    import pyarrow as pa
    from datasets import Dataset

    questions, group_by, by_field = read_questions(task.path, group_by)
    columns = {name: [question[place] for question in questions] for place, name in enumerate(Question._fields)}
    tags = ("field",) if any(columns["field"]) else ()
    definition = task.definition.model_copy(update={"tags": tags, "report_by": tags, "group_by": "group"})
    return replace(task, definition=definition), Dataset(pa.table(columns), fingerprint="table"), group_by, by_field
