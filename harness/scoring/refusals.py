"""Which answers are labelled 0 for declining, before any scorer sees them."""

import re

from harness.core.example import Example
from harness.core.refusals import is_refusal
from harness.core.text import normalize

LONGEST_STRUCTURED_REFUSAL = 300
_OPENING_WORDS = 3
_NEGATION = re.compile(r"\b(?:no|not|none|nothing|nowhere|cannot|cant|unable|unclear|n/a)\b|n't\b")


def declines(example: Example, answer: str) -> bool:
    """Whether `answer` is a refusal, and no gold reads like one."""
    if not is_refusal(answer) or any(map(is_refusal, example.answers)):
        return False
    return not (example.structured and _is_transcription(example, answer))


def has_negative_gold(example: Example) -> bool:
    """Whether a refusal might mean what a gold does, as with "no sign here". Only a judge can tell."""
    return any(_NEGATION.search(normalize(gold)) for gold in example.answers)


def _is_transcription(example: Example, answer: str) -> bool:
    """A page may open with any words."""
    opening = " ".join(normalize(answer).split()[:_OPENING_WORDS])
    return len(answer) > LONGEST_STRUCTURED_REFUSAL or any(opening in normalize(gold) for gold in example.answers)
