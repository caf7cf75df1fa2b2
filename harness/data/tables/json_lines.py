"""A table with one JSON object per line. Numbers keep the digits that were typed."""

import json
from pathlib import Path

from harness.core.errors import HarnessError, one_line
from harness.core.files import read_text
from harness.core.tables import check_cells, column_names
from harness.data.tables.cells import Cell, Row, Sheet, Unclear

_NESTED = Unclear("holds an object or a nested list; give each value a column of its own")


class _Pairs(tuple[tuple[str, object], ...]):
    """A JSON object, with any repeats of a key."""


_DECODER = json.JSONDecoder(
    parse_int=str,
    parse_float=str,
    parse_constant=lambda name: None if name == "NaN" else name,  # Python's spelling of a missing number
    object_pairs_hook=_Pairs,
)


def read_json_lines(path: Path) -> Sheet:
    rows: list[Row] = []
    columns: dict[str, None] = {}
    headers: dict[tuple[str, ...], list[str]] = {}
    # Not splitlines(), which also breaks at separators that a JSON string may hold.
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        pairs = _parse(line, where)
        if (keys := tuple(key for key, _ in pairs)) not in headers:
            headers[keys] = column_names(keys, where)
            columns |= dict.fromkeys(filter(None, headers[keys]))
        cells = {name: _cell(value) for name, (_, value) in zip(headers[keys], pairs, strict=True) if name}
        if any(cells.values()):
            rows.append(Row(f"line {number}", cells))
        check_cells(len(rows) * len(columns), path)
    return Sheet(list(columns), rows)


def _parse(line: str, where: str) -> _Pairs:
    try:
        value = _DECODER.decode(line)
    except json.JSONDecodeError as error:
        raise HarnessError(
            f"{where}: not JSON ({error.msg}, column {error.colno}); write one JSON object per line"
        ) from error
    except RecursionError as error:
        raise HarnessError(f"{where}: {one_line(error)}") from error
    if not isinstance(value, _Pairs):
        raise HarnessError(f"{where}: not an object; write one JSON object per line, with no list around them")
    return value


def _cell(value: object) -> Cell:
    values = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | _Pairs) for item in values):
        return _NESTED
    texts = [str(item).lower() if isinstance(item, bool) else str(item or "").strip() for item in values]
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        return Unclear("holds half of a \\u surrogate pair; remove or complete it")
    return texts if isinstance(value, list) else texts[0]
