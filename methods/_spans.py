"""The stretches of a page's OCR text that could be an answer, and how alike each is to a given one."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from harness.core.example import Box
from harness.core.method import Scores
from harness.core.ocr import KEPT_PAGES, PageText, TextLine
from harness.core.text import normalize, plain_numbers

MOST_TOKENS, MOST_LINES = 8, 6
"""In a span. One that starts or ends its line may have any number of tokens."""
FOUND = 0.6
"""A span with this likeness to an answer is taken to be where it was read."""

_UNSPACED = "[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]"
_LETTER = r"[^\W\d_]"
_BREAK = re.compile(
    rf"(?:\s|(?<!\d)[:：]|[:：](?!\d))+|(?<={_LETTER})(?=\d)|(?<=\d)(?={_LETTER})"
    rf"|(?=[(（]|{_UNSPACED})|(?<=[)）]|{_UNSPACED})"
)
_BETWEEN_DIGITS = re.compile(r"(?<=\d)\s*[^\w\s]\W*(?=\d)")
_NEGATIVE = re.compile(r"[^\w-]*-[^\w-]*\d")


class PageToken(NamedTuple):
    """A word, or the part of one on either side of a colon, a bracket or a change from letters to digits."""

    text: str
    key: str
    box: Box
    line: int
    start: int
    end: int
    """Its place in the line's text."""


class TextSpan(NamedTuple):
    text: str
    first: int
    last: int
    """Its tokens."""


def match_key(text: str) -> str:
    """What two readings of one text share: its letters and digits, any minus, and where a number is divided."""
    plain = normalize(plain_numbers(text))
    parts = ("".join(filter(_is_written, part)) for part in _BETWEEN_DIGITS.split(plain))
    return ("-" if _NEGATIVE.match(plain) else "") + ".".join(parts)


@lru_cache(maxsize=2**16)
def _is_written(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN"


def digits_of(key: str) -> str:
    return re.sub(r"\D", "", key)


def likeness(one: str, other: str) -> float:
    """From 0 to 1, by the edit distance of their keys. Nothing is like an empty text."""
    keys = match_key(one), match_key(other)
    return Levenshtein.normalized_similarity(*keys) if all(keys) else 0.0


def token_places(text: str) -> Iterator[tuple[int, int]]:
    edges = [0, *(edge for found in _BREAK.finditer(text) for edge in found.span()), len(text)]
    return ((start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end)


class PageLayout:
    """A page's lines in reading order, their tokens, and its spans."""

    def __init__(self, page: PageText) -> None:
        rows = _rows([line for line in page if match_key(line.text)])
        self.lines = [line for row in rows for line in row]
        self.row_of = [number for number, row in enumerate(rows) for _ in row]
        self.tokens = [token for number, line in enumerate(self.lines) for token in _tokens(line, number)]
        self.of_line = [list(own) for _, own in groupby(range(len(self.tokens)), lambda at: self.tokens[at].line)]
        """Each line's tokens."""
        self.spans = [*self._within_lines(), *self._across_lines()]
        self.keys = np.array([match_key(span.text) for span in self.spans], object)
        self.digits = np.array([*map(digits_of, self.keys)], object)
        self.first, self.last = np.array([span[1:] for span in self.spans], np.intp).reshape(-1, 2).T

    def likeness(self, text: str) -> Scores:
        """Of each span to the text."""
        if not (key := match_key(text)):
            return np.zeros(len(self.spans))
        return np.asarray(cdist([key], self.keys, scorer=Levenshtein.normalized_similarity, dtype=np.float64)[0])

    def same_digits(self, text: str) -> Scores:
        """1 for each span with the text's digits, as when one has a currency and the other has none."""
        return np.asarray(self.digits == (digits_of(match_key(text)) or None), np.float64)

    def nearest(self, text: str) -> tuple[int, float] | None:
        """The span that is most like the text, and its likeness. Of equals, the one that was read most surely."""
        if not (alike := self.likeness(text)).any():
            return None
        return max(np.flatnonzero(alike == alike.max()).tolist(), key=self.score), float(alike.max())

    def find(self, text: str) -> Box | None:
        """Where the text is printed, if anything like it is."""
        return self.box(nearest[0]) if (nearest := self.nearest(text)) and nearest[1] >= FOUND else None

    def lines_of(self, span: int) -> Sequence[TextLine]:
        return self.lines[self.tokens[self.first[span]].line : self.tokens[self.last[span]].line + 1]

    def score(self, span: int) -> float:
        """The engine's confidence in the span's weakest line."""
        return min(line.score for line in self.lines_of(span))

    def box(self, span: int) -> Box:
        return Box.around([edge for token in self.tokens[self.first[span] : self.last[span] + 1] for edge in token.box])

    def _within_lines(self) -> Iterator[TextSpan]:
        for line, own in zip(self.lines, self.of_line, strict=True):
            for first in own:
                reach = own[-1] if first == own[0] else min(first + MOST_TOKENS - 1, own[-1])
                for last in sorted({*range(first, reach + 1), own[-1]}):
                    yield TextSpan(_trimmed(line.text[self.tokens[first].start : self.tokens[last].end]), first, last)

    def _across_lines(self) -> Iterator[TextSpan]:
        for first in range(len(self.lines)):
            for last in range(first + 1, min(first + MOST_LINES, len(self.lines))):
                text = " ".join(line.text for line in self.lines[first : last + 1])
                yield TextSpan(_trimmed(text), self.of_line[first][0], self.of_line[last][-1])


layout_of = lru_cache(maxsize=KEPT_PAGES)(PageLayout)


def _trimmed(text: str) -> str:
    return text.strip(" ,;:*，：،")


def _tokens(line: TextLine, number: int) -> Iterator[PageToken]:
    """Those with a letter or a digit. Each has the box of the words that it is part of."""
    boxes = iter([word.box for word in line.words for _ in word.text])
    at = [line.box if character.isspace() else next(boxes, line.box) for character in line.text]
    for start, end in token_places(line.text):
        if key := match_key(text := line.text[start:end]):
            yield PageToken(text, key, Box.around([*at[start], *at[end - 1]]), number, start, end)


def _rows(lines: Sequence[TextLine]) -> list[list[TextLine]]:
    """Lines that stand side by side, from the top down, and in the direction of the page's script."""
    rows: list[list[TextLine]] = []
    for line in sorted(lines, key=lambda line: line.box.top + line.box.bottom):
        if rows and all(_side_by_side(line.box, other.box) for other in rows[-1]):
            rows[-1].append(line)
        else:
            rows.append([line])
    directions = [unicodedata.bidirectional(character) for line in lines for character in line.text]
    leftwards = directions.count("R") + directions.count("AL") > directions.count("L")
    return [sorted(row, key=lambda line: line.box.left, reverse=leftwards) for row in rows]


def _side_by_side(one: Box, other: Box) -> bool:
    down = min(one.bottom, other.bottom) - max(one.top, other.top)
    across = min(one.right, other.right) - max(one.left, other.left)
    height, width = min(one.bottom - one.top, other.bottom - other.top), min(one[2] - one[0], other[2] - other[0])
    return down > 0.4 * height and across < 0.5 * width
