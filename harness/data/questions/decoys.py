"""Text that an image does not show, for an unanswerable twin to quote."""

from random import Random

from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import extractOne

from harness.data.questions.page import Page

MAX_LIKENESS = 0.6
MAX_WORDS = 3

WORDS = (
    "almond", "autumn", "bakery", "bicycle", "blossom", "canyon", "chimney", "compass", "copper", "cottage",
    "dolphin", "falcon", "ferry", "glacier", "granite", "harvest", "juniper", "kettle", "lantern", "laundry",
    "lighthouse", "magnolia", "meadow", "nursery", "orbit", "pebble", "pottery", "pumpkin", "quarry",
    "saddle", "saffron", "timber", "trumpet", "tulip", "velvet", "vineyard", "walnut", "willow", "workshop",
)  # fmt: skip


def decoy(page: Page, like: str, rng: Random) -> str | None:
    """Words that are like none on the page, in the case and number of `like`. None if too few are left."""
    count = min(len(like.split()), MAX_WORDS)
    chosen: list[str] = []
    for word in rng.sample(WORDS, len(WORDS)):
        if not page.shows(word) and not _has_lookalike(page, word):
            chosen.append(word)
        if len(chosen) == count:
            return _in_case_of(like, " ".join(chosen))
    return None


def _has_lookalike(page: Page, word: str) -> bool:
    scorer = Levenshtein.normalized_similarity
    return extractOne(word, page.vocabulary, scorer=scorer, score_cutoff=MAX_LIKENESS) is not None


def _in_case_of(model: str, text: str) -> str:
    if model.isupper():
        return text.upper()
    return text if model.islower() else text.title()
