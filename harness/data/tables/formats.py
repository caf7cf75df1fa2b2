"""Picks a table's reader by the file's ending. A format's library is imported only for that format."""

from pathlib import Path

from harness.core.errors import HarnessError
from harness.core.tables import read_table
from harness.data.tables.cells import IMAGE, Row, Sheet, check_bytes


def read_sheet(path: Path) -> Sheet:
    try:
        check_bytes(path.stat().st_size, path)
    except OSError as error:
        raise HarnessError(f"cannot read {path}: {error.strerror}") from error
    return READERS[path.suffix.lower()](path)


def _delimited(path: Path) -> Sheet:
    table = read_table(path, required=[IMAGE])
    return Sheet(table.columns, [Row(f"line {line}", cells) for line, cells in table.rows])


def _workbook(path: Path) -> Sheet:
    from harness.data.tables.workbook import read_workbook

    return read_workbook(path)


def _json_lines(path: Path) -> Sheet:
    from harness.data.tables.json_lines import read_json_lines

    return read_json_lines(path)


def _parquet(path: Path) -> Sheet:
    from harness.data.tables.parquet import read_parquet

    return read_parquet(path)


READERS = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".xlsx": _workbook,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".parquet": _parquet,
}
