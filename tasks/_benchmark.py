"""A benchmark's rows, from the Hub's copy or from its authors' own files: questions in JSON, beside the images."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar

from datasets import Dataset
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from harness.core.errors import HarnessError, one_line
from harness.core.files import read_text
from harness.core.schema import Settings
from harness.core.tables import read_json_lines
from harness.data import Where
from harness.data.sources import load_origin, metadata_files
from harness.data.task import Origin

_DEPTHS = ("", "*/", "*/*/")
"""Archives unpack into a folder or two of their own."""


class Hub(Settings):
    """The `dataset_kwargs` of a benchmark that also reads its authors' own files."""

    repository: str
    config: str | None = None
    split: str
    revision: str | None = None

    def rows(self, where: Where, own_files: str) -> Dataset:
        """`own_files` describes the other layout, for the error about a folder that is in neither."""
        origin = Origin.parse({"test_split": self.split, **self._keys(where.data_dir, own_files)}, "dataset_kwargs")
        return load_origin(origin, Path(__file__).parent, where)[0]

    def _keys(self, folder: Path | None, own_files: str) -> dict[str, object]:
        if folder is None:
            pinned = {"revision": self.revision} if self.revision else {}
            return {"dataset_path": self.repository, "dataset_name": self.config, "dataset_kwargs": pinned}
        # This split's files alone: the repository's other parts are gigabytes.
        for inside in (f"{self.config or 'data'}/", "data/", ""):
            if any(folder.glob(shards := f"{inside}{self.split}-*.parquet")):
                return {"dataset_path": "parquet", "dataset_kwargs": {"data_files": {self.split: shards}}}
        if metadata_files(folder):
            return {}
        raise HarnessError(
            f"--data_dir {folder} must hold {own_files}, "
            f"or the {self.split}-*.parquet files of the Hub's {self.repository}"
        )


class Record(BaseModel):
    """The columns that a task needs of one question. Others are ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


AnyRecord = TypeVar("AnyRecord", bound=Record)


def find_file(folder: Path | None, *patterns: str) -> Path | None:
    """The match that is nearest to the top of `folder`."""
    if folder is None:
        return None
    matches = (path for depth in _DEPTHS for pattern in patterns for path in sorted(folder.glob(depth + pattern)))
    return next((path for path in matches if path.is_file() and not path.name.startswith(".")), None)


def folder_holding(root: Path, names: Collection[str]) -> Path | None:
    """The folder, at or under `root`, with the most of these files."""
    folders = [root, *(path for depth in _DEPTHS[1:] for path in sorted(root.glob(depth)))]
    wanted = set(names)
    counts = {folder: sum(path.name in wanted for path in folder.glob("*")) for folder in folders}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def with_images(records: Sequence[Record], names: Sequence[str], root: Path, source: str) -> Dataset:
    """The records, with each image's path as `image`. `source` says where a user gets the images from."""
    files = [Path(name).name for name in names]
    if (folder := folder_holding(root, files)) is None:
        raise HarnessError(f"{root} holds none of the images, such as {files[0]}; unpack {source} there")
    pairs = zip(records, files, strict=True)
    return Dataset.from_list([record.model_dump() | {"image": str(folder / name)} for record, name in pairs])


def read_records(path: Path, record: type[AnyRecord]) -> list[AnyRecord]:
    """The questions: a list, which may lie under `data` in an object or in a list of one object."""
    rows = _read_json(path)
    wrapper = rows[0] if isinstance(rows, list) and len(rows) == 1 else rows
    if isinstance(wrapper, dict):
        rows = wrapper.get("data", rows)
    if not isinstance(rows, list) or not rows:
        raise HarnessError(f"{path} holds no list of questions")
    try:
        return TypeAdapter(list[record]).validate_python(rows)  # type: ignore[valid-type]
    except ValidationError as error:
        raise HarnessError(f"{path}, {_first_problem(error)}") from error


def _read_json(path: Path) -> Any:
    """A `.jsonl` file gives the list of its lines."""
    if path.suffix == ".jsonl":
        return [row for _, row in read_json_lines(path)]
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise HarnessError(f"{path} is not valid JSON ({one_line(error)}); get the file again") from error


def _first_problem(error: ValidationError) -> str:
    problem = error.errors(include_input=False)[0]
    index, *inside = problem["loc"]
    row = f"row {int(index) + 1}"
    if not inside:
        return f"{row}: each question must be one JSON object"
    if problem["type"] == "missing":
        return f"{row}: the column {inside[0]!r} is missing"
    return f"{row}, column {inside[0]!r}: {problem['msg']}"
