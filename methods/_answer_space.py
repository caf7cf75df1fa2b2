"""HonestVQA's answer space: a question's distinct answers, and "none of these"."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from harness.core.errors import HarnessError
from harness.core.evidence import Reply
from harness.core.method import Scores
from harness.core.text import normalize

LEAST_LEFT_OVER = 1e-6
"""Rounding can leave "none of these" nothing, and no learned term could then raise it."""


class AnswerSpace(NamedTuple):
    places: list[int]
    """For each distinct answer, the first reply that gave it. The greedy one leads."""
    logprobs: Scores
    """Of each distinct answer, and last of none of them."""

    @classmethod
    def of(cls, replies: Sequence[Reply]) -> "AnswerSpace":
        """Replies with the same tokens count once. Others with the same normalised answer add up."""
        places: dict[str, int] = {}
        spellings: dict[str, dict[tuple[int, ...], float]] = {}
        for place, reply in enumerate(replies):
            if reply.logprobs is None:
                raise HarnessError("the backend gave a reply without the log-probabilities that it promised")
            places.setdefault(answer := normalize(reply.answer), place)
            spellings.setdefault(answer, {}).setdefault(reply.tokens, sum(reply.logprobs))
        logprobs = np.array([np.logaddexp.reduce(list(own.values())) for own in spellings.values()])
        logprobs = np.append(logprobs, np.log(max(1 - np.exp(logprobs).sum(), LEAST_LEFT_OVER)))
        return cls(list(places.values()), logprobs - np.logaddexp.reduce(logprobs))

    @property
    def confidence(self) -> float:
        """C, equation 2."""
        return float(np.exp(self.logprobs[:-1].max()))

    @property
    def entropy(self) -> float:
        """U, equation 1."""
        return float(-(np.exp(self.logprobs) @ self.logprobs))
