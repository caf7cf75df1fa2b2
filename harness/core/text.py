"""Text as people compare it."""

import re
import unicodedata

_DIRECTION_MARKS = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
_PLAIN_MARKS = str.maketrans(
    dict.fromkeys("‘’‚‛ʼ´`", "'")
    | dict.fromkeys("“”„‟", '"')
    | dict.fromkeys("‐‑‒–—―−", "-")
    | dict.fromkeys("\u00ad\u200b\u2060\ufeff" + _DIRECTION_MARKS, "")
)
_NUMBER_MARKS = str.maketrans("٫٬،٪′", ".,,%'")


def normalize(text: str) -> str:
    """`text` in lower case, with single spaces, plain quotes and dashes, and one Unicode form."""
    return _plain(_plain(text).casefold()).replace("i\u0307", "i")  # Turkish İ folds to an i with a second dot


def plain_numbers(text: str) -> str:
    """As `normalize`, but in its own case, and with the digits and separators of every script as ASCII."""
    return re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), _plain(text).translate(_NUMBER_MARKS))


def _plain(text: str) -> str:
    if text.isascii():
        return " ".join(text.replace("`", "'").split())
    # Spaced first, or "1½" would become "11/2" and "10²" "102".
    spaced = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞¹²³⁰⁴-⁹])", " ", text.translate(_PLAIN_MARKS))
    return " ".join(unicodedata.normalize("NFKC", spaced).translate(_PLAIN_MARKS).replace("⁄", "/").split())
