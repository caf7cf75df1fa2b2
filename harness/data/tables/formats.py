"""Reads a table of any format into rows of text. A format's library is imported only for that format."""

from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, one_line
from harness.core.tables import check_cells, column_names, read_json_lines, read_table
from harness.data.tables.cells import IMAGE, Cell, Sheet, SheetRow, Unclear, check_bytes

_NOT_TEXT = Unclear(
    "holds an object, bytes or a nested list; give each value a column of its own and each image as a path, "
    "or write a task file"
)


def read_sheet(path: Path) -> Sheet:
    try:
        check_bytes(path.stat().st_size, path)
    except OSError as error:
        raise HarnessError(f"cannot read {path}: {error.strerror}") from error
    return READERS[path.suffix.lower()](path)


def _delimited(path: Path) -> Sheet:
    table = read_table(path, required=[IMAGE])
    return Sheet(table.columns, [SheetRow(f"line {line}", cells) for line, cells in table.rows])


def _workbook(path: Path) -> Sheet:
    from harness.data.tables.workbook import read_workbook

    return read_workbook(path)


def _json_lines(path: Path) -> Sheet:
    """Numbers keep the digits that were typed."""
    rows: list[SheetRow] = []
    columns: dict[str, None] = {}
    headers: dict[tuple[str, ...], list[str]] = {}
    for number, values in read_json_lines(path, parse_int=str, parse_float=str):
        if (keys := tuple(values)) not in headers:
            headers[keys] = column_names(keys, f"{path}, line {number}")
            columns |= dict.fromkeys(filter(None, headers[keys]))
        cells = {name: _cell(value) for name, value in zip(headers[keys], values.values(), strict=True) if name}
        if any(cells.values()):
            rows.append(SheetRow(f"line {number}", cells))
        check_cells(len(rows) * len(columns), path)
    return Sheet(list(columns), rows)


def _parquet(path: Path) -> Sheet:
    import pyarrow as pa
    import pyarrow.parquet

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
        SheetRow(f"row {number}", dict(zip(columns, cells, strict=True)))
        for number, cells in enumerate(zip(*columns.values(), strict=True), start=1)
        if any(cells)
    )
    return Sheet(list(columns), list(rows))


def _cells(column: Any) -> list[Cell]:
    import pyarrow as pa

    if pa.types.is_floating(column.type):  # as Python floats, 32-bit ones would grow digits
        return [_text(text and Decimal(text)) for text in column.cast(pa.string()).to_pylist()]
    return [_cell(value) for value in column.to_pylist()]


def _cell(value: object) -> Cell:
    values = value if isinstance(value, list) else [value]
    if any(isinstance(item, bytes | dict | list | tuple) for item in values):
        return _NOT_TEXT
    texts = list(map(_text, values))
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        return Unclear("holds half of a \\u surrogate pair; remove or complete it")
    return texts if isinstance(value, list) else texts[0]


def _text(value: object) -> str:
    """A typed value, as a person would type it."""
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


READERS = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".xlsx": _workbook,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".parquet": _parquet,
}
