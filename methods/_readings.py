"""What a page says about one answer, as numbers of about unit size for a regression."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.core.calls import Reply
from harness.core.example import Box
from harness.core.text import normalize
from harness.methods._ranker import cues, probabilities
from harness.methods._spans import FOUND, PageLayout, match_key

CHOICES = 3
"""The likeliest texts on a page that may be given as the answer."""
NEAR = 0.75
LEAST_PROBABILITY = 1e-4
AGREEMENTS, PLACES = 16, 10


class SpanChoice(NamedTuple):
    """A span that may be given as the answer."""

    text: str
    box: Box
    features: list[float]
    likeness: float
    same_digits: float
    """These two compare it with the model's answer."""

    def beside_answer(self, trust: float) -> list[float]:
        """`trust` is the logit that the model's answer is right."""
        same, trust = float(self.likeness == 1), min(max(trust, -6), 6) / 3
        return [same, self.likeness, self.same_digits, same * trust, self.same_digits * trust, (1 - same) * trust]


class Reading:
    """A question's page and the model's answer, with a ranker's probability for each span."""

    def __init__(self, layout: PageLayout, question: str, reply: Reply, field: int, ranker: NDArray[Any]) -> None:
        self.layout, self.question, self.reply, self.field = layout, question, reply, field
        self.likely = probabilities(layout, question, ranker)
        self.likeness, self.same_digits = layout.likeness(reply.answer), layout.same_digits(reply.answer)
        self.nearest = np.flatnonzero(self.likeness == self.likeness.max(initial=0))
        self.match = int(self.nearest[self.likely[self.nearest].argmax()]) if layout.spans else None
        """Of the spans that are most like the answer, the likeliest."""

    @property
    def box(self) -> Box | None:
        if self.match is None or not (self.likeness[self.match] >= FOUND or self.same_digits[self.match]):
            return None
        return self.layout.box(self.match)

    @property
    def printed(self) -> float:
        """From 0 to 1: how nearly the answer is on the page."""
        alike = float(self.likeness.max(initial=0))
        return (alike + (alike == 1) + self._verbatim) / 3

    @cached_property
    def _verbatim(self) -> bool:
        said = normalize(self.reply.answer)
        return any(normalize(self.layout.spans[at].text) == said for at in np.flatnonzero(self.likeness == 1))

    @cached_property
    def agreement(self) -> list[float]:
        """Whether the answer is printed, and how. Nothing here was learned from other pages."""
        key = match_key(self.reply.answer)
        own = [float(self.reply.truncated), float(len(key) > 2 and key in match_key(self.question))]
        if self.match is None:
            return [*own, 1.0, *[0.0] * (AGREEMENTS - 3)]
        layout, alike = self.layout, float(self.likeness[self.match])
        same, sure = float(alike == 1), _sureness(max(map(layout.score, self.nearest[:16].tolist())))
        matches = self.nearest if same else self.nearest[:0]
        starts = np.isin(layout.first[matches], [tokens[0] for tokens in layout.of_line])
        ends = np.isin(layout.last[matches], [tokens[-1] for tokens in layout.of_line])
        labelled = cues(layout, self.question)[self.nearest].max(axis=0) * alike
        return [
            *own,
            0.0,
            *(2 * alike, same, float(NEAR <= alike < 1), float(self._verbatim), float(self.same_digits.any())),
            *(same * sure, (1 - same) * alike * sure, math.log1p(len(matches))),
            *(float((starts & ends).any()), float(ends.any()), *labelled[2:]),
        ]

    @cached_property
    def place(self) -> list[float]:
        """Whether it is printed where the ranker expects the answer."""
        if self.match is None:
            return [0.0] * PLACES
        best = self._likeliest[0]
        same, digits = float(self.likely @ (self.likeness == 1)), float(self.likely @ self.same_digits)
        either, alike = float(self.likely @ np.maximum(self.likeness == 1, self.same_digits)), self.likeness[best]
        return [
            *(_log_odds(same), _log_odds(either), 2 * same, 2 * digits),
            *(2 * float(self.likely @ self.likeness), 2 * alike, float(alike == 1), float(NEAR <= alike < 1)),
            *((alike < 1) * self._share(best), (NEAR <= alike < 1) * _sureness(self.layout.score(best))),
        ]

    @cached_property
    def choices(self) -> list[SpanChoice]:
        """They do not depend on the model."""
        return [self._choice(span, rank) for rank, span in enumerate(self._likeliest)]

    @cached_property
    def _likeliest(self) -> list[int]:
        """The likeliest span of each of the likeliest texts."""
        best: dict[str, int] = {}
        for span in np.argsort(-self.likely, kind="stable")[: 4 * CHOICES].tolist():
            best.setdefault(self.layout.keys[span], span)
        return sorted(best.values(), key=self._share, reverse=True)[:CHOICES]

    def _share(self, span: int) -> float:
        """The probability of its text, wherever that is printed."""
        return float(self.likely @ (self.layout.keys == self.layout.keys[span]))

    def _choice(self, span: int, rank: int) -> SpanChoice:
        layout, text = self.layout, self.layout.spans[span].text
        share, digits = self._share(span), float(self.likely @ layout.same_digits(text))
        features = [
            *(_log_odds(max(share, digits)), _sureness(layout.score(span)), math.log(len(text)) - 2),
            *(_log_odds(share), 2 * share, float(rank == 0), math.log((layout.keys == layout.keys[span]).sum())),
        ]
        return SpanChoice(text, layout.box(span), features, self.likeness[span], self.same_digits[span])


def _log_odds(probability: float) -> float:
    return math.log((probability + LEAST_PROBABILITY) / max(1 - probability + LEAST_PROBABILITY, LEAST_PROBABILITY)) / 4


def _sureness(score: float) -> float:
    """Most of an engine's scores are near 1, so the doubt is put on a log scale. 0.99 gives about 0."""
    return -math.log10(1.0005 - score) - 2
