"""Delimited text and JSON Lines as users save them, with each row's line number."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from harness.core.errors import HarnessError, one_line
from harness.core.files import read_text
from harness.core.progress import log

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50
"""The header must be among this many rows at the top; titles and notes may come before it."""
MAX_CELLS = 5_000_000

Record = tuple[int, Sequence[str]]
"""The line that a row starts on, and its cells without surrounding spaces."""


class Row(NamedTuple):
    line: int
    cells: dict[str, str]
    """By column name. Cells that a short row lacks are empty."""


@dataclass(frozen=True)
class Table:
    header: list[str]
    """As `column_name` spells them. A column with no heading has an empty name, and its cells are left out."""
    rows: list[Row]
    headings: Sequence[str]
    """The header as it was typed."""

    @property
    def columns(self) -> list[str]:
        return [name for name in self.header if name]


def column_name(heading: str) -> str:
    """`Image Path` and `image-path` both name the column `image_path`."""
    return re.sub(r"[\s_-]+", "_", heading.strip().casefold())


def column_names(headings: Iterable[str], where: str) -> list[str]:
    names = [column_name(heading) for heading in headings]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise HarnessError(f"{where}: two columns are named {name!r}; rename or remove one")
    return names


def check_cells(count: int, path: Path) -> None:
    if count > MAX_CELLS:
        raise HarnessError(f"{path} is over the limit of {MAX_CELLS:,} cells; remove columns or rows")


def read_table(path: Path, required: Sequence[str]) -> Table:
    """Delimited text. The delimiter is the one that splits a line into the `required` column names."""
    text = read_text(path)
    delimiter = max(DELIMITERS, key=lambda candidate: _header_match(text, candidate, required))
    return table_from(_records(text, delimiter, path), required, path)


def read_json_lines(path: Path, **options: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line's number and object. Blank lines are skipped. The options are `json.JSONDecoder`'s."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, **options)
    # Not splitlines(), which also breaks at separators that a JSON string may hold.
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not line.strip():
            continue
        where, fix = f"{path}, line {number}", "write one JSON object per line"
        try:
            value = decoder.decode(line)
        except json.JSONDecodeError as error:
            raise HarnessError(f"{where}: not JSON ({error.msg}, column {error.colno}); {fix}") from error
        except (ValueError, RecursionError) as error:
            raise HarnessError(f"{where}: {one_line(error)}") from error
        if not isinstance(value, dict):
            raise HarnessError(f"{where}: not an object; {fix}, with no list around them")
        yield number, value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(values := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} appears twice; keep one")
    return values


def table_from(records: Iterable[Record], required: Sequence[str], path: Path) -> Table:
    """The rows under the header, less empty rows and repeats of the header."""
    filled = (record for record in records if any(record[1]))
    top = list(islice(filled, HEADER_WITHIN))
    start = _find_header(top, required, path)
    header = column_names(top[start][1], f"{path}, line {top[start][0]}")
    first = next(place for place, name in enumerate(header) if name)  # before it, at most a row index
    unnamed = [place for place, name in enumerate(header) if not name and place > first]
    rows: list[Row] = []
    for line, cells in chain(top[start + 1 :], filled):
        check_cells((len(rows) + 1) * len(header), path)
        if any(place < len(cells) and cells[place] for place in unnamed):
            log.warning("%s, line %d: cells with no heading above them are not read", path, line)
            unnamed = []
        if any(cells[len(header) :]):
            raise HarnessError(
                f"{path}, line {line}: {len(cells)} cells under {len(header)} headings; "
                "put quotes around any cell that holds the delimiter"
            )
        named = {name: cell for name, cell in zip_longest(header, cells, fillvalue="") if name}
        if any(column_name(cell) != name for name, cell in named.items()):
            rows.append(Row(line, named))
    return Table(header, rows, top[start][1])


def _find_header(records: list[Record], required: Sequence[str], path: Path) -> int:
    """Its place among `records`. A lone cell is taken only if there is no other, as it may be a title."""
    if not records:
        raise HarnessError(f"{path} is empty; it needs a header with the columns {', '.join(required)}")
    rows = [[column_name(cell) for cell in cells] for _, cells in records]
    nearest = max(rows, key=lambda names: (_matches(names, required), not _is_title(names)))
    if not (missing := " or ".join(repr(name) for name in required if name not in nearest)):
        return rows.index(nearest)
    raise HarnessError(
        f"{path} has no column {missing}; its header must name {', '.join(required)}, "
        f"but reads {', '.join(nearest)[:120]!r}"
    )


def _is_title(names: list[str]) -> bool:
    return sum(map(bool, names)) == 1


def _header_match(text: str, delimiter: str, required: Sequence[str]) -> int:
    lines = islice(filter(str.strip, io.StringIO(text)), HEADER_WITHIN)
    headings = ([column_name(cell.strip().strip('"')) for cell in line.split(delimiter)] for line in lines)
    return max((_matches(names, required) for names in headings if not _is_title(names)), default=0)


def _matches(names: list[str], required: Sequence[str]) -> int:
    return len(set(required).intersection(names))


def _records(text: str, delimiter: str, path: Path) -> Iterator[Record]:
    """Strict, because a quote that is never closed would otherwise swallow the rows below it."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise HarnessError(
            f"{path}, line {line}: {error}; a quoted cell must end with a quote, double any quote inside it, "
            f"and hold at most {csv.field_size_limit():,} characters"
        ) from error
