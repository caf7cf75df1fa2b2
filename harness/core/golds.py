"""What gold answers mean: one that a spreadsheet has altered, and the conventions that a whole field shows."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from harness.core.dates import DATE_ORDERS, EVIDENT, DateOrder, Readings, read_dates
from harness.core.errors import HarnessError
from harness.core.progress import log

DATE_ORDER, DECIMAL_MARK = "date_order", "decimal_mark"
"""The scorer's columns."""
MIXED = "mixed"
"""The date order of a field whose rows disagree."""
READS_CONVENTIONS = ("field", "judge")
"""The scorers that use those columns."""

_MAJORITY = 4
"""An order is the field's with this many rows for each that contradicts it."""
_LISTED = 5
_SERIALS = range(20_000, 60_000)
_SERIAL_ZERO = date(1899, 12, 30)

_STRING = r"""'(?:[^'\\\n]|\\['\\nt]|\\x[0-9a-f]{2}|\\u[0-9a-f]{4})*'|"(?:[^"\\\n]|\\["\\nt]|\\u[0-9a-f]{4})*\""""
_LIST = re.compile(rf"(?:\[|c\()\s*(?:(?:np\.str_\((?:{_STRING})\)|{_STRING})[\s,]*)+[\])]")
_AS_TEXT = re.compile(r'="((?:[^"]|"")*)"')
_FLOAT_ERROR = re.compile(r"(?<![\d.,])(?=[\d.]{17})\d{1,9}\.\d{0,4}(?:0{5,16}|9{5,16})\d\d?(?![\d.])")
_DATE_WORD = re.compile(r"(?<!to )\b(?:date|dated|dob|datum|fecha|дата)\b(?! code)|^when\b|日付|日期")
_DAMAGE = {
    re.compile(pattern): cause
    for pattern, cause in {
        r"#(?:N/[A-Z]!?|NV|I/T|YOK|Н/Д|GETTING_DATA)|Err:\d{3}": "is a spreadsheet's error",
        r"#[¡¿]?[A-ZÀ-ÞĀ-žА-Я]{3,12}(?:/0)?[!?]": "is a spreadsheet's error",
        r"#{3,}": "is what a spreadsheet shows in a column that is too narrow",
        r"-?\d(?:[.,]\d+)?[Ee]\+(?:1[1-9]|[2-9]\d)": "is a long number whose last digits a spreadsheet dropped",
        r"=(?:_xlfn\.)?[A-Z][A-Z.]+\(.*\).*": "is a formula, and not its value",
        r"=(?:\w+!|'[^']+'!)?\$?[A-Z]{1,2}\$?\d+(?:[-+*/&].+)?": "is a formula, and not its value",
        r"(?:00?[./-]0?1|0?1/00?)[./-]1900|1900-01-00|1899-12-3[01]": "is how a spreadsheet shows an empty date",
        r"nan|NaN|NaT|-?inf|<NA>|\[object Object\]": "is a program's word for a missing value",
    }.items()
}


class Gold(NamedTuple):
    """One question's accepted answers."""

    place: str
    """For messages, as in `line 7`."""
    field: str
    answers: Sequence[str]
    date_order: str = ""
    """The row's own, if it has one."""


def as_meant(golds: Sequence[Gold]) -> list[Gold]:
    """The answers without what a spreadsheet or script added. Those that no reading can match are refused."""
    dated = _date_fields(golds)
    listed = [[text for answer in gold.answers for text in _unpacked(answer)] for gold in golds]
    faults = [
        f"{gold.place}: {text!r:.40} {cause}"
        for gold, texts in zip(golds, listed, strict=True)
        for text in texts
        if (cause := _damage(text, gold.field in dated))
    ]
    if faults:
        more = f"; and {len(faults) - _LISTED:,} more" if len(faults) > _LISTED else ""
        raise HarnessError(
            f"{'; '.join(faults[:_LISTED])}{more}. Type the answer as it is printed, or empty the cell; "
            'if it is printed just so, write it as ="…"'
        )
    return [
        gold._replace(answers=[*filter(str.strip, map(_unwrapped, texts))])
        for gold, texts in zip(golds, listed, strict=True)
    ]


def _unpacked(answer: str) -> list[str]:
    """A list as Python, NumPy, R or JSON prints it."""
    if not _LIST.fullmatch(answer):
        return [answer]
    items = (ast.literal_eval(item).strip() for item in re.findall(_STRING, answer))
    return [item.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for item in items]  # JSON halves emoji


def _unwrapped(text: str) -> str:
    if quoted := _AS_TEXT.fullmatch(text):
        return quoted[1].replace('""', '"')
    text = _FLOAT_ERROR.sub(lambda number: f"{float(number[0]):.12g}", text)
    return re.sub(r"_x000D_(?:\n|_x000A_)?|_x000A_", "\n", text).replace("_x0009_", "\t")


def _damage(text: str, is_date: bool) -> str | None:
    if is_date and (serial := re.fullmatch(r"(\d{5})(?:[.,]\d+)?", text)) and int(serial[1]) in _SERIALS:
        return f"is a spreadsheet's serial number for a date, probably {_SERIAL_ZERO + timedelta(int(serial[1]))}"
    return next((cause for pattern, cause in _DAMAGE.items() if pattern.fullmatch(text)), None)


def _date_fields(golds: Sequence[Gold]) -> set[str]:
    """Of those that hold a possible serial number: the ones that are named for a date, or hold mostly dates."""
    found = set()
    for field, own in _by_field(golds).items():
        texts = [answer for gold in own for answer in gold.answers]
        others = [text for text in texts if not re.fullmatch(r"\d{5}(?:[.,]\d+)?", text)]
        if len(others) < len(texts):
            dates = sum(bool(_dates(text)) for text in others)
            if _DATE_WORD.search(field.casefold().replace("_", " ")) or 2 * dates > len(others):
                found.add(field)
    return found


def conventions(golds: Sequence[Gold], declared: DateOrder | None) -> list[dict[str, str]]:
    """Each question's scorer columns. `golds` are all the rows, so that a limit changes no label."""
    dates = {answer: _dates(answer) for gold in golds for answer in gold.answers}
    fields = _by_field(golds)
    orders = dict.fromkeys(fields, declared) if declared else _date_orders(fields, dates)
    commas = {
        field for field, own in fields.items() if has_decimal_commas(text for gold in own for text in gold.answers)
    }
    found = []
    for gold in golds:
        order = declared or gold.date_order or orders[gold.field]
        is_date = any(dates[answer] or (len(answer) == 8 and read_dates(answer)) for answer in gold.answers)
        columns = {DATE_ORDER: order} if order and is_date else {}
        found.append(columns | ({DECIMAL_MARK: ","} if gold.field in commas else {}))
    return found


def _by_field(golds: Sequence[Gold]) -> dict[str, list[Gold]]:
    fields = defaultdict(list)
    for gold in golds:
        fields[gold.field].append(gold)
    return fields


def _dates(text: str) -> Readings:
    """Eight digits are more often some other number."""
    return {} if text.isdecimal() else read_dates(text)


def has_decimal_commas(texts: Iterable[str]) -> bool:
    marks = Counter(found[1] for text in texts if (found := re.fullmatch(r"\D*\d[\d .,']*?([.,])\d\d?\D*", text[:40])))
    return marks[","] > _MAJORITY * marks["."]


class _Allowed(NamedTuple):
    """The orders under which a row is a date."""

    place: str
    orders: set[str]


def _date_orders(fields: dict[str, list[Gold]], dates: dict[str, Readings]) -> dict[str, str | None]:
    """A field that shows no order takes the one that the other fields agree on."""
    orders = {}
    for field, golds in fields.items():
        rows = [_Allowed(gold.place, {gold.date_order}) for gold in golds if gold.date_order]
        spelt = ((gold.place, dates[answer]) for gold in golds for answer in gold.answers)
        rows += [_Allowed(place, set(readings)) for place, readings in spelt if readings and EVIDENT not in readings]
        orders[field] = _settled(rows, _named(field))
    shown = set(orders.values()) - {None}
    shared = (shown.pop() if len(shown) == 1 else MIXED) if shown else None
    unsettled = [
        field
        for field, golds in fields.items()
        if not orders[field] and any(_can_swap(dates[answer]) for gold in golds for answer in gold.answers)
    ]
    if unsettled:
        more = f" and {len(unsettled) - 1:,} more fields" if unsettled[1:] else ""
        log.warning("no row shows the order of %s%s, so %s", _named(unsettled[0]), more, _effect(shared or "dmy"))
    return {field: order or shared for field, order in orders.items()}


def likeliest_order(rows: Sequence[Collection[str]]) -> tuple[str, int, int]:
    """Given the orders under which each row is a date: the best one, and how many rows show it and contradict it."""
    best = max(DATE_ORDERS, key=lambda order: sum(order in row for row in rows))
    support = sum(best in row and not ("dmy" in row and "mdy" in row) for row in rows)
    return best, support, sum(best not in row for row in rows)


def _settled(rows: list[_Allowed], subject: str) -> str | None:
    best, support, _ = likeliest_order([row.orders for row in rows])
    if not (against := [row.place for row in rows if best not in row.orders]):
        return best if support else None
    order = best if support >= _MAJORITY * len(against) else MIXED
    counts = f"{support:,} can only be {best} and {len(against):,} cannot (the first is {against[0]})"
    log.warning("%s disagree: %s, so %s", subject, counts, _effect(order))
    return order


def _effect(order: str) -> str:
    read = "equals only the same numbers" if order == MIXED else f"is read as {order}"
    return f"a date such as 03/02/31 {read}; --date_order says how they are printed"


def _can_swap(readings: Readings) -> bool:
    return any(each.year and each.day and each.month != each.day <= 12 for each in readings.values())


def _named(field: str) -> str:
    return f"the dates of {field!r:.60}" if field else "the dates"


def parse_date_order(value: object) -> DateOrder:
    for order in DATE_ORDERS:
        if str(value).strip().lower() == order:
            return order
    raise HarnessError(f"a date order is dmy, mdy or ymd, not {value!r:.40}")
