"""The model's own probability of its reply (LRP, equation 1)."""

import numpy as np

from harness.core.evidence import TokenLogprobs
from harness.core.method import Answers, Method, Scores


class TokenProb(Method):
    """The geometric mean of the probabilities of the reply's tokens."""

    name = "token_prob"

    def needs(self) -> list[TokenLogprobs]:
        return [TokenLogprobs()]

    def score(self, answers: Answers) -> Scores:
        means = np.array([logprobs.mean(dtype=np.float64) for logprobs in answers[TokenLogprobs()]])
        return np.exp(np.minimum(means, 0))  # rounding can leave a certain token's just above 0
