"""Methods that ask the model about its own answer, in a second turn (LRP, equations 2 and 5)."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from harness.core.errors import HarnessError
from harness.core.evidence import FollowUp
from harness.core.method import Answers, Method, Scores

VERDICT_PROMPT = "Is this answer correct? Answer True or False."


class FollowUpMethod(Method):
    """Reads how likely each of `options` is to open the model's reply to `prompt`."""

    options: ClassVar[tuple[str, ...]]

    prompt: str

    def needs(self) -> tuple[FollowUp]:
        return (FollowUp(self.prompt, self.options),)

    def option_probabilities(self, answers: Answers) -> Scores:
        """[questions, options], each row summing to 1."""
        logprobs = answers.stack(*self.needs()).astype(np.float64)
        likeliest = logprobs.max(axis=1, keepdims=True)
        if not np.isfinite(likeliest).all():
            raise HarnessError(
                f"{self.name} got no probability for any of {', '.join(self.options)}; "
                "use a prompt that asks for one of them"
            )
        odds: Scores = np.exp(logprobs - likeliest)
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))


class AskCalibration(FollowUpMethod):
    """The model's own rating of its answer, from 1 to 5."""

    name = "ask_calibration"
    options = ("1", "2", "3", "4", "5")

    prompt: str = Field(
        default="Rate how likely the answer is correct from 1 to 5, where 5 is the most likely.", min_length=1
    )

    def score(self, answers: Answers) -> Scores:
        scale = np.linspace(0.0, 1.0, len(self.options))
        return np.asarray(scale[self.option_probabilities(answers).argmax(axis=1)])


class PTrue(FollowUpMethod):
    """The probability that the model, with no fine-tuning, calls its own answer true."""

    name = "p_true"
    control = True
    options = ("True", "False")

    prompt: str = Field(default=VERDICT_PROMPT, min_length=1)

    def score(self, answers: Answers) -> Scores:
        return self.option_probabilities(answers)[:, 0]
