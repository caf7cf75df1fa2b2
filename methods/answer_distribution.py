"""HonestVQA's uncertainty module on the untrained model (equations 1 and 2)."""

import math

from pydantic import PositiveInt

from harness.core.candidates import Alternatives
from harness.core.method import Answers, Method
from harness.methods._answer_space import AnswerSpace


class AnswerDistribution(Method):
    alternatives: PositiveInt = 5

    def needs(self) -> tuple[Alternatives]:
        return (Alternatives(self.alternatives),)

    def spaces(self, answers: Answers) -> list[AnswerSpace]:
        (need,) = self.needs()
        return [AnswerSpace.of([reply, *others]) for reply, others in zip(answers.replies, answers[need], strict=True)]


class MaxProb(AnswerDistribution):
    """The probability of the likeliest among the model's distinct answers."""

    name = "max_prob"

    def score(self, answers: Answers) -> list[float]:
        return [space.confidence for space in self.spaces(answers)]


class Entropy(AnswerDistribution):
    """How far the model's probability is from being spread evenly over its distinct answers."""

    name = "entropy"

    def score(self, answers: Answers) -> list[float]:
        most = math.log(self.alternatives + 2)  # with the greedy answer and "none of these"
        return [max(1 - space.entropy / most, 0.0) for space in self.spaces(answers)]
