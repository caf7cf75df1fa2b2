"""Whether two spellings of a field agree, as dates, amounts or text. Currencies come from price-parser and Babel."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from harness.core.dates import EVIDENT, Readings, date_under, read_dates
from harness.core.golds import DATE_ORDER, DECIMAL_MARK
from harness.core.text import normalize, plain_numbers

if TYPE_CHECKING:
    from babel import Locale

# Text.
_LONG_NUMBER_DIGITS = 7
_MEANINGFUL_MARKS = "%‰+<>=±×÷≤≥^~&"
_GREEK_IN_CAPITALS = str.maketrans("άέήίόύώΐΰ", "αεηιουωϊϋ")

_QUOTED = re.compile(r"""(?<!\w)(["'])(.{1,200}?)\1(?!\w)""")
_ADDRESS = re.compile(
    r"\w@[\w-]+\.[a-z]|://|\bwww\.|^@\w|^\d{1,3}(?:\.\d{1,3}){3}$"
    r"|^\w[\w.-]*\.(?:com|org|net|edu|gov|info|(?<=...\.)(?!co\b)[a-z]{2}|pdf|docx?|xlsx?|csv|txt|jpe?g|png)(?:/\S*|\.)?$"
)
_TOKEN = re.compile(
    r"""
      (?<![\d.]) \d+ \. \d{1,3} (?! \.?\d | \ ?[ap]\.?m\b )  # a decimal, unlike 1.2.3 or 9.30 pm
    | (?: ^ | (?<=[$€£¥]) ) \. \d+                           # .5
    | \d+
    | (?<!\w) (?<!\d\ ) - (?= [$€£¥]? \d )                   # a minus sign, unlike a hyphen
    | ^ - (?= [^\W\d]{1,3} \ ? [$€£¥]? \d )                  # -XY 12
    | (?: (?<=\d[.,]\d\d) | (?<=[$€£¥]) ) - (?= \ ?[$€£¥]? $ ) # total 12.50-
    | \( (?= \d{1,3} (?: [.,]\d+ )+ \ ?[$€£¥%]? \) | [$€£¥] \d [\d.,]* \) ) | (?<=[$€£¥]) \( (?=\d)  # a loss
    | (?<=\d) (?: " | '(?!s) | °$ | \*(?=\d) )               # inches and feet, unlike 1990's
    | (?: (?<=\b[a-z]) | (?<=\b[a-z]{2}) ) [-\#] $           # A-, AB- and C#
    | (?P<other> . )
    """,
    re.VERBOSE,
)

# Amounts.
_MAX_CHARACTERS = 100
_MORE_SPELLINGS = {
    **{"AED": "Dh Dhs", "BRL": "reais", "CAD": "CDN$ CAN$", "CHF": "SFr", "CNY": "RMB 元 圆", "DZD": "DA"},
    **{"EGP": "E£", "GBP": "stg sterling poundssterling", "GHS": "GH¢", "HRK": "kn", "ILS": 'NIS ש"ח ש״ח'},
    **{"INR": "रु Re", "KES": "KShs", "KZT": "тг", "MAD": "DH Dhs", "MMK": "Ks", "MXN": "MN", "NGN": "N"},
    **{"PLN": "zl złotych", "RUB": "р", "THB": "บาท", "TWD": "元 圓 NT", "UAH": "грн", "USD": "U$S U$D"},
    **{"UZS": "so'm сум", "VND": "VNĐ đồng"},
}
"""Common ones that neither library ties to their currency."""
_ALSO_WORDS = {"all", "amd", "bob", "cup", "gel", "mop", "pen", "sos", "top"}
_CLOSED_BY_A_DASH = {"JPY", "KRW"}

_AMOUNT = re.compile(r"(?P<before>\D*?)(?P<number>\d[\d.,' ]*\d|\d|(?<![^\W\d])\.\d+)(?P<after>\D*)")
_CLOSING_DASH = re.compile(r"^ ?[.,:/] ?(?:-+|=)")
_RESPELLINGS = {
    r"^([\"'])(.*)\1\.?$": r"\2",
    r"^[*=: ]+|[.,]*[*=: ]*$": "",
    r"(?<=\d)([€$]) ?(\d\d)$": r",\2\1",  # 35€99
    r"(?<=\.\d{3}),-+": ",00",  # 1.899,-
    r"(?<=\d)·(?=\d\d$)": ".",  # £4·20
    r"(?<=\d)ー$": "-",
    r"(?<=[元円圆圓])[整正也]$|(?<=/-) ?(?i:only)$|^金(?=\d.*円)": "",  # these guard a cheque against additions
}
_SCALE = re.compile(r"(?:thousand|[mb]illion|mn|bn|bps|pp|[kmx])s?", re.IGNORECASE)
_MINUS = "-▲△"
_THOUSANDS_OR_DECIMAL = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_NUMBER_FORMS = tuple(
    re.compile(form)
    for form in (
        r"(\d*)(?:[.,](\d+))?",  # 1234.5 and 1234,5
        r"([1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d+))?",  # 1,234.5 and 1,23,456.5
        r"([1-9]\d{0,2}(?:[ ']\d{3})+)(?:[.,](\d+))?",  # 1 234,5 and 1'234.5
        r"([1-9]\d{0,2}(?:\.\d{3})+)(?:,(\d+))?",  # 1.234,5
    )
)


@dataclass(frozen=True)
class Amount:
    number: str
    """As it is written, with no sign."""
    negative: bool
    currencies: frozenset[str]
    """Those that its sign or name can stand for; empty if it has none."""
    unit: str
    """Any other text after the number, normalised."""

    def value(self, decimal_comma: bool = False) -> Decimal | None:
        """`None` for 1.250 with no currency or measure, unless the field is known to have a decimal comma."""
        number = self.number
        if unclear := _THOUSANDS_OR_DECIMAL.fullmatch(number):
            if unclear[1] == "." and not (decimal_comma or self.currencies or _key(self.unit) in _money().units):
                return None
            number = number.replace(unclear[1], "" if self._groups(unclear[1], decimal_comma) else ".")
        whole, fraction = _split(number) or ("", "")
        return Decimal(f"{'-' * self.negative}{whole}.{fraction}")

    @property
    def in_thousandths(self) -> bool:
        """Whether its currency has three decimals."""
        return bool(self.currencies) and self.currencies <= _money().in_thousandths

    @property
    def has_decimal_comma(self) -> bool:
        return bool(re.search(r",\d\d?$", self.number))

    def _groups(self, mark: str, decimal_comma: bool) -> bool:
        """Whether a lone mark before three digits sets off thousands."""
        if self.in_thousandths:
            return False
        if mark == ",":
            return not decimal_comma or bool(self.currencies)
        return decimal_comma or bool(self.currencies and self.currencies & _money().with_dotted_thousands)


def same_field(prediction: str, gold: str, columns: Mapping[str, Any] | None = None) -> bool:
    """`columns` may give the field's `date_order` and `decimal_mark`."""
    prediction, gold, columns = plain_numbers(prediction), plain_numbers(gold), columns or {}
    if normalize(prediction) == normalize(gold):
        return True
    dates, gold_dates = read_dates(prediction), read_dates(gold)
    amount, gold_amount = parse_amount(prediction), parse_amount(gold)
    # Two bare numbers are compared as numbers, though 20240131 could also be a date.
    both_numbers = amount and gold_amount and not amount.unit and not gold_amount.unit
    if dates and gold_dates and not both_numbers:
        return _same_date(dates, gold_dates, columns.get(DATE_ORDER))
    if amount and gold_amount:
        return _same_amount(amount, gold_amount, columns.get(DECIMAL_MARK) == ",")
    if (lone := amount or gold_amount) and not lone.unit and (lone.negative or lone.has_decimal_comma):
        return False
    is_date = (dates and not prediction.isdigit()) or (gold_dates and not gold.isdigit())
    return _same_text(prediction, gold, may_regroup=not is_date)


def _same_date(readings: Readings, gold_readings: Readings, order: str | None) -> bool:
    """With no order, the day comes first. In a field of mixed orders, an unclear date equals only its own numbers."""
    day, gold = (date_under(each, order or "dmy") for each in (readings, gold_readings))
    if not day or not gold:
        shared = readings.keys() & gold_readings.keys()
        return not day and not gold and all(readings[key] == gold_readings[key] for key in shared)
    meant = [day, readings.get("ymd", day)] if not order and gold_readings.keys() == {EVIDENT} else [day]
    # A date is often printed with its time, and reading that too is no misreading of the date.
    return any(gold in (each, each._replace(time="")) for each in meant)


def _same_amount(amount: Amount, gold: Amount, decimal_comma: bool) -> bool:
    if amount.currencies and gold.currencies and amount.currencies.isdisjoint(gold.currencies):
        return False
    if _tokens(f"0{amount.unit}") != _tokens(f"0{gold.unit}"):
        return False
    if (amount.number, amount.negative) == (gold.number, gold.negative):
        return True
    if amount.in_thousandths or gold.in_thousandths:
        amount, gold = (replace(each, currencies=amount.currencies or gold.currencies) for each in (amount, gold))
    value = amount.value(decimal_comma)
    return value is not None and value == gold.value(decimal_comma)


def _same_text(prediction: str, gold: str, may_regroup: bool) -> bool:
    if re.sub(r"\D", "", prediction) != re.sub(r"\D", "", gold):
        return False
    for texts in _foldings(prediction, gold):
        tokens, gold_tokens = map(_tokens, texts)
        if (tokens and tokens == gold_tokens) or (may_regroup and _same_long_number(tokens, gold_tokens)):
            return True
    return False


def _foldings(*texts: str) -> list[list[str]]:
    """The ways to ignore case: the capital of Turkish ı is I, and Greek capitals have no accents."""
    found = [[normalize(text) for text in texts]]
    if any("ı" in text for text in texts):
        found.append([normalize(text.replace("I", "ı")) for text in texts])
    if any(text.isupper() and not text.isascii() for text in texts):
        found.append([text.translate(_GREEK_IN_CAPITALS) for text in found[0]])
    return found


def _tokens(text: str) -> list[str]:
    """Whole numbers, single letters and the marks that carry meaning. Spacing and other punctuation go."""
    text = _QUOTED.sub(r"\2", re.sub(r"^\+(?=\d)", "", text.replace("''", '"')))
    marks = _MEANINGFUL_MARKS
    if re.fullmatch(r"\d+ ?(?:: ?\d+|/ ?\d+\D*)", text):  # a fraction is neither a time nor a range
        marks += "/:"
    if _ADDRESS.search(text := text.replace(" @ ", "@")):
        text = " ".join(map(_spelt_out, text.split()))
    return [token[0] for token in _TOKEN.finditer(text) if not token["other"] or _is_content(token[0], marks)]


def _spelt_out(word: str) -> str:
    """Inside an e-mail or web address every mark matters, so each is swapped for a symbol that is kept."""
    return word.strip("<>()[]*.,;:/").translate(str.maketrans("._-@/", "␀␁␂␃␄")) if _ADDRESS.search(word) else word


def _is_content(character: str, marks: str) -> bool:
    category = unicodedata.category(character)
    if category == "So":  # arrows and ticks say something, unlike these
        return character not in "®©°"
    return category[0] in "LMN" or category == "Sc" or character in marks or "←" <= character <= "⇿"


def _same_long_number(tokens: list[str], gold_tokens: list[str]) -> bool:
    """Whether these are one phone, card or serial number, of which one only has more breaks."""
    text = "".join(tokens)
    if text != "".join(gold_tokens) or not re.fullmatch(rf"[a-z]{{0,4}}\d{{{_LONG_NUMBER_DIGITS},}}", text):
        return False
    breaks, gold_breaks = set(accumulate(map(len, tokens))), set(accumulate(map(len, gold_tokens)))
    return breaks <= gold_breaks or gold_breaks <= breaks


def parse_amount(text: str) -> Amount | None:
    """The amount that the whole of `text` states. An identifier such as "007" or "INV-7" states none."""
    if len(text) > _MAX_CHARACTERS:
        return None
    text = plain_numbers(text)
    for pattern, replacement in _RESPELLINGS.items():
        text = re.sub(pattern, replacement, text)
    if re.fullmatch(r"-?\d(?:\.\d+)?[eE][+-]\d\d?", text):
        text = f"{Decimal(text):f}"
    if not (match := _AMOUNT.fullmatch(text)):
        return None
    number = re.sub(r" ?([.,]) ?" if "." in match["number"] else " (,) ", r"\1", match["number"])
    if re.fullmatch(r"0\d+", number) or not _split(number):
        return None
    before, after, bracketed = _without_brackets(match["before"], _CLOSING_DASH.sub("", match["after"]))
    first, last = before.strip(f"{_MINUS}+ "), after.strip("- ")
    if first == "%" and not last:  # as Turkish has it
        first, last = "", first
    currencies = _currencies_before(first, number, glued=before.endswith(first))
    if first and not currencies:
        return None
    named = _currencies_after(last, number) or _currencies_after(last and first and last + first, number)  # $5 US
    if named and (not currencies or named & currencies):
        currencies, last = named & currencies or named, ""
    # Tills print a minus after the number, and accounts put a loss in brackets. A Japanese price ends in a dash.
    trailing = "-" in (after[:1], after[-1:]) and last in ("", "%")
    closed = "." not in number and bool(currencies & _CLOSED_BY_A_DASH)
    counted = last[:1].isalpha() and not _SCALE.fullmatch(last)
    aside = number.isdecimal() and not currencies and (counted or re.fullmatch(r"(19|20)\d\d", number))
    negative = before.strip("+ ") != first and bool(set(before) & set(_MINUS))
    return Amount(
        number, negative or (trailing and not closed) or (bracketed and not aside), currencies, normalize(last)
    )


def _split(number: str) -> tuple[str, str] | None:
    """The digits before and after the decimal mark."""
    match = next(filter(None, (form.fullmatch(number) for form in _NUMBER_FORMS)), None)
    return match and (re.sub(r"\D", "", match[1]), match[2] or "")


def _without_brackets(before: str, after: str) -> tuple[str, str, bool]:
    if before.count("(") > before.count(")") and ")" in after:
        return before.replace("(", "", 1), "".join(after.rsplit(")", 1)).strip(), True
    return before, after.strip(), False


def _currencies_before(text: str, number: str, glued: bool) -> frozenset[str]:
    """Letters before a whole number may as well make a code, such as B12 or CF1234."""
    if not text:
        return frozenset()
    money, key = _money(), _key(text)
    if number.isdecimal() and key.isalpha():
        is_code = key.isascii() and glued and not text.endswith((".", ":")) and key not in money.glued
        if is_code or _is_weak(key):
            return frozenset()
    by_name = money.by_name if re.search(r"[.,]\d\d$", number) else {}
    return money.by_symbol.get(key) or by_name.get(key) or _named_twice(key)


def _currencies_after(text: str, number: str) -> frozenset[str]:
    """A unit wins over a currency, but for "Ft" and "12,50 KM"."""
    if not text:
        return frozenset()
    money, key = _money(), _key(text)
    if key in money.units:
        if not (len(key) == 2 and (text.istitle() or (text.isupper() and re.search(r",\d\d$", number)))):
            return frozenset()
    elif number.isdecimal() and key.isascii() and _is_weak(key):
        return frozenset()
    return money.by_symbol.get(key) or money.by_name.get(key) or _named_twice(key)


def _is_weak(key: str) -> bool:
    return key in _ALSO_WORDS or (len(key) == 1 and key.isascii() and key.isalpha())


def _named_twice(key: str) -> frozenset[str]:
    """A code and a sign together, as in "USD $"."""
    for code, sign in ((key[:3], key[3:]), (key[-3:], key[:-3])):
        if code.upper() in _money().by_symbol.get(sign, ()):
            return frozenset([code.upper()])
    return frozenset()


def _key(spelling: str) -> str:
    return re.sub(r"[ .:()]", "", normalize(spelling))


class _Money(NamedTuple):
    by_symbol: dict[str, frozenset[str]]
    by_name: dict[str, frozenset[str]]
    """Currency codes, by the `_key` of a spelling."""
    glued: set[str]
    """The spellings that some country writes with no space before the number."""
    units: set[str]
    in_thousandths: set[str]
    with_dotted_thousands: set[str]


@cache
def _money() -> _Money:
    from babel.numbers import get_currency_precision
    from price_parser._currencies import CURRENCIES
    from price_parser.parser import SAFE_CURRENCY_SYMBOLS

    symbols: dict[str, set[str]] = defaultdict(set)
    names: dict[str, set[str]] = defaultdict(set)
    for code, info in CURRENCIES.items():
        symbols[code] |= {code, info["s"], info["sn"], *info.get("sn2", ()), *_MORE_SPELLINGS.get(code, "").split()}
        names[code] |= {info["n"], info["np"]}
        if not code.startswith("X"):  # gold, accounting units and the like
            names[code] |= {info["n"].split()[-1], info["np"].split()[-1]}
    glued, dotted = set(CURRENCIES), {code for code in CURRENCIES if not get_currency_precision(code)}
    for locale, own in _countries():
        for code, symbol in locale.currency_symbols.items():
            if code in (*own, "USD", "EUR") or "Sc" in map(unicodedata.category, symbol):
                symbols[code].add(symbol)
        for code in own:
            symbols[code].add(code)
            local = {locale.currencies.get(code, code), *locale._data["currency_names_plural"].get(code, {}).values()}
            names[code] |= local | {word for name in local if not (word := name.split()[-1]).isascii()}
            if locale.currency_formats["standard"].pattern.startswith("¤#"):
                glued.add(locale.currency_symbols.get(code, code))
            if locale.number_symbols["latn"]["decimal"] == ",":
                dotted.add(code)
    by_name = _by_key(names)
    others = {key: by_name.get(key, frozenset([key])) for key in map(_key, SAFE_CURRENCY_SYMBOLS)}
    return _Money(
        by_symbol=others | _by_key(symbols),
        by_name=by_name,
        glued=set(map(_key, glued)),
        units=_units(),
        in_thousandths={code for code in symbols if get_currency_precision(code) == 3},
        with_dotted_thousands=dotted | others.keys(),
    )


def _countries() -> Iterator[tuple["Locale", list[str]]]:
    """Each country in each of its official languages, with the currencies that it has used since 2020."""
    from babel import Locale, UnknownLocaleError
    from babel.core import get_global
    from babel.languages import get_official_languages
    from babel.numbers import get_territory_currencies

    for country in get_global("territory_languages"):
        for language in get_official_languages(country, de_facto=True):
            try:
                locale = Locale.parse(f"{language}_{country}")
            except UnknownLocaleError:  # Babel has no data for it
                continue
            yield locale, get_territory_currencies(country, date(2020, 1, 1), date.max)


def _units() -> set[str]:
    """English units, such as "ft" and "pounds"."""
    from babel import Locale

    units = Locale("en")._data["unit_patterns"].values()
    patterns = (pattern for unit in units for width in ("long", "short") for pattern in unit.get(width, {}).values())
    return {_key(pattern.replace("{0}", "")) for pattern in patterns}


def _by_key(spellings: dict[str, set[str]]) -> dict[str, frozenset[str]]:
    codes = defaultdict(set)
    for code, own in spellings.items():
        for key in filter(None, map(_key, own)):
            codes[key].add(code)
    return {key: frozenset(own) for key, own in codes.items()}
