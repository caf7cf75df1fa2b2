"""Tables as users save them: the header found by its names, and rows of text with their line numbers."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from harness.core.errors import HarnessError
from harness.core.files import read_text
from harness.core.progress import log

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50
"""The header must be among this many rows at the top; titles and notes may come before it."""
MAX_CELLS = 5_000_000

Record = tuple[int, Sequence[str]]
"""The line that a row starts on, and its cells."""


class Row(NamedTuple):
    line: int
    cells: dict[str, str]
    """By column name, without surrounding spaces. Cells that a short row lacks are empty."""


@dataclass(frozen=True)
class Table:
    header: list[str]
    """As `column_name` spells them. A column with no heading has an empty name, and its cells are left out."""
    rows: list[Row]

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


def table_from(records: Iterable[Record], required: Sequence[str], path: Path) -> Table:
    """The rows under the header, less empty rows and repeats of the header."""
    filled = (record for record in records if any(cell.strip() for cell in record[1]))
    header = _find_header(filled, required, path)
    first = next(place for place, name in enumerate(header) if name)  # before it, at most a row index
    unnamed = [place for place, name in enumerate(header) if not name and place > first]
    rows: list[Row] = []
    for line, cells in filled:
        check_cells((len(rows) + 1) * len(header), path)
        if any(place < len(cells) and cells[place].strip() for place in unnamed):
            log.warning("%s, line %d: cells with no heading above them are not read", path, line)
            unnamed = []
        if any(cell.strip() for cell in cells[len(header) :]):
            raise HarnessError(
                f"{path}, line {line}: {len(cells)} cells under {len(header)} headings; "
                "put quotes around any cell that holds the delimiter"
            )
        padded = zip_longest(header, cells, fillvalue="")
        named = {name: cell.strip() for name, cell in padded if name}
        if any(column_name(cell) != name for name, cell in named.items()):
            rows.append(Row(line, named))
    return Table(header, rows)


def _find_header(records: Iterator[Record], required: Sequence[str], path: Path) -> list[str]:
    """Consumes `records` up to and including the header."""
    passed = []
    for line, cells in islice(records, HEADER_WITHIN):
        names = [column_name(cell) for cell in cells]
        if set(required) <= set(names) and not _is_title(names):
            return column_names(cells, f"{path}, line {line}")
        passed.append(names)
    if not passed:
        raise HarnessError(f"{path} is empty; it needs a header with the columns {', '.join(required)}")
    nearest = max(passed, key=lambda names: _matches(names, required))
    if not (missing := " or ".join(repr(name) for name in required if name not in nearest)):
        raise HarnessError(f"{path} has no column beside {required[0]!r}; add the others")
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
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise HarnessError(
            f"{path}, line {line}: {error}; a quoted cell must end with a quote, double any quote inside it, "
            f"and hold at most {csv.field_size_limit():,} characters"
        ) from error
