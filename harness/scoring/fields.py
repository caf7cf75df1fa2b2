"""Whether two spellings of a field agree, without being told what kind of field it is."""

import re
import unicodedata
from itertools import accumulate

from harness.core.text import normalize
from harness.scoring.amounts import Amount, parse_amount
from harness.scoring.dates import Date, read_dates

_LONG_NUMBER_DIGITS = 7
_MEANINGFUL_MARKS = "%‰+<>=±×÷≤≥"

_CLOSING_TIME = re.compile(r",? (?:at )?\d\d?:\d\d(?::\d\d)?(?: ?[ap]\.?m\.?)?$")
_TOKEN = re.compile(
    r"""
      (?<![\d.]) \d+ \. \d{1,3} (?! \.?\d | \ ?[ap]\.?m\b )  # a decimal, unlike 1.2.3 or 9.30 pm
    | (?: ^ | (?<=[$€£¥]) ) \. \d+                           # .5
    | \d+
    | (?<!\w) (?<!\d\ ) - (?= [$€£¥]? \d )                   # a minus sign, unlike a hyphen
    | (?<=\b[a-z]) [-\#] $                                   # A- and C#
    | (?P<other> . )
    """,
    re.VERBOSE,
)


def same_field(prediction: str, gold: str) -> bool:
    prediction, gold = _tidy(prediction), _tidy(gold)
    if prediction == gold:
        return True
    # A date is often printed with its time, and reading that too is no misreading of the date.
    gold_dates = read_dates(gold)
    dates = read_dates(_CLOSING_TIME.sub("", prediction) if gold_dates else prediction)
    amount, gold_amount = parse_amount(prediction), parse_amount(gold)
    # Two bare numbers are compared as numbers, though 20240131 could also be a date.
    both_numbers = amount and gold_amount and not amount.unit and not gold_amount.unit
    if dates and gold_dates and not both_numbers:
        return _same_date(dates, gold_dates)
    if amount and gold_amount:
        return _same_amount(amount, gold_amount)
    tokens, gold_tokens = _tokens(prediction), _tokens(gold)
    if tokens and tokens == gold_tokens:
        return True
    is_value = _is_punctuated_date(prediction, dates) or _is_punctuated_date(gold, gold_dates)
    return not is_value and _same_long_number(tokens, gold_tokens)


def _tidy(text: str) -> str:
    """Normalised, with the digits and separators of every script as ASCII."""
    text = normalize(text).replace("٫", ".").replace("٬", ",")
    return re.sub(r"\d", lambda digit: str(int(digit[0])), text)


def _is_punctuated_date(text: str, readings: list[Date]) -> bool:
    return bool(readings) and not text.isdigit()


def _same_date(readings: list[Date], gold_readings: list[Date]) -> bool:
    """An unambiguous gold settles how the prediction is read. Otherwise both are read day first."""
    if len(gold_readings) == 1:
        return gold_readings[0] in readings
    return readings[0] == gold_readings[0]


def _same_amount(amount: Amount, gold: Amount) -> bool:
    if amount.currencies and gold.currencies and amount.currencies.isdisjoint(gold.currencies):
        return False
    return amount.value == gold.value and _tokens(amount.unit) == _tokens(gold.unit)


def _tokens(text: str) -> list[str]:
    """Whole numbers, single letters and the marks that carry meaning. Spacing and punctuation go."""
    text = re.sub(r"^\+(?=\d)", "", text)
    marks = _MEANINGFUL_MARKS
    if re.fullmatch(r"\d+ ?[/:] ?\d+", text):  # a fraction is neither a time nor a range
        marks += "/:"
    return [token[0] for token in _TOKEN.finditer(text) if not token["other"] or _is_content(token[0], marks)]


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
