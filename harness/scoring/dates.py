"""Reads a date from normalised text."""

import re
from contextlib import suppress
from datetime import date
from typing import NamedTuple

_MAX_CHARACTERS = 60
_CENTURY_PIVOT = 50
_LEAP_YEAR = 2000

# Spelt out, because the calendar module's names follow the locale.
_MONTH_NAMES = "january february march april may june july august september october november december"
_WEEKDAY_NAMES = "monday tuesday wednesday thursday friday saturday sunday"


def _numbered(names: str) -> dict[str, int]:
    return {form: number for number, name in enumerate(names.split(), 1) for form in (name, name[:3])}


_MONTHS = _numbered(_MONTH_NAMES) | {"sept": 9}
_WEEKDAYS = _numbered(_WEEKDAY_NAMES) | {"tues": 2, "thur": 4, "thurs": 4}
_FILLERS = {"st", "nd", "rd", "th", "of", "the", "年", "月", "日", "년", "월", "일"}

_DAY, _YEAR, _FULL_YEAR = r"(?P<day>\d\d?)", r"(?P<year>\d\d|\d{4})", r"(?P<year>\d{4})"
_MONTH, _NAME = r"(?P<month>\d\d?)", rf"(?P<month>{'|'.join(_MONTHS)})"
_PACKED_DAY, _PACKED_MONTH, _PACKED_YEAR = r"(?P<day>\d\d)", r"(?P<month>\d\d)", r"(?P<year>(?:19|20)\d\d)"
_LAYOUTS = tuple(
    re.compile(layout)
    for layout in (
        f"{_DAY} {_MONTH} {_YEAR}",
        f"{_MONTH} {_DAY} {_YEAR}",
        f"{_FULL_YEAR} {_MONTH} {_DAY}",
        f"{_DAY} {_NAME}(?: {_YEAR})?",
        f"{_NAME} {_DAY}(?: {_YEAR})?",
        f"{_FULL_YEAR} {_NAME} {_DAY}",
        f"{_NAME} {_FULL_YEAR}",
        _PACKED_YEAR + _PACKED_MONTH + _PACKED_DAY,
        _PACKED_DAY + _PACKED_MONTH + _PACKED_YEAR,
        _PACKED_MONTH + _PACKED_DAY + _PACKED_YEAR,
    )
)


class Date(NamedTuple):
    year: int | None
    month: int
    day: int | None


def read_dates(text: str) -> list[Date]:
    """Every date that the whole of `text` can mean, with the day-first reading ahead of the month-first."""
    if len(text) > _MAX_CHARACTERS or re.search(r"\d:\d|^-|[^\w\s.,/'\"()\[\]*:-]", text):
        return []
    words = [word for word in re.findall(r"\d+|[^\W\d_]+", text) if word not in _FILLERS]
    weekdays = {_WEEKDAYS[word] for word in words if word in _WEEKDAYS}
    parts = " ".join(word for word in words if word not in _WEEKDAYS)
    readings = []
    for layout in _LAYOUTS:
        if match := layout.fullmatch(parts):
            with suppress(ValueError):  # no such day in this layout
                readings.append(_checked(match.groupdict(), weekdays))
    return list(dict.fromkeys(readings))


def _checked(parts: dict[str, str], weekdays: set[int]) -> Date:
    year = _full_year(parts["year"]) if parts["year"] else None
    month = _MONTHS.get(parts["month"]) or int(parts["month"])
    day = int(parts["day"]) if "day" in parts else None
    real = date(_LEAP_YEAR if year is None else year, month, 1 if day is None else day)
    if weekdays and not (year and day and weekdays == {real.isoweekday()}):
        raise ValueError("the weekday does not confirm the date")
    return Date(year, month, day)


def _full_year(digits: str) -> int:
    year = int(digits)
    if len(digits) == 4:
        return year
    return year + (2000 if year < _CENTURY_PIVOT else 1900)
