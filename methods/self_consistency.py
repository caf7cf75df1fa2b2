"""Agreement between the greedy answer and sampled ones (LRP, equation 3)."""

from statistics import fmean

from pydantic import PositiveFloat, PositiveInt
from rapidfuzz.distance import Levenshtein

from harness.core.evidence import Samples
from harness.core.method import Answers, Method


class SelfConsistency(Method):
    """How closely sampled answers match the greedy one, character by character."""

    name = "self_consistency"

    samples: PositiveInt = 5
    temperature: PositiveFloat = 1.0

    def needs(self) -> tuple[Samples]:
        return (Samples(self.samples, self.temperature),)

    def score(self, answers: Answers) -> list[float]:
        (need,) = self.needs()
        return [
            fmean(Levenshtein.normalized_similarity(reply.answer, sample.answer) for sample in samples)
            for reply, samples in zip(answers.replies, answers[need], strict=True)
        ]
