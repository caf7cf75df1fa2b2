"""RAUQ: token probabilities, carried from token to token by the heads that look back most."""

import math

import numpy as np
from pydantic import Field

from harness.core.evidence import Features, PreviousTokenAttention, TokenLogprobs
from harness.core.method import Answers, Method


class Rauq(Method):
    """Token probabilities, each discounted when the middle layers stop attending to the token before it."""

    name = "rauq"

    alpha: float = Field(default=0.5, gt=0, le=1)
    """The weight of a token's own probability."""

    def needs(self) -> tuple[TokenLogprobs, PreviousTokenAttention]:
        return TokenLogprobs(), PreviousTokenAttention()

    def score(self, answers: Answers) -> list[float]:
        pairs = zip(answers[TokenLogprobs()], answers[PreviousTokenAttention()], strict=True)
        return [self._confidence(logprobs, attention) for logprobs, attention in pairs]

    def _confidence(self, logprobs: Features, attention: Features) -> float:
        """exp(-uncertainty), in the layer of the middle third where the uncertainty is greatest."""
        depth = attention.shape[1]
        middle = attention[1:, depth // 3 : math.ceil(2 * depth / 3)].astype(np.float64)
        chosen = middle[:, range(middle.shape[1]), middle.sum(axis=0).argmax(axis=1)]
        first, *rest = np.exp(logprobs.astype(np.float64).clip(-700, 0))
        carried = [np.full(middle.shape[1], first)]
        for probability, weights in zip(rest, chosen, strict=True):
            carried.append(self.alpha * probability + (1 - self.alpha) * weights * carried[-1])
        return min(float(np.exp(np.log(carried).mean(axis=0).min())), 1.0)
