"""A small page, and ways to ask about it."""

from dataclasses import replace

from harness.core.example import Box, Decoding, Prompt, Word
from harness.core.needs import GREEDY
from harness.models import ImageRequests, Request
from tests.pictures import as_media, sign

KINDS = ("donut", "udop", "layoutlmv3")
QUESTION = "What is the total?"
INSTRUCTION = "\nAnswer briefly."
IMAGE = sign("TOTAL 9.00", (120, 160))
TEXTS = ["Corner", "Shop", "Tea", "4.50", "TOTAL", "9.00"]
THOUSANDTHS = [[100 + 400 * (n % 2), 50 + 300 * (n // 2), 400 + 400 * (n % 2), 200 + 300 * (n // 2)] for n in range(6)]
WORDS = tuple(Word(text, Box(*(side / 1000 for side in box))) for text, box in zip(TEXTS, THOUSANDTHS, strict=True))
PROMPT = Prompt(
    as_media(IMAGE), QUESTION + INSTRUCTION, Decoding(max_new_tokens=5), words=WORDS, instruction=INSTRUCTION
)


def ask(backend, *needs, seed=0, timed=(), **changes):
    request = Request(replace(PROMPT, **changes), (GREEDY, *needs), seed=seed, timed=timed)
    [[outcome]] = backend.collect([ImageRequests(request.prompt.media, [request])])
    return outcome


def values(backend, *needs, **changes):
    outcome = ask(backend, *needs, **changes)
    assert outcome.error is None
    return outcome.values
