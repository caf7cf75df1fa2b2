"""The type of a field, and the value that a printed answer has under it.

A type is written as its kind, and after a colon how the field is printed: `date:dmy`, `amount:comma`.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Literal

from harness.core.dates import DATE_ORDERS, EVIDENT, DateOrder, date_under, read_dates
from harness.core.golds import MIXED, has_decimal_commas, likeliest_order
from harness.core.text import plain_numbers
from harness.scoring.fields import parse_amount

Kind = Literal["date", "amount", "identifier", "text"]
TEXT = "text"
TYPES = {TEXT, "identifier", "amount", "amount:comma", *(f"date:{order}" for order in (*DATE_ORDERS, MIXED))}
MOSTLY = 0.9
"""A field is of a kind if this share of its labels are."""
AGREEING = 50
"""Dates are read in an order if over so many labels show it for each that contradicts it."""
MOST_GROUPS = 8
"""Of an identifier's characters, with spaces between them."""


def kind_of(type: str) -> str:
    return type.partition(":")[0]


def parse_value(printed: str, type: str) -> str | None:
    """An ISO date, a decimal number with a point, an identifier without spaces, or text. `None` if it is not one."""
    kind, _, convention = type.partition(":")
    return _PARSERS[kind](printed, convention)


def same_value(printed: str, golds: Sequence[str], type: str) -> bool | None:
    """Whether a date or an amount is one of the golds'. `None` where values cannot tell."""
    read: Callable[[str], object] | None = {"date": str, "amount": Decimal}.get(kind_of(type))
    value, *expected = (parse_value(text, type) for text in (printed, *golds))
    if read is None or value is None or not any(expected):
        return None
    return read(value) in [read(each) for each in expected if each]


def infer_type(labels: Sequence[str], declared: Kind | None = None, date_order: DateOrder | None = None) -> str:
    amount = "amount:comma" if has_decimal_commas(labels) else "amount"
    if (kind := declared or _kind(labels, amount)) != "date":
        return amount if kind == "amount" else kind
    order, support, against = likeliest_order([own for own in map(read_dates, labels) if own and EVIDENT not in own])
    return f"date:{date_order or (order if support > AGREEING * against else MIXED)}"


def _kind(labels: Sequence[str], amount: str) -> Kind:
    def mostly(test: Callable[[str], object]) -> bool:
        return bool(labels) and sum(map(bool, map(test, labels))) >= MOSTLY * len(labels)

    if mostly(
        lambda label: not label.isdecimal() and any(each.year and each.day for each in read_dates(label).values())
    ):
        return "date"
    [(usual_length, _)] = Counter(map(len, labels)).most_common(1) or [(0, 0)]
    is_serial = usual_length > 3 and mostly(lambda label: label.isdecimal() and len(label) == usual_length)
    if not is_serial and mostly(lambda label: parse_value(label, amount)):
        return "amount"
    return "identifier" if mostly(lambda label: re.search(r"\d", label) and _identifier(label, "")) else "text"


def _date(printed: str, order: str) -> str | None:
    day = date_under(read_dates(printed), order)
    return f"{day.year:04}-{day.month:02}-{day.day:02}" if day and day.year and day.day else None


def _amount(printed: str, mark: str) -> str | None:
    amount = parse_amount(printed)
    value = amount.value(decimal_comma=mark == "comma") if amount and not amount.unit else None
    return None if value is None else f"{value:f}"


def _identifier(printed: str, _: str) -> str | None:
    """Among several groups, a word makes it a phrase."""
    groups = plain_numbers(printed).split()
    is_phrase = len(groups) > 1 and any(group.isalpha() and (len(group) > 4 or not group.isupper()) for group in groups)
    fits = len(groups) <= MOST_GROUPS and re.fullmatch(r"[\w/.#:+()-]{1,64}", joined := "".join(groups))
    return joined if fits and not is_phrase else None


def _text(printed: str, _: str) -> str | None:
    return " ".join(printed.split()) or None


_PARSERS: dict[str, Callable[[str, str], str | None]] = {
    "date": _date,
    "amount": _amount,
    "identifier": _identifier,
    TEXT: _text,
}
