"""Agreement between the greedy answer and sampled ones (LRP, equation 3), and CoCoA, which builds on it."""

from statistics import fmean
from typing import Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from rapidfuzz.distance import Levenshtein

from harness.core.evidence import Need, Samples, TokenLogprobs
from harness.core.method import Answers, Method, Scores


class SelfConsistency(Method):
    """How closely sampled answers match the greedy one, character by character."""

    name = "self_consistency"

    samples: PositiveInt = 5
    temperature: PositiveFloat = 1.0

    def needs(self) -> tuple[Need[Any], ...]:
        return (Samples(self.samples, self.temperature),)

    def score(self, answers: Answers) -> Scores:
        drawn = answers[Samples(self.samples, self.temperature)]
        return np.array(
            [
                fmean(Levenshtein.normalized_similarity(reply.answer, sample.answer) for sample in samples)
                for reply, samples in zip(answers.replies, drawn, strict=True)
            ]
        )


class Cocoa(SelfConsistency):
    """Falls as the reply's negative log-likelihood, multiplied by the samples' disagreement with it, grows."""

    name = "cocoa"

    def needs(self) -> tuple[Need[Any], ...]:
        return (*super().needs(), TokenLogprobs())

    def score(self, answers: Answers) -> Scores:
        nll = np.array([max(-logprobs.sum(dtype=np.float64), 0) for logprobs in answers[TokenLogprobs()]])
        return np.asarray(np.exp(-nll * (1 - super().score(answers))))
