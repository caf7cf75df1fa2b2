"""Reads a `datasets` image or video folder: files beside a metadata file with a `file_name` column.

The library's own reader caches rows, guesses splits from image names, and retypes values such as
`007` and `2024-01-31`. Here every load reads the metadata afresh and keeps its text as typed.
"""

import posixpath
from collections import defaultdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet
from datasets import Dataset

from harness.core.errors import HarnessError, one_line
from harness.core.tables import read_json_lines, read_table
from harness.data.images import is_video_name

Row = dict[str, Any]

_METADATA_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_SPLIT_FOLDERS = ("train", "validation", "test")


def metadata_files(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("metadata.*") if path.name in _METADATA_NAMES)
    return sorted(path for path in found if not any(part[0] == "." for part in path.relative_to(folder).parts))


def read_image_folder(folder: Path, files: list[Path]) -> dict[str, Dataset]:
    """The folder's splits. The `image` column, and for videos `video` too, holds paths relative to `folder`."""
    rows: list[Row] = []
    members = defaultdict(list)
    for path in files:
        inside = path.relative_to(folder)
        split = inside.parts[0] if inside.parts[0] in _SPLIT_FOLDERS else "train"
        for number, row in enumerate(_read_rows(path), start=1):
            name = _image_name(row.pop("file_name", None), f"{path}, row {number}")
            members[split].append(len(rows))
            file = (inside.parent / name).as_posix()
            rows.append({**({"video": file} if is_video_name(file) else {}), **row, "image": file})
    if not rows:
        raise HarnessError(f"{files[0]} holds no rows")
    keys = dict.fromkeys(key for row in rows for key in row)
    dataset = Dataset(pa.table({key: _column(rows, key) for key in keys}))
    return {split: dataset.select(indices) for split, indices in members.items()}


def _image_name(value: object, place: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise HarnessError(f"{place}: there is no file_name; each row names its image in that column")
    name = posixpath.normpath(value.strip().replace("\\", "/"))
    if name.startswith(("/", "../")):
        raise HarnessError(f"{place}: file_name must be a path inside the metadata's folder, not {value!r}")
    return name


def _column(rows: list[Row], key: str) -> pa.Array:
    try:
        return pa.array([row.get(key) for row in rows])
    except (pa.ArrowException, OverflowError) as error:
        raise HarnessError(
            f"the metadata's column {key!r} mixes types ({one_line(error)}); give it one type in every row"
        ) from error


def _read_rows(path: Path) -> list[Row]:
    if path.suffix == ".parquet":
        return list(pyarrow.parquet.read_table(path).to_pylist())
    if path.suffix == ".jsonl":
        return [row for _, row in read_json_lines(path)]
    table = read_table(path, ["file_name"])
    typed = dict(zip(table.header, table.headings, strict=True)) | {"file_name": "file_name"}
    return [{typed[name]: cell for name, cell in row.cells.items()} for row in table.rows]
