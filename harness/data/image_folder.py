"""Reads a `datasets` image or video folder: files beside a metadata file with a `file_name` column.

The library's own reader caches rows, guesses splits from image names, and retypes values such as
`007` and `2024-01-31`. Here every load reads the metadata afresh and keeps its text as typed.
"""

import csv
import io
import json
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet
from datasets import Dataset

from harness.core.errors import HarnessError, one_line
from harness.core.files import read_text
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


def _read_rows(path: Path) -> Iterator[Row]:
    if path.suffix == ".parquet":
        yield from pyarrow.parquet.read_table(path).to_pylist()
    else:
        yield from _csv_rows(path) if path.suffix == ".csv" else _json_rows(path)


def _json_rows(path: Path) -> Iterator[Row]:
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise HarnessError(f"{path}, line {number}: not valid JSON ({one_line(error)})") from error
        if not isinstance(row, dict):
            raise HarnessError(f"{path}, line {number}: each line must be one JSON object")
        yield row


def _csv_rows(path: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(read_text(path)), strict=True)
    rows = (cells for cells in reader if any(map(str.strip, cells)))
    header = [name.strip() for name in next(rows, [])]
    if header.count("file_name") != 1 or len(set(filter(None, header))) < len(list(filter(None, header))):
        raise HarnessError(f"{path}: the first line must name each column once, with commas, one as file_name")
    for cells in rows:
        if any(cells[len(header) :]):
            raise HarnessError(f"{path}, line {reader.line_num}: more cells than columns; quote any commas")
        yield dict(zip(header, cells, strict=False))
