"""The model's own probability of its reply, three ways. The first is LRP's equation 1."""

from abc import abstractmethod

import numpy as np

from harness.core.evidence import Features, TokenLogprobs
from harness.core.method import Answers, Method, Scores


class LogprobMethod(Method):
    @abstractmethod
    def pool(self, logprobs: Features) -> float: ...

    def needs(self) -> list[TokenLogprobs]:
        return [TokenLogprobs()]

    def score(self, answers: Answers) -> Scores:
        pooled = np.array([self.pool(logprobs) for logprobs in answers[TokenLogprobs()]])
        return np.asarray(np.exp(np.minimum(pooled, 0)))  # rounding can leave a certain token's just above 0


class TokenProb(LogprobMethod):
    """The geometric mean of the probabilities of the reply's tokens."""

    name = "token_prob"

    def pool(self, logprobs: Features) -> float:
        return float(logprobs.mean(dtype=np.float64))


class SequenceProb(LogprobMethod):
    """The probability of the whole reply."""

    name = "sequence_prob"

    def pool(self, logprobs: Features) -> float:
        return float(logprobs.sum(dtype=np.float64))


class MinTokenProb(LogprobMethod):
    """The probability of the reply's least likely token."""

    name = "min_token_prob"

    def pool(self, logprobs: Features) -> float:
        return float(logprobs.min())
