"""Reads a table of any format into rows of text. A format's library is imported only for that format."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import iterparse

from harness.core.dates import DATE_ORDERS
from harness.core.errors import HarnessError, one_line
from harness.core.tables import (
    HEADER_WITHIN,
    Table,
    check_cells,
    column_name,
    column_names,
    read_json_lines,
    read_table,
    table_from,
)

IMAGE = "image"
MAX_BYTES = 200_000_000

_MAX_ROW = 1_048_576
_SHEET_XML = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_CELL, _FORMULA, _VALUE, _ROW, _MERGE = (_SHEET_XML + tag for tag in ("c", "f", "v", "row", "mergeCell"))
_KEPT_DIGITS = 15
_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|general|am/pm|y+|m+|d+|h+|s+|.', re.IGNORECASE | re.DOTALL)
_COLOUR = re.compile(r"\[(black|blue|cyan|green|magenta|red|white|yellow|color ?\d+)\]", re.IGNORECASE)
_CURRENCY = re.compile(r"\[\$([^-\]]*)(?:-([^\]]*))?\]")
_DIGITS = ("0", "#", "?")
_LOCAL_DATES = ("mm-dd-yy", "m/d/yy h:mm")
"""These stand for "as this computer writes dates"."""
_PARTS_OF_DATES = {"y": "yyyy", "m": "MMMM", "my": "MMMM yyyy", "dm": "d MMMM"}


class Unclear(str):
    """Why a cell has no one reading as text. That is an error only in a column that is used."""


_NOT_TEXT = Unclear(
    "holds an object, bytes or a nested list; give each value a column of its own and each image as a path, "
    "or write a task file"
)
_UNCALCULATED = Unclear("holds a formula with no stored value; open the file in a spreadsheet program and save it")


class DateCell(str):
    """A spreadsheet's date, spelt unambiguously, with the order that its format gives bare numbers, such as `mdy`."""

    order = ""


Cell = str | list[str]


@dataclass(frozen=True, slots=True)
class SheetRow:
    place: str
    """For messages, as in `line 7`."""
    cells: Mapping[str, Cell]

    def texts(self, column: str) -> list[str]:
        cell = self.cells.get(column, "")
        if isinstance(cell, Unclear):
            raise HarnessError(f"column {column!r} {cell}")
        return [text for text in ([cell] if isinstance(cell, str) else cell) if text]

    def text(self, column: str) -> str:
        texts = self.texts(column)
        if len(texts) > 1:
            raise HarnessError(f"column {column!r} holds a list; give it one value")
        return "".join(texts)


class Sheet(NamedTuple):
    columns: list[str]
    rows: list[SheetRow]


def _check_bytes(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise HarnessError(f"{path} holds over the limit of {MAX_BYTES:,} bytes; remove columns or rows")


def read_sheet(path: Path) -> Sheet:
    try:
        _check_bytes(path.stat().st_size, path)
    except OSError as error:
        raise HarnessError(f"cannot read {path}: {error.strerror}") from error
    return READERS[path.suffix.lower()](path)


def _delimited(path: Path) -> Sheet:
    return _sheet(read_table(path, required=[IMAGE]), "line")


def _sheet(table: Table, unit: str) -> Sheet:
    return Sheet(table.columns, [SheetRow(f"{unit} {number}", cells) for number, cells in table.rows])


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
            _check_bytes(sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups)), path)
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
            return "" if value.is_nan() else f"{value:f}".replace("Infinity", "inf")  # as pandas writes it
        case datetime():
            return str(value.replace(tzinfo=None)).removesuffix(" 00:00:00")
    return str(value).strip()


def _workbook(path: Path) -> Sheet:
    """Its one sheet of questions, with the cells as they are displayed in English, and the dates as days."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            _check_bytes(sum(member.file_size for member in archive.infolist()), path)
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
    columns = sorted({column for shown in rows.values() for column in shown})
    check_cells(len(rows) * len(columns), path)
    table = table_from(((number, [row.get(key, "") for key in columns]) for number, row in rows.items()), [IMAGE], path)
    if _UNCALCULATED in table.headings:
        raise HarnessError(f"{path}: a heading {_UNCALCULATED}")
    return _sheet(table, "row")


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


def _filled_rows(sheet: Any, path: Path) -> dict[int, dict[int, str]]:
    """By row and column. A cell that is merged downwards counts in each of its rows."""
    uncalculated, merges = _formulas_and_merges(sheet)
    rows: dict[int, dict[int, str]] = {}
    merged: dict[int, tuple[int, str]] = {}
    count = 0
    for number, cells in enumerate(islice(sheet.rows, _MAX_ROW), start=1):
        filled = [cell for cell in cells if cell.value is not None]
        shown = {cell.column: text for cell in filled if (text := _shown(cell))}
        shown |= dict.fromkeys(uncalculated.get(number, ()), _UNCALCULATED)
        if shown:
            merged = {column: merge for column, merge in merged.items() if merge[0] >= number}
            rows[number] = shown | {column: text for column, (_, text) in merged.items()}
            merged |= {column: (last, shown[column]) for column, last in merges.get(number, ()) if column in shown}
        check_cells(count := count + len(cells), path)
    return rows


def _shown(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    if cell.data_type == "e":
        return Unclear(f"holds the error {cell.value}; correct or empty the cell")
    if isinstance(cell.value, str):
        return re.sub(r"\r\n?", "\n", unescape(cell.value)).strip()
    return displayed(cell.value, cell.number_format)


def _formulas_and_merges(sheet: Any) -> tuple[dict[int, list[int]], dict[int, list[tuple[int, int]]]]:
    """By row: the columns of formulas with no value, and each merge's column and last row.

    openpyxl's streaming reader gives neither.
    """
    from openpyxl.utils.cell import coordinate_to_tuple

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


class _UnknownFormatError(Exception):
    pass


def displayed(value: object, number_format: str) -> str:
    """Formats outside the common ones are not guessed at."""
    if isinstance(value, bool):
        return str(value).upper()
    try:
        if not isinstance(value, int | float):
            return _moment(value, number_format)
        if abs(value) >= 10**_KEPT_DIGITS:
            return Unclear(f"holds a number of over {_KEPT_DIGITS} digits, which spreadsheets round; type it as text")
        return " ".join(_number(Decimal(f"{value:.{_KEPT_DIGITS}g}"), _sections(number_format)).split())
    except _UnknownFormatError:
        return Unclear(f"has the number format {number_format!r}; type the cell as text, or save the sheet as CSV")


@lru_cache(maxsize=256)
def _sections(number_format: str) -> list[list[str]]:
    """The tokens for positive numbers, and perhaps for negative ones, zero and text."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _literal(token: str) -> str:
    if token[0] in '"\\':
        return token[1:].removesuffix('"') if token[0] == '"' else token[1:]
    if token[0] in "_*" or _COLOUR.fullmatch(token):  # padding and paint
        return " " if token == "* " else ""
    if currency := _CURRENCY.fullmatch(token):
        return currency[1]
    if token[0] == "[" or (token.isascii() and token.isalnum()) or token in ("#", "?", "@"):
        raise _UnknownFormatError
    return token


def _number(value: Decimal, sections: list[list[str]]) -> str:
    if any(token.startswith(("[<", "[>", "[=")) for section in sections for token in section):
        raise _UnknownFormatError
    sections = [section for section in sections if "@" not in section] or [["General"]]
    # The sections for negatives and zero may show only a colour or a dash, which would lose the value.
    tokens = sections[0]
    if value < 0 and sections[1:] and not _words(tokens) <= _words(sections[1]):  # such as DR and CR
        raise _UnknownFormatError
    places = [place for place, token in enumerate(tokens) if token in _DIGITS or token.lower() == "general"]
    if not places:
        raise _UnknownFormatError
    start, end = places[0] - (tokens[places[0] - 1 : places[0]] == ["."]), places[-1] + 1
    if tokens[end : end + 1] == [","]:  # scaled to thousands
        raise _UnknownFormatError
    digits = _digits(abs(value) * 100 ** tokens.count("%"), tokens[start:end])
    before, after = ("".join(map(_literal, part)) for part in (tokens[:start], tokens[end:]))
    if value < 0 and digits.strip("0.,"):
        before = "-" + before.replace("+", "")
    return before + digits + after


def _words(tokens: list[str]) -> set[str]:
    return set(filter(str.isalpha, "".join(token for token in tokens if token[0] in '"\\')))


def _digits(value: Decimal, tokens: list[str]) -> str:
    if "".join(tokens).lower() == "general":
        return f"{value:f}"
    point = tokens.index(".") if "." in tokens else len(tokens)
    before, after = tokens[:point], "".join(tokens[point + 1 :])
    if not re.fullmatch(r"[#?0]{0,30}", after) or "/" in before:
        raise _UnknownFormatError
    whole, _, fraction = f"{_rounded(value, len(after)):f}".partition(".")
    fraction = fraction.rstrip("0").ljust(after.rfind("0") + 1, "0")
    return f"{_in_mask(whole.lstrip('0'), before)}.{fraction}".rstrip(".") or "0"


def _in_mask(whole: str, tokens: list[str]) -> str:
    """A whole number in thousands, or with other marks among its digits, as a telephone number has."""
    if set(tokens) - set(_DIGITS) == {","}:
        return re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole.zfill(tokens.count("0")))
    if "," in tokens:
        raise _UnknownFormatError
    digits, parts = list(whole), []
    for token in reversed(tokens):
        if token in _DIGITS:
            parts.append(digits.pop() if digits else token.strip("#?"))
        else:
            parts.append(_literal(token))
    return re.sub(r"^\D+", "", "".join([*digits, *reversed(parts)]))


def _rounded(value: Decimal, places: int) -> Decimal:
    return value.quantize(Decimal(10) ** -places, ROUND_HALF_UP, Context(prec=1000))


def _moment(value: object, number_format: str) -> str:
    """The parts that the format shows, in an order that cannot be misread."""
    from babel.dates import format_datetime

    if not isinstance(value, date | time):  # a duration
        raise _UnknownFormatError
    tokens = [token.lower() for token in _sections(number_format)[0]]
    codes = [token for token in tokens if token[0] in "ymdhs" and token not in ("ddd", "dddd")]
    kinds = re.sub(r"(?<=h)m|m(?=s)", "n", "".join(code[0] for code in codes))  # there, m is the minute
    order = re.sub("[hns]", "", kinds)
    if "0" in tokens or (order and isinstance(value, time)):  # parts of a second, or day 0
        raise _UnknownFormatError
    moment = datetime.combine(date.min, value) if isinstance(value, time) else datetime.fromisoformat(value.isoformat())
    moment += timedelta(milliseconds=500)
    clock = "mm:ss" if "n" in kinds and "h" not in kinds else "HH:mm:ss" if "s" in kinds else "HH:mm"
    if isinstance(value, time) or (kinds and not order):
        return format_datetime(moment, clock.replace("HH", "h") + " a" if "am/pm" in tokens else clock, locale="en")
    has_era = {"e", "b"}.intersection(tokens)  # a Japanese or Buddhist year
    parts = _PARTS_OF_DATES.get("" if has_era else "".join(sorted(order)), "yyyy-MM-dd")
    has_time = "h" in kinds and format_datetime(moment, clock, locale="en").strip("0:")
    cell = DateCell(format_datetime(moment, f"{parts} {clock}" if has_time else parts, locale="en"))
    is_plain = number_format in _LOCAL_DATES or codes[:1] == ["yyyy"] or {"mmm", "mmmm"}.intersection(codes)
    if not (is_plain or has_era):
        cell.order = next((known for known in DATE_ORDERS if order in (known, known.removesuffix("y"))), "")
    return cell


READERS = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".xlsx": _workbook,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".parquet": _parquet,
}
