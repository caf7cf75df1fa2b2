"""A dataset's rows as plain dictionaries ("docs"), with no image or video decoded or copied."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
from datasets import Dataset, Video

from harness.core.errors import unknown_name
from harness.data.images import Embedded, VideoPath

_BATCH_ROWS = 256


def require_columns(dataset: Dataset, names: Iterable[str]) -> None:
    for name in names:
        if name not in dataset.column_names:
            raise unknown_name("column", name, dataset.column_names)


def iter_docs(dataset: Dataset) -> Iterator[dict[str, Any]]:
    """An image or video cell becomes its path, or an `Embedded` where the dataset holds the bytes."""
    videos = {name for name, feature in dataset.features.items() if isinstance(feature, Video)}
    for table in dataset.with_format("arrow").iter(_BATCH_ROWS):
        columns = [_values(table[name], name in videos) for name in table.column_names]
        for row in zip(*columns, strict=True):
            yield dict(zip(table.column_names, row, strict=True))


def _values(column: pa.ChunkedArray, video: bool) -> list[Any]:
    if pa.types.is_struct(column.type) and {field.name for field in column.type} == {"bytes", "path"}:
        contents, paths = (column.flatten()[column.type.get_field_index(key)] for key in ("bytes", "path"))
        return _media(contents, [VideoPath(path) if video and path else path for path in paths.to_pylist()], video)
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        return _media(column, [None] * len(column), video)
    return list(column.to_pylist())


def _media(contents: pa.ChunkedArray, paths: list[str | None], video: bool) -> list[Embedded | str | None]:
    cells = (chunk.slice(row, 1) for chunk in contents.chunks for row in range(len(chunk)))
    return [path if cell.null_count else Embedded(path, cell, video) for cell, path in zip(cells, paths, strict=True)]
