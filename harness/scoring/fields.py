"""Whether two spellings of a field agree, without being told what kind of field it is."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

from harness.core.dates import EVIDENT, Readings, date_under, read_dates
from harness.core.golds import DATE_ORDER, DECIMAL_MARK
from harness.core.text import normalize, plain_numbers
from harness.scoring.amounts import Amount, parse_amount

_LONG_NUMBER_DIGITS = 7
_MEANINGFUL_MARKS = "%‰+<>=±×÷≤≥^~&"
_GREEK_IN_CAPITALS = str.maketrans("άέήίόύώΐΰ", "αεηιουωϊϋ")

_QUOTED = re.compile(r"""(?<!\w)(["'])(.{1,200}?)\1(?!\w)""")
_ADDRESS = re.compile(r"\w@[\w-]+\.[a-z]|://|\bwww\.|^[\w.-]+\.(?:com|org|net|edu|gov)\.?$")
_TOKEN = re.compile(
    r"""
      (?<![\d.]) \d+ \. \d{1,3} (?! \.?\d | \ ?[ap]\.?m\b )  # a decimal, unlike 1.2.3 or 9.30 pm
    | (?: ^ | (?<=[$€£¥]) ) \. \d+                           # .5
    | \d+
    | (?<!\w) (?<!\d\ ) - (?= [$€£¥]? \d )                   # a minus sign, unlike a hyphen
    | ^ - (?= [^\W\d]{1,3} \ ? [$€£¥]? \d )                  # -XY 12
    | (?<=\d[.,]\d\d) - $                                    # total 12.50-
    | \( (?= [$€£¥]? \d{1,3} (?: ,\d{3} )* (?: ,\d{3} | \.\d+ ) \) )  # a loss: (1,240)
    | (?<=\d) (?: " | '(?!s) )                               # inches and feet, unlike 1990's
    | (?<=\b[a-z]) [-\#] $                                   # A- and C#
    | (?P<other> . )
    """,
    re.VERBOSE,
)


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
    if re.fullmatch(r"\d+ ?(?:: ?\d+|/ ?\d+(?: \D+)?)", text):  # a fraction is neither a time nor a range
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
