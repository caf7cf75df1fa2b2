"""An XLSX workbook's one sheet of questions, with its cells as they are displayed."""

import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

import openpyxl
from openpyxl.utils.cell import coordinate_to_tuple
from openpyxl.xml.constants import SHEET_MAIN_NS

from harness.core.errors import HarnessError, one_line
from harness.core.progress import log
from harness.core.tables import HEADER_WITHIN, check_cells, column_name, table_from
from harness.data.tables.cells import IMAGE, Row, Sheet, Unclear, check_bytes
from harness.data.tables.number_formats import LOCAL_DATES, displayed

_MAX_ROW = 1_048_576
_CELL, _FORMULA, _VALUE, _ROW, _MERGE = (f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("c", "f", "v", "row", "mergeCell"))
_UNCALCULATED = Unclear("holds a formula with no stored value; open the file in a spreadsheet program and save it")

Shown = dict[int, str | Unclear]
"""A row's filled cells, by column number."""


def read_workbook(path: Path) -> Sheet:
    try:
        with zipfile.ZipFile(path) as archive:
            check_bytes(sum(member.file_size for member in archive.infolist()), path)
        with (
            warnings.catch_warnings(action="ignore", category=UserWarning),  # of styles and extensions that it drops
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)) as book,
        ):
            rows = _filled_rows(_choose_sheet(book.worksheets, path), path)
    except HarnessError:
        raise
    except Exception as error:  # the library raises many kinds
        raise HarnessError(
            f"cannot read {path} as XLSX ({one_line(error):.200}); save it as an Excel workbook, with no password"
        ) from error
    return _as_sheet(rows, path)


def _choose_sheet(sheets: list[Any], path: Path) -> Any:
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    for sheet in visible:
        sheet.reset_dimensions()  # some programs record wrong ones
    found = [sheet for sheet in visible if _has_header(sheet)]
    if len(found) == 1 or len(visible) == 1:
        return (found or visible)[0]
    titles = ", ".join(repr(sheet.title) for sheet in found or visible)
    if found:
        raise HarnessError(f"{path}: the sheets {titles} each have a column {IMAGE!r}; hide or remove all but one")
    raise HarnessError(f"{path} has no column {IMAGE!r} in any of its sheets ({titles})")


def _has_header(sheet: Any) -> bool:
    rows = filter(any, islice(sheet.values, _MAX_ROW))
    names = ([column_name(str(value)) for value in row if value] for row in islice(rows, HEADER_WITHIN))
    return any(IMAGE in row and len(row) > 1 for row in names)


def _filled_rows(sheet: Any, path: Path) -> dict[int, Shown]:
    """A cell that is merged downwards counts in each of its rows."""
    uncalculated, merges = _formulas_and_merges(sheet)
    rows: dict[int, Shown] = {}
    merged: dict[int, tuple[int, str | Unclear]] = {}
    count, local_dates = 0, 0
    for number, cells in enumerate(islice(sheet.rows, _MAX_ROW), start=1):
        filled = [cell for cell in cells if cell.value is not None]
        local_dates += sum(cell.data_type == "d" and cell.number_format in LOCAL_DATES for cell in filled)
        shown = {cell.column: text for cell in filled if (text := _shown(cell))}
        shown |= dict.fromkeys(uncalculated.get(number, ()), _UNCALCULATED)
        if shown:
            merged = {column: merge for column, merge in merged.items() if merge[0] >= number}
            rows[number] = shown | {column: text for column, (_, text) in merged.items()}
            merged |= {column: (last, shown[column]) for column, last in merges.get(number, ()) if column in shown}
        check_cells(count := count + len(cells), path)
    if local_dates:
        log.warning(
            "%s: %d dates are displayed by each computer's own settings, so they are read as YYYY-MM-DD; "
            "give them a format such as dd/mm/yyyy to keep one spelling",
            path.name,
            local_dates,
        )
    return rows


def _shown(cell: Any) -> str | Unclear:
    if cell.data_type == "e":
        return Unclear(f"holds the error {cell.value}; correct or empty the cell")
    return cell.value.strip() if isinstance(cell.value, str) else displayed(cell.value, cell.number_format)


def _formulas_and_merges(sheet: Any) -> tuple[dict[int, list[int]], dict[int, list[tuple[int, int]]]]:
    """By row: the columns of formulas with no value, and each merge's column and last row.

    openpyxl's streaming reader gives neither.
    """
    uncalculated, merges = defaultdict(list), defaultdict(list)
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            if element.tag == _ROW:
                element.clear()
            elif element.tag == _CELL and element.find(_FORMULA) is not None:
                if not element.findtext(_VALUE) and (element.get("t") != "str" or element.find(_VALUE) is None):
                    row, column = coordinate_to_tuple(element.attrib["r"])
                    uncalculated[row].append(column)
            elif element.tag == _MERGE:
                corners = [coordinate_to_tuple(corner) for corner in element.attrib["ref"].split(":")]
                merges[corners[0][0]].append((corners[0][1], corners[-1][0]))
    return uncalculated, merges


def _as_sheet(rows: dict[int, Shown], path: Path) -> Sheet:
    columns = sorted({column for shown in rows.values() for column in shown})
    check_cells(len(rows) * len(columns), path)
    table = table_from(((number, list(_texts(shown, columns))) for number, shown in rows.items()), [IMAGE], path)
    named = [(name, column) for name, column in zip(table.header, columns, strict=True) if name]
    if any(name == column_name(_UNCALCULATED.reason) for name in table.columns):
        raise HarnessError(f"{path}: a heading {_UNCALCULATED.reason}")
    return Sheet(
        table.columns,
        [
            Row(f"row {number}", {name: rows[number].get(column, "") for name, column in named})
            for number, _ in table.rows
        ],
    )


def _texts(shown: Shown, columns: list[int]) -> Iterator[str]:
    for column in columns:
        cell = shown.get(column, "")
        yield cell.reason if isinstance(cell, Unclear) else cell
