"""A Parquet table. Its typed values are written as a person would type them."""

from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from harness.core.errors import HarnessError, one_line
from harness.core.tables import check_cells, column_names
from harness.data.tables.cells import Cell, Row, Sheet, Unclear, check_bytes

_NOT_TEXT = Unclear(
    "holds bytes or objects; give it text, with each image as a path, or write a task file with `dataset_path: parquet`"
)


def read_parquet(path: Path) -> Sheet:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            metadata, headings = file.metadata, file.schema_arrow.names
            check_cells(metadata.num_rows * len(headings), path)
            check_bytes(sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups)), path)
            names = column_names(headings, str(path))
            columns = {name: _cells(column) for name, column in zip(names, file.read().columns, strict=True) if name}
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise HarnessError(f"cannot read {path} as Parquet: {one_line(error):.200}") from error
    rows = (
        Row(f"row {number}", dict(zip(columns, cells, strict=True)))
        for number, cells in enumerate(zip(*columns.values(), strict=True), start=1)
        if any(cells)
    )
    return Sheet(list(columns), list(rows))


def _cells(column: pa.ChunkedArray) -> list[Cell]:
    if pa.types.is_floating(column.type):  # as Python floats, 32-bit ones would grow digits
        return [_text(text and Decimal(text)) for text in column.cast(pa.string()).to_pylist()]
    return [_cell(value) for value in column.to_pylist()]


def _cell(value: object) -> Cell:
    values = value if isinstance(value, list) else [value]
    if any(isinstance(item, bytes | dict | list | tuple) for item in values):
        return _NOT_TEXT
    return list(map(_text, values)) if isinstance(value, list) else _text(value)


def _text(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return _text(Decimal(repr(value)).normalize())
        case Decimal():
            return "" if value.is_nan() else f"{value:f}"
        case datetime():
            return str(value.replace(tzinfo=None)).removesuffix(" 00:00:00")
    return str(value).strip()
