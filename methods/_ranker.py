"""Learns where on a page a field's answer stands: a softmax over the page's spans, linear in their features."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse, special

from harness.core.method import Scores
from harness.core.ocr import KEPT_PAGES
from harness.core.threads import one_thread
from harness.methods._spans import PageLayout, match_key, token_places

BUCKETS = 2**15
"""Features are hashed into these, which keeps a page's text out of a saved method."""
CUES = 5
WIDTH = BUCKETS + CUES
RANDOM_RIVALS, HARD_RIVALS = 40, 40
"""A question trains against so many wrong spans, drawn by chance and by a first fit's scores."""
PENALTY = 1.0
STEPS = 60


class Lesson(NamedTuple):
    """A training question."""

    layout: PageLayout
    question: str
    right: NDArray[np.bool_]
    """For each span. Where none is, the question teaches nothing."""


def probabilities(layout: PageLayout, question: str, weights: NDArray[Any]) -> Scores:
    """That each span is the answer, if one is."""
    if not layout.spans:
        return np.empty(0)
    scores = _page_features(layout) @ weights[:BUCKETS] + cues(layout, question) @ weights[BUCKETS:]
    return np.asarray(special.softmax(scores.astype(np.float64)))


def fit_ranker(lessons: Sequence[Lesson], folds: NDArray[Any], seed: int) -> tuple[Scores, dict[int, Scores]]:
    """The weights from all the lessons, and for each fold those from the others."""
    folds_taught = folds[[lesson.right.any() for lesson in lessons]]
    if not (taught := [lesson for lesson in lessons if lesson.right.any()]):
        return np.zeros(WIDTH), dict.fromkeys(folds.tolist(), np.zeros(WIDTH))
    random = np.random.default_rng(seed % 2**32)
    drawn = [random.permutation(len(lesson.right))[:RANDOM_RIVALS] for lesson in taught]
    first = _Problem(taught, drawn).solve(np.ones(len(taught)))
    hard = [np.argsort(-probabilities(each.layout, each.question, first))[:HARD_RIVALS] for each in taught]
    problem = _Problem(taught, [*map(np.append, drawn, hard)])
    held_out = {fold: problem.solve(1.0 * (folds_taught != fold)) for fold in np.unique(folds).tolist()}
    return problem.solve(np.ones(len(taught))), held_out


class _Problem:
    """Each lesson's right spans and its rivals, in one matrix of the features that occur."""

    def __init__(self, lessons: Sequence[Lesson], rivals: Sequence[NDArray[Any]]) -> None:
        chosen = [
            (each, np.union1d(own, np.flatnonzero(each.right))) for each, own in zip(lessons, rivals, strict=True)
        ]
        hashed = sparse.vstack([_page_features(each.layout)[rows] for each, rows in chosen])
        asked = np.vstack([cues(each.layout, each.question)[rows] for each, rows in chosen])
        features = sparse.hstack([hashed, sparse.csr_matrix(asked)], "csr", np.float64)
        self.columns = np.flatnonzero(features.getnnz(axis=0))
        self.features = features[:, self.columns]
        self.right = np.concatenate([each.right[rows] for each, rows in chosen])
        self.sizes = np.array([len(rows) for _, rows in chosen])
        self.starts = self.sizes.cumsum() - self.sizes

    @one_thread()
    def solve(self, counts: Scores) -> Scores:
        """`counts` weighs each lesson. Any one of its right spans may take the probability."""

        def loss(weights: Scores) -> tuple[float, Scores]:
            scores = self.features @ weights
            (total, every), (right, among_right) = map(self._softmax, (scores, np.where(self.right, scores, -np.inf)))
            slope = self.features.T @ ((every - among_right) * counts.repeat(self.sizes))
            return float(counts @ (total - right) + PENALTY / 2 * weights @ weights), slope + PENALTY * weights

        start, weights = np.zeros(len(self.columns)), np.zeros(WIDTH)
        options = {"maxiter": STEPS, "ftol": 1e-4}
        weights[self.columns] = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
        return weights

    def _softmax(self, scores: Scores) -> tuple[Scores, Scores]:
        """Each lesson's log-sum-exp, and each span's share."""
        greatest = np.maximum.reduceat(scores, self.starts)
        shares = np.exp(scores - greatest.repeat(self.sizes))
        totals = np.add.reduceat(shares, self.starts)
        return greatest + np.log(totals), shares / totals.repeat(self.sizes)


@lru_cache(maxsize=KEPT_PAGES)
def cues(layout: PageLayout, question: str) -> Scores:
    """[spans, CUES]: how much of the question is in the span, in the tokens before it, and above and below it."""
    words = {match_key(question[start:end]) for start, end in token_places(question)}
    asked = np.array([(token.key in words) * min(len(token.key.encode()), 6) / 6 for token in layout.tokens])
    sums, first, last = np.append(0, asked.cumsum()), layout.first, layout.last
    of_line = np.array([*(asked[own].sum() for own in layout.of_line), 0]).clip(0, 2) / 2
    above, below = _neighbours(layout)
    inside = (sums[last + 1] - sums[first]) / (last + 1 - first)
    before = [sums[first] - sums[np.maximum(first - count, 0)] for count in (1, 4)]
    return np.column_stack([inside, before[0], before[1].clip(0, 2) / 2, of_line[above[first]], of_line[below[last]]])


@lru_cache(maxsize=KEPT_PAGES)
def _neighbours(layout: PageLayout) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For each token, the nearest lines that are above and below its own, or -1."""
    left, _, right, _ = np.array([line.box for line in layout.lines]).T
    overlaps = np.minimum.outer(right, right) > np.maximum.outer(left, left)
    places, lines = np.arange(len(left)), [token.line for token in layout.tokens]
    above, below = np.where(np.tril(overlaps, -1), places, -1).max(1), np.triu(overlaps, 1)
    return above[lines], np.where(below.any(1), below.argmax(1), -1)[lines]


@lru_cache(maxsize=KEPT_PAGES)
def _page_features(layout: PageLayout) -> Any:
    """[spans, BUCKETS]. What depends on one end of a span alone is hashed once for each token."""
    from sklearn.feature_extraction import FeatureHasher

    hashed = FeatureHasher(BUCKETS, input_type="pair", dtype=np.float32).transform
    page, tokens = _Describer(layout), range(len(layout.tokens))
    starts, ends = hashed(map(page.start, tokens)), hashed(map(page.end, tokens))
    return starts[layout.first] + ends[layout.last] + hashed(map(page.span, range(len(layout.spans))))


Named = Iterator[tuple[str, float]]


class _Describer:
    """Names the features of a page's spans. None is particular to a language or a kind of document."""

    def __init__(self, layout: PageLayout) -> None:
        self.layout, self.tokens = layout, layout.tokens
        self.words = [re.sub(r"[\d.]*\d", "0", token.key) for token in layout.tokens]
        self.shapes = [_shape(token.text) for token in layout.tokens]
        self.rows: dict[int, list[int]] = defaultdict(list)
        for at, token in enumerate(layout.tokens):
            self.rows[layout.row_of[token.line]].append(at)
        self.frame = np.array([line.box for line in layout.lines])
        self.height = float(np.median(self.frame[:, 3] - self.frame[:, 1])) or 1.0
        self.least, self.extent = self.frame.min(0)[:2], (self.frame.max(0)[2:] - self.frame.min(0)[:2]).clip(1e-6)
        self.repeats = Counter(layout.keys)
        self.ranks = self._ranks()

    def start(self, at: int) -> Named:
        token, line = self.tokens[at], self.layout.lines[self.tokens[at].line]
        row = self.layout.row_of[token.line]
        x, y = (np.array(token.box[:2]) - self.least) / self.extent
        size = (line.box.bottom - line.box.top) / self.height
        yield from _flags(
            f"row {min(row, 12)}",
            f"rows {int(math.log2(row + 1))}",
            f"rows left {int(math.log2(len(self.rows) - row))}",
            f"x {int(5 * x)}",
            f"y {int(8 * y)}",
            f"size {round(4 * math.log2(max(size, 0.1)))}",
            f"score {int(-math.log2(1.001 - line.score))}",
        )
        yield from self._side("start", at, -1)

    def end(self, at: int) -> Named:
        yield f"right {int(5 * (self.tokens[at].box.right - self.least[0]) / self.extent[0])}", 1
        yield from self._side("end", at, 1)

    def span(self, at: int) -> Named:
        layout, (text, first, last) = self.layout, self.layout.spans[at]
        key, rows = layout.keys[at], layout.row_of[self.tokens[last].line] - layout.row_of[self.tokens[first].line]
        yield from _flags(
            f"text {key}",
            f"shape {_shape(text) if len(text) <= 24 else ''}",
            f"tokens {int(2 * math.log2(last - first + 1))}",
            f"length {int(2 * math.log2(len(key) + 1))}",
            f"digits {round(4 * len(layout.digits[at]) / max(len(key), 1))}",
            f"lines {self.tokens[last].line - self.tokens[first].line} {rows}",
            f"repeats {min(self.repeats[key], 5)}",
            f"open {text.count('(') - text.count(')')}",
        )
        yield from _flags(*self.ranks[first]) if first == last else ()
        inside = range(first, last + 1)
        yield from ((f"in {word}", 0.5) for word in {self.words[each] for each in inside})
        yield from ((f"in shape {shape}", 0.5) for shape in {self.shapes[each] for each in inside})

    def _side(self, name: str, at: int, step: int) -> Named:
        """The token at one end of a span, and what lies beyond it."""
        line, next_at = self.tokens[at].line, at + step
        row = self.layout.row_of[line]
        beyond = [each for each in self.rows[row] if (each - at) * step > 0]
        edge = "row" if not beyond else "line" if self.tokens[next_at].line != line else "inside"
        yield from _flags(f"{name} {self.words[at]}", f"{name} shape {self.shapes[at]}", f"{name} of {edge}")
        if 0 <= next_at < len(self.tokens):
            yield from _flags(f"{name} next {self.words[next_at]}", f"{name} {edge} next {self.shapes[next_at]}")
        yield f"{name} phrase {' '.join(self.words[each] for each in beyond)}", 1
        yield from _bag(f"{name} beside", self._grams(beyond), 1.5)
        for distance in (1, 2):
            near = self.rows.get(row + step * distance, [])
            yield from _bag(f"{name} row {distance}", self._grams(near), 1.5 / distance)
            yield from _bag(f"{name} row {distance} shape", {self.shapes[each] for each in near}, 1 / distance)

    def _grams(self, tokens: Iterable[int]) -> set[str]:
        """Whole words and their ends, which survive a misread letter or a lost space."""
        words = [self.words[at] for at in tokens]
        return {part for word in words for part in (word, f"{word[:3]}-", f"-{word[-3:]}")}

    def _ranks(self) -> dict[int, list[str]]:
        """Each token's place among those of its shape: in reading order, and for numbers by size."""
        alike, ranks = defaultdict(list), defaultdict(list)
        for at, token in enumerate(self.tokens):
            alike[re.sub(r"^\d+", "", re.sub(r"\d", "0", token.key)) if token.key[0].isdigit() else None].append(at)
        alike.pop(None, None)
        for own in alike.values():
            sizes = sorted({self.tokens[at].key for at in own}, key=lambda key: (len(key), key), reverse=True)
            place_of = {key: place for place, key in enumerate(sizes)}
            for place, at in enumerate(own):
                size, left = min(place_of[self.tokens[at].key], 4), min(len(own) - 1 - place, 4)
                ranks[at] = [f"largest {size}", f"first {min(place, 3)}", f"last {left}"]
        return ranks


def _flags(*names: str) -> Named:
    return ((name, 1) for name in names)


def _bag(name: str, words: set[str], length: float) -> Named:
    return ((f"{name} {word}", length / math.sqrt(len(words))) for word in sorted(words))


def _shape(text: str) -> str:
    """As `Aa 00.00` for `Total 12.50`."""
    return re.sub(r"([Aa])\1+|(0000)0+", r"\1\2", "".join(map(_kind, text)))


@lru_cache(maxsize=2**16)
def _kind(character: str) -> str:
    category = unicodedata.category(character)
    return {"Lu": "A", "Sc": "$"}.get(category) or {"L": "a", "M": "", "N": "0"}.get(category[0], character)
