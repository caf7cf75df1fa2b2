"""The user's API key: where it is found, and how it is kept out of what we print and store."""

import os

from harness.core.errors import HarnessError

VARIABLES = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
"""In the order in which google-genai reads them."""
SHORTEST_KEY = 8
"""A shorter one is a proxy's placeholder, and hiding it would garble ordinary words."""
WITHOUT_GEMINI = "or go on without Gemini with --gemini none"


def find_key() -> str:
    """The key, or an empty string."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in VARIABLES)), "")


def require_key() -> str:
    if not (key := find_key()):
        raise HarnessError(f"Gemini needs a key; set GEMINI_API_KEY, {WITHOUT_GEMINI}")
    if not (key.isascii() and key.isprintable()):
        raise HarnessError(
            f"the Gemini key holds a line break or a character that is not ASCII; set it again, {WITHOUT_GEMINI}"
        )
    return key


def without_key(text: str) -> str:
    key = find_key()
    return text.replace(key, "***") if len(key) >= SHORTEST_KEY else text
