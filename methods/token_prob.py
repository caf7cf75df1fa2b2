"""The model's own probability of its reply (LRP, equation 1)."""

import math
from statistics import fmean

from harness.core.errors import HarnessError
from harness.core.method import Answers, Method


class TokenProb(Method):
    """The geometric mean of the probabilities of the reply's tokens."""

    name = "token_prob"

    def score(self, answers: Answers) -> list[float]:
        if not all(reply.logprobs for reply in answers.replies):
            raise HarnessError(f"{self.name} needs log-probabilities; use a backend that returns them")
        # Rounding can leave the log-probability of a certain token just above 0.
        return [min(math.exp(fmean(reply.logprobs)), 1.0) for reply in answers.replies]
