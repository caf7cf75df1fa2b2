"""Finds where an answer is printed, by matching it to OCR words or lines."""

import re
from collections.abc import Iterator, Sequence

from rapidfuzz import fuzz

from harness.core.example import Box, Word

MIN_SIMILARITY = 80
MIN_LETTERS_FOR_NEAR_MATCH = 6

_TOKEN = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d_]+")


def find_regions(answer: str, words: Sequence[Word]) -> list[Box]:
    """Each place where `answer` is printed, in the order of `words`, which should be reading order.

    Case, spacing and punctuation are ignored, and a match may span lines. If there is no exact match, a
    worded answer takes the nearest passage that is similar enough. Numbers and dates must match exactly.
    """
    parts = [_plain(part) for part in _TOKEN.findall(answer)]
    if not (wanted := "".join(parts)):
        return []
    tokens = [token for word in words for token in _tokens(word)]
    letters = sum(map(str.isalpha, wanted))
    runs = [run for run in _exact_runs(wanted, tokens) if letters or [token.text for token in run] == parts]
    if not runs and letters >= MIN_LETTERS_FOR_NEAR_MATCH:
        runs = list(_nearest_run(wanted, tokens))
    return [Box.around([edge for token in run for edge in token.box]) for run in runs]


def only_region(answers: Sequence[str], words: Sequence[Word]) -> Box | None:
    """The place of the first answer that is printed, unless it is printed in several."""
    places = next(filter(None, (find_regions(answer, words) for answer in answers)), [])
    return places[0] if len(places) == 1 else None


def _plain(text: str) -> str:
    return text.casefold().replace(",", "")


def _tokens(word: Word) -> Iterator[Word]:
    """Each token takes its share of the box, as if all characters were equally wide."""
    left, top, right, bottom = word.box
    for match in _TOKEN.finditer(word.text):
        start, end = (min(right, left + (right - left) * index / len(word.text)) for index in match.span())
        yield Word(_plain(match[0]), Box(start, top, end, bottom))


def _exact_runs(wanted: str, tokens: list[Word]) -> Iterator[list[Word]]:
    for first in range(len(tokens)):
        end, matched = first, 0
        while end < len(tokens) and wanted.startswith(tokens[end].text, matched):
            matched += len(tokens[end].text)
            end += 1
        if matched == len(wanted):
            yield tokens[first:end]


def _nearest_run(wanted: str, tokens: list[Word]) -> Iterator[list[Word]]:
    """The best window of the answer's length, with its ends then moved to the tokens that fit best."""
    owners = [index for index, token in enumerate(tokens) for _ in token.text]
    window = fuzz.partial_ratio_alignment(wanted, "".join(token.text for token in tokens))
    if window is None or window.dest_start == window.dest_end:
        return
    first, last = owners[window.dest_start], owners[window.dest_end - 1]
    shifts = range(-3, 4)
    runs = [tokens[max(0, first + early) : max(0, last + 1 + late)] for early in shifts for late in shifts]

    def similarity(run: list[Word]) -> float:
        return fuzz.ratio(wanted, "".join(token.text for token in run))

    if similarity(best := max(runs, key=similarity)) >= MIN_SIMILARITY:
        yield best
