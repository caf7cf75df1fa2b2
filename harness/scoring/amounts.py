"""Reads a number, with its currency or unit, from normalised text."""

import re
from dataclasses import dataclass
from decimal import Decimal

_MAX_CHARACTERS = 100

# Each currency's code, and its other spellings. Currencies may share one, as the dollars do.
_CURRENCIES = {
    "usd": "$ us$ dollar dollars",
    "aud": "$ a$ au$ dollar dollars",
    "cad": "$ c$ ca$ dollar dollars",
    "hkd": "$ hk$ dollar dollars",
    "nzd": "$ nz$ dollar dollars",
    "sgd": "$ s$ dollar dollars",
    "twd": "$ nt$ 元",
    "mxn": "$ peso pesos",
    "brl": "r$",
    "eur": "€ euro euros",
    "gbp": "£",
    "chf": "sfr",
    "dkk": "kr",
    "nok": "kr",
    "sek": "kr",
    "pln": "zł",
    "czk": "kč",
    "rub": "₽ руб",
    "uah": "₴ грн",
    "ils": "₪",
    "aed": "dirham dirhams",
    "ngn": "₦",
    "zar": "rand",
    "inr": "₹ rs rupee rupees",
    "myr": "rm ringgit",
    "idr": "rp rupiah",
    "php": "₱ peso pesos",
    "thb": "฿ baht บาท",
    "vnd": "₫",
    "cny": "¥ rmb yuan 元",
    "jpy": "¥ yen 円",
    "krw": "₩ 원",
}
_SPELLINGS = {code: {code, *others.split()} for code, others in _CURRENCIES.items()}
_CURRENCY = "|".join(map(re.escape, sorted(set().union(*_SPELLINGS.values()), key=lambda s: (-len(s), s))))

_AMOUNT = re.compile(
    rf"(?P<sign>[-+])? ?(?:(?P<before>{_CURRENCY})(?:(?<=[a-z])[.:])? ?(?P<inner_sign>[-+])? ?)?"
    r"(?P<number>\d[\d.,' ]*\d|\d|\.\d+)(?P<rest>\D*)"
)
_CURRENCY_AFTER = re.compile(rf" ?\(?({_CURRENCY})\)?")
_NUMBER_FORMS = tuple(
    re.compile(form)
    for form in (
        r"(\d*)(?:\.(\d+))?",  # 1234.5
        r"([1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d+))?",  # 1,234.5 and 1,23,456.5
        r"([1-9]\d{0,2}(?:[ ']\d{3})+)(?:[.,](\d+))?",  # 1 234,5 and 1'234.5
        r"([1-9]\d{0,2}(?:\.\d{3})+)(?:,(\d+))?",  # 1.234,5
        r"(\d+),(\d{1,3})",  # 1234,5
    )
)


@dataclass(frozen=True)
class Amount:
    value: Decimal
    currencies: frozenset[str]
    """Those that its sign or name can stand for; empty if it has none."""
    unit: str
    """Any other text after the number."""


def parse_amount(text: str) -> Amount | None:
    """The amount that the whole of `text` states. An identifier such as "007" states none."""
    if len(text) > _MAX_CHARACTERS:
        return None
    text = text.strip("\"'*=: ").rstrip(".,")
    bracketed = text.startswith("(") and text.endswith(")")
    match = _AMOUNT.fullmatch(text[1:-1].strip() if bracketed else text)
    if not match or (value := _parse_number(match["number"])) is None:
        return None
    currency, unit = match["before"], match["rest"].strip()
    if not currency and (after := _CURRENCY_AFTER.fullmatch(unit)):
        currency, unit = after[1], ""
    # Tills print a minus after the number, and accounts put a loss in brackets.
    in_the_red = unit == "-" or (bracketed and (currency or value.as_tuple().exponent != 0))
    if in_the_red or "-" in (match["sign"], match["inner_sign"]):
        value = value.copy_negate()
    return Amount(value, frozenset(code for code in _SPELLINGS if currency in _SPELLINGS[code]), unit)


def _parse_number(text: str) -> Decimal | None:
    if re.fullmatch(r"0\d+", text):
        return None
    text = re.sub(r" ?([.,]) ?", r"\1", text) if "." in text else text
    for form in _NUMBER_FORMS:
        if match := form.fullmatch(text):
            return Decimal(re.sub(r"\D", "", match[1]) + "." + (match[2] or ""))
    return None
