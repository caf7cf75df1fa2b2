"""Text as people compare it."""

import re
import unicodedata

_PLAIN_MARKS = str.maketrans(
    dict.fromkeys("‘’‚‛ʼ´`", "'")
    | dict.fromkeys("“”„‟", '"')
    | dict.fromkeys("‐‑‒–—―−", "-")
    | dict.fromkeys("\u00ad\u200b\u200e\u200f\u2060\ufeff", "")
)


def normalize(text: str) -> str:
    """`text` in lower case, with single spaces, plain quotes and dashes, and one Unicode form."""
    # Spaced first, or "1½" would become "11/2" and "10²" "102".
    spaced = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞¹²³⁰⁴-⁹])", " ", text.translate(_PLAIN_MARKS))
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", spaced).casefold())
    return " ".join(folded.translate(_PLAIN_MARKS).replace("⁄", "/").split())
