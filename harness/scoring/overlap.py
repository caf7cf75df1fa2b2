"""The judge's lexical stand-in: how far two free-form answers use the same words."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from harness.core.refusals import is_refusal
from harness.core.text import normalize
from harness.scoring.fields import same_field

_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[{_UNSPACED}]|\d+(?:[.,:]\d+)*|[^\s\d!-/:-@\[-`{{-~\u2000-\u206f\u3000-\u303f{_UNSPACED}]+")
_FILLERS = {"a", "an", "the", "it", "its", "is", "are"}
_SIDES = {"left", "right"}


def word_overlap(prediction: str, gold: str, columns: Mapping[str, Any] | None = None) -> float:
    """Token F1, except where one word decides: a number that is missing, or the wrong side."""
    if same_field(prediction, gold, columns) or (is_refusal(prediction) and is_refusal(gold)):
        return 1.0
    said, wanted = _tokens(prediction), _tokens(gold)
    sides = [_SIDES & tokens.keys() for tokens in (said, wanted)]
    if all(sides) and sides[0].isdisjoint(sides[1]):
        return 0.0
    if any(token[0].isdecimal() and token not in said for token in wanted):
        return 0.0
    return _f1(said, wanted)


def token_f1(prediction: str, golds: Iterable[str]) -> float:
    """The best over the golds, on normalised words without punctuation or articles."""
    return max(
        1.0 if normalize(prediction) == normalize(gold) else _f1(_tokens(prediction), _tokens(gold)) for gold in golds
    )


def _f1(said: Counter[str], wanted: Counter[str]) -> float:
    shared = (said & wanted).total()
    return 2 * shared / (said.total() + wanted.total()) if shared else 0.0


def _tokens(text: str) -> Counter[str]:
    """The last word is never a filler, as in "gate A"."""
    words = _TOKEN.findall(normalize(text).replace("'", ""))
    return Counter([*(word for word in words[:-1] if word not in _FILLERS), *words[-1:]])
