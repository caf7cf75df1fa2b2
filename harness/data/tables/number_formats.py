"""A number or date as a spreadsheet displays it in English. Formats outside the common ones are not guessed at."""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache

from harness.data.tables.cells import Unclear

LOCAL_DATES = {
    "mm-dd-yy": "yyyy-mm-dd",
    "m/d/yy h:mm": "yyyy-mm-dd hh:mm",
    r"[$-F800]dddd\,\ mmmm\ dd\,\ yyyy": "yyyy-mm-dd",
    r"[$-x-sysdate]dddd\,\ mmmm\ dd\,\ yyyy": "yyyy-mm-dd",
}
"""Formats that stand for "as this computer writes dates", and the ones that replace them."""

_KEPT_DIGITS = 15
_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|general|am/pm|y+|m+|d+|h+|s+|.', re.IGNORECASE | re.DOTALL)
_COLOUR = re.compile(r"\[(black|blue|cyan|green|magenta|red|white|yellow|color ?\d+)\]", re.IGNORECASE)
_CURRENCY = re.compile(r"\[\$([^-\]]*)(?:-([^\]]*))?\]")
_ENGLISH = re.compile(r"[0-9a-f]?[048c]09|en(-\w+)?", re.IGNORECASE)
_DIGITS = ("0", "#", "?")


class _UnknownFormatError(Exception):
    pass


def displayed(value: object, number_format: str) -> str | Unclear:
    if isinstance(value, bool):
        return str(value).upper()
    try:
        if isinstance(value, int | float):
            if abs(value) >= 10**_KEPT_DIGITS:
                return Unclear(
                    f"holds a number of over {_KEPT_DIGITS} digits, which spreadsheets round; type it as text"
                )
            text = _number(Decimal(f"{value:.{_KEPT_DIGITS}g}"), _sections(number_format))
        else:
            text = _moment(value, _sections(LOCAL_DATES.get(number_format, number_format))[0])
    except _UnknownFormatError:
        return Unclear(f"has the number format {number_format!r}; type the cell as text, or save the sheet as CSV")
    return " ".join(text.split())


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
    chosen = 1 if value < 0 and len(sections) > 1 else 2 if value == 0 and len(sections) > 2 else 0
    tokens, sign = sections[chosen], "-" if value < 0 and chosen == 0 else ""
    places = [place for place, token in enumerate(tokens) if token in _DIGITS or token.lower() == "general"]
    if not places:
        return "".join(map(_literal, tokens))
    start, end = places[0] - (tokens[places[0] - 1 : places[0]] == ["."]), places[-1] + 1
    if tokens[end : end + 1] == [","]:  # scaled to thousands
        raise _UnknownFormatError
    digits = _digits(abs(value) * 100 ** tokens.count("%"), tokens[start:end])
    return sign + "".join([*map(_literal, tokens[:start]), digits, *map(_literal, tokens[end:])])


def _digits(value: Decimal, tokens: list[str]) -> str:
    mask = "".join(tokens)
    if mask.lower() == "general":
        return f"{value:f}"
    if not (plain := re.fullmatch(r"([#?0,]*)(?:\.([#?0]{1,30}))?", mask)):
        return _in_mask(value, tokens)
    before, after = plain[1], plain[2] or ""
    whole, _, fraction = f"{_rounded(value, len(after)):f}".partition(".")
    whole = whole.lstrip("0").zfill(before.count("0"))
    if "," in before:
        whole = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole)
    return whole + ("." + fraction.rstrip("0").ljust(after.rfind("0") + 1, "0") if after else "")


def _in_mask(value: Decimal, tokens: list[str]) -> str:
    """A whole number with marks among its digits, such as a telephone number."""
    if {".", ",", "/"}.intersection(tokens):
        raise _UnknownFormatError
    digits, parts = list(f"{_rounded(value, 0):f}".lstrip("0")), []
    for token in reversed(tokens):
        if token in _DIGITS:
            parts.append(digits.pop() if digits else token.strip("#?"))
        else:
            parts.append(_literal(token))
    return "".join([*digits, *reversed(parts)])


def _rounded(value: Decimal, places: int) -> Decimal:
    return value.quantize(Decimal(10) ** -places, ROUND_HALF_UP, Context(prec=1000))


def _moment(value: object, tokens: list[str]) -> str:
    if not isinstance(value, date | time):  # a duration
        raise _UnknownFormatError
    if isinstance(value, time):
        value = datetime.combine(date(1899, 12, 30), value)
    moment = datetime.fromisoformat(value.isoformat()) + timedelta(milliseconds=500)
    codes = {place: token.lower() for place, token in enumerate(tokens) if token[0].lower() in "ymdhs"}
    lowered = [token.lower() for token in tokens]
    if {"mmm", "mmmm", "ddd", "dddd"}.intersection(lowered) and not all(map(_is_english, tokens)):
        raise _UnknownFormatError
    kinds = ["", *(code[0] for code in codes.values()), ""]
    for order, (place, code) in enumerate(codes.items()):
        if code in ("m", "mm") and (kinds[order] == "h" or kinds[order + 2] == "s"):
            lowered[place] = code.replace("m", "n")
    parts = _parts(moment, twelve_hours="am/pm" in lowered)
    return "".join(parts.get(code) or _literal(token) for code, token in zip(lowered, tokens, strict=True))


def _is_english(token: str) -> bool:
    locale = _CURRENCY.fullmatch(token)
    return not locale or bool(_ENGLISH.fullmatch(locale[2] or "en"))


def _parts(moment: datetime, twelve_hours: bool) -> dict[str, str]:
    """By format code, with `n` for minutes."""
    month, day = _MONTHS.split()[moment.month - 1], _DAYS.split()[moment.weekday()]
    hour = (moment.hour % 12 or 12) if twelve_hours else moment.hour
    numbers = {"m": moment.month, "d": moment.day, "h": hour, "n": moment.minute, "s": moment.second}
    return {
        **{code * width: f"{number:0{width}}" for code, number in numbers.items() for width in (1, 2)},
        **{"yy": f"{moment.year % 100:02}", "yyyy": str(moment.year), "am/pm": "AM" if moment.hour < 12 else "PM"},
        **{"mmm": month[:3], "mmmm": month, "ddd": day[:3], "dddd": day},
    }
