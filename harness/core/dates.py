"""Reads a date, in the official languages of most countries. Their words come from dateparser and Babel."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cache, lru_cache
from importlib import import_module
from itertools import groupby, product
from typing import Any, Literal, NamedTuple, get_args

from harness.core.text import normalize, plain_numbers

DateOrder = Literal["dmy", "mdy", "ymd"]
DATE_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
EVIDENT = "evident"
"""In place of an order, where the spelling shows which number is which."""

_MAX_CHARACTERS = 80
_LONGEST_NAME = 4
"""In words."""
_CENTURY_PIVOT = 50
_LEAP_YEAR = 2000
_BUDDHIST_ERA = 543
_ERAS = {"令和": 2018, "r": 2018, "平成": 1988, "h": 1988, "昭和": 1925, "民國": 1911, "民国": 1911, "": 1911}
"""The year before each era's first, in Japan and Taiwan."""
_MORE_FILLERS = {"th": "พ.ศ.", "zh": "号", "es": "º ° ro", "pt": "º °", "it": "º °", "de": "den", "en": "day"}

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_PART = re.compile(r"\d+|(?<=\d)[年月日号년월일]|[^\d\s.,/'\"«»()\[\]*:-]+")
_ERA_YEAR = re.compile(rf"^(?:中華)?({'|'.join(filter(None, _ERAS))}|(?=1\d\d ?年)) ?(\d{{1,3}}|元)(?= ?年|\.\d+\.\d)")
_TIME = re.compile(
    r"(?:,? (?:at |à |às |a las |um |- )?|(?<=\d)t|(?<=[日일)]))(?P<hour>\d\d?)[:h時时](?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:\.0+)?)?(?: ?(?:(?P<half>[ap])\.?m|uhr|hrs|h|分))?"
    r"(?: ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?))?\.?$"
)
_TIME_FIRST = re.compile(r"^(\d\d?:\d\d(?::\d\d)?(?: ?[ap]m)?),? (.+)")


class Date(NamedTuple):
    year: int | None
    month: int
    day: int | None
    time: str = ""
    """Empty at midnight, which is how programs write a date that has none."""


Readings = Mapping[str, Date]
"""What a text means under each order that it allows."""


@lru_cache(maxsize=4096)
def read_dates(text: str) -> Readings:
    """Empty unless the whole of `text` is a date, perhaps with a time."""
    if len(text) > _MAX_CHARACTERS:
        return {}
    text, time = _without_time(normalize(plain_numbers(text)))
    text = _ERA_YEAR.sub(lambda year: str(_ERAS[year[1]] + int(year[2].replace("元", "1"))), text)
    parts = _parts(text)
    numbers = [part for part in parts if part.isdecimal()]
    if not 1 <= len(numbers) <= 3 or re.search(r"\d:\d|^-", text):
        return {}
    if (words := _read_words(parts, text)) is None:
        return {}
    readings = {}
    for order, layout in (_named_layouts(text, numbers, words) if words.month else _layouts(numbers, words)).items():
        with suppress(ValueError):  # no such day in this order
            readings[order] = _date(layout, words)._replace(time=time)
    return readings


def date_under(readings: Readings, order: str) -> Date | None:
    """The reading in that order, or else the only one that is left. The year comes first only as a last resort."""
    if order in readings:
        return readings[order]
    left = {day for other, day in readings.items() if other != "ymd"} or set(readings.values())
    return left.pop() if len(left) == 1 else None


def _without_time(text: str) -> tuple[str, str]:
    text = _TIME_FIRST.sub(r"\2 \1", text)
    if not (time := _TIME.search(text)):
        return text, ""
    hour = int(time["hour"])
    if time["half"] and hour <= 12:
        hour = hour % 12 + 12 * (time["half"] == "p")
    clock = f"{hour:02}:{time['minute']}:{time['second'] or '00'}"
    return text[: time.start()], "" if clock == "00:00:00" else clock + (time["zone"] or "")


class _Words(NamedTuple):
    """What a date's words say."""

    language: str = ""
    month: int | None = None
    weekday: int | None = None
    order: str | None = None
    """Where its numbers are labelled, as in 24年3月15日."""
    needs_year: bool = False
    """Whether the month's name could well be some other word."""


Layout = dict[str, str]
"""The digits of `y`, `m` and `d`."""


def _layouts(numbers: list[str], words: _Words) -> dict[str, Layout]:
    match numbers:
        case [packed] if len(packed) == 8 and not words.language:
            cuts = {"dmy": (2, 4), "mdy": (2, 4), "ymd": (4, 6)}
            found = {order: _layout(order, [packed[:a], packed[a:b], packed[b:]]) for order, (a, b) in cuts.items()}
            return {order: layout for order, layout in found.items() if layout["y"].startswith(("19", "20"))}
        case [year, _] if len(year) == 4 and words.order:
            return {EVIDENT: _layout("ym", numbers)}
        case [first, _, _] if len(first) == 4 or words.order:
            return {EVIDENT: _layout(words.order if words.order and len(first) < 4 else "ymd", numbers)}
        case [_, _, _]:
            return {order: _layout(order, numbers) for order in DATE_ORDERS}
    return {}


def _named_layouts(text: str, numbers: list[str], words: _Words) -> dict[str, Layout]:
    match numbers:
        case [only] if not words.needs_year:
            return {EVIDENT: _layout("y" if len(only) == 4 else "d", numbers)}
        case [year, _] if len(year) == 4:
            return {EVIDENT: _layout("yd", numbers)}
        case [_, _] if text[0].isdecimal():
            return {EVIDENT: _layout("dy", numbers), "ymd": _layout("yd", numbers)}
        case [_, _]:
            return {EVIDENT: _layout("dy", numbers)}
    return {}


def _layout(order: str, numbers: list[str]) -> Layout:
    return dict(zip(order, numbers, strict=True))


def _date(layout: Layout, words: _Words) -> Date:
    if any(len(digits) not in ((2, 4) if part == "y" else (1, 2)) for part, digits in layout.items()):
        raise ValueError("a number has the wrong length")
    year = _full_year(layout["y"], words.language) if "y" in layout else None
    month, day = words.month or int(layout["m"]), int(layout["d"]) if "d" in layout else None
    real = date(_LEAP_YEAR if year is None else year, month, 1 if day is None else day)
    if words.weekday and not (year and day and words.weekday == real.isoweekday()):
        raise ValueError("the weekday does not confirm the date")
    return Date(year, month, day)


def _full_year(digits: str, language: str) -> int:
    """Thai years are Buddhist, and so is any from 2500 to 2599."""
    year, thai = int(digits), language == "th"
    if len(digits) == 2:
        year += 2000 if year < _CENTURY_PIVOT else 2500 if thai else 1900
    return year - _BUDDHIST_ERA if year // 100 == 25 or (thai and year >= 1900 + _BUDDHIST_ERA) else year


@dataclass(frozen=True)
class _Language:
    """Its words are normalised, with no spaces, dots or accents."""

    name: str
    order: str
    months: dict[str, int]
    weekdays: dict[str, int]
    month_labels: set[str]
    fillers: set[str]
    dot_after_day: bool
    printed: set[str]
    """The month names that its standard date formats use, with their accents."""

    def misfit(self, text: str) -> tuple[bool, bool]:
        """How unlike its own dates `text` is."""
        dotted = bool(re.search(r"\b\d\d?\.", text))
        return self.dot_after_day != dotted, not any(name in text for name in self.printed)

    def read(self, words: list[str], text: str) -> _Words | None:
        """The last month name is the month, since "mar" may be Tuesday too."""
        name = next((word for word in reversed(words) if word in self.months), "")
        others = list(words)
        if name:
            others.remove(name)
        days = [word for word in others if word not in self.fillers]
        if len(days) > 1 or not set(days) <= self.weekdays.keys():
            return None
        weekday = self.weekdays[days[0]] if days else None
        if name:
            needs_year = self.name != "en" and len(name) <= 3 and not re.search(r"\d{4}", text)
            return _Words(self.name, self.months[name], weekday, needs_year=needs_year)
        # Beside bare numbers, a letter or two is more often part of a code: M-12-10-2015.
        if any(re.fullmatch("[a-z]{1,2}", word) and f"{word}." not in text for word in set(others) - set(days)):
            return None
        labelled = self.name != "en" and not self.month_labels.isdisjoint(others)
        return _Words(self.name, None, weekday, self.order if labelled else None)


def _read_words(parts: list[str], text: str) -> _Words | None:
    words = [word for is_number, run in groupby(parts, str.isdecimal) if not is_number for word in _joined(list(run))]
    if not words:
        return _Words()
    languages = min((_languages_by_word().get(word, []) for word in words), key=len)
    found = [(language, read) for language in languages if (read := language.read(words, text))]
    if len({read.month for _, read in found} - {None}) > 1:  # listopada is November in Polish, and October in Croatian
        found.sort(key=lambda pair: pair[0].misfit(text))
    return min((read for _, read in found), key=lambda read: not (read.month or read.order), default=None)


def _joined(parts: list[str]) -> Iterator[str]:
    """The parts of one name as one word."""
    known = _languages_by_word()
    while parts:
        count = next((n for n in range(min(len(parts), _LONGEST_NAME), 1, -1) if "".join(parts[:n]) in known), 1)
        yield "".join(parts[:count])
        parts = parts[count:]


@cache
def _languages_by_word() -> dict[str, list[_Language]]:
    """The most used first. Languages that are official nowhere give common abbreviations to other months."""
    from babel.core import get_global
    from babel.languages import get_official_languages
    from dateparser.data import language_order

    countries = get_global("territory_languages")
    official = {name for country in countries for name in get_official_languages(country, regional=True, de_facto=True)}
    official |= {name.partition("_")[0] for name in official}
    found = defaultdict(list)
    for language in (_language(name) for name in language_order if name.replace("-", "_") in official):
        for word in {*language.months, *language.weekdays, *language.fillers}:
            found[word].append(language)
    return dict(found)


def _language(name: str) -> _Language:
    """dateparser's own parser is too slow, and guesses, so only its word lists are used."""
    from babel import Locale

    info, locale = import_module(f"dateparser.data.date_translation_data.{name}").info, Locale.parse(name, sep="-")
    regions = [info, *info["locale_specific"].values()]
    patterns = [pattern.format for pattern in locale.date_formats.values()]
    months, weekdays = _numbered(regions, _MONTHS), _numbered(regions, _WEEKDAYS)
    for context, width in product(("format", "stand-alone"), ("wide", "abbreviated")):
        months += [(word, number) for number, word in locale.months[context][width].items()]
        weekdays += [(word, number + 1) for number, word in locale.days[context][width].items()]
    prefixes = set(re.findall(r" (\w)%\(M", " ".join(patterns)))  # Hebrew joins "in" to the month
    months += [(prefix + word, number) for prefix in prefixes for word, number in months]
    labels = [word for key in ("year", "month", "day") for word in info.get(key, ())] if name != "en" else []
    literals = [word for pattern in patterns for word in re.split(r"%\(\w+\)s| ", pattern)]
    eras = [locale.eras["abbreviated"][1], *_MORE_FILLERS.get(name, "").split()]
    widths = ("wide", "abbreviated") if "%(MMM)s" in "".join(patterns) else ("wide",)
    return _Language(
        name=name,
        order=info["date_order"].lower(),
        months=_by_word(months),
        weekdays=_by_word(weekdays),
        month_labels=set(map(_word, info.get("month", ()))),
        fillers=set(map(_word, [*info.get("skip", ()), *labels, *literals, *eras])) - {"", "@", "|", ";"},
        dot_after_day="d." in locale.date_formats["long"].pattern,
        printed={normalize(word) for width in widths for word in locale.months["format"][width].values()},
    )


def _numbered(regions: list[dict[str, Any]], keys: str) -> list[tuple[str, int]]:
    return [
        (word, number) for number, key in enumerate(keys.split(), 1) for each in regions for word in each.get(key, ())
    ]


def _by_word(names: Iterable[tuple[str, int]]) -> dict[str, int]:
    """A name with a number in it, such as 3月, is read as a labelled number."""
    return {_word(name): number for name, number in names if not re.search(r"\d", name)}


def _word(name: str) -> str:
    return "".join(_parts(normalize(name)))


def _parts(text: str) -> list[str]:
    """Without accents, which tills and capitals leave out."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text)).replace("ı", "i")
    return _PART.findall(unicodedata.normalize("NFC", bare))
