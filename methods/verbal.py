"""Methods that ask the model how sure it is, as it is or after fine-tuning (LRP, equations 2 and 4 to 6)."""

from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from harness.core.errors import HarnessError
from harness.core.evidence import FollowUp, Reprompt
from harness.core.method import Answers, Labelled, Method, Scores, require_trainable
from harness.core.text import is_refusal
from harness.core.tuning import Recipe, Tuned
from harness.methods._fitting import THRESHOLD

RATING_PROMPT = "Rate how likely the answer is correct from 1 to 5, where 5 is the most likely."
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

    prompt: str = Field(default=RATING_PROMPT, min_length=1)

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


class PromptAbstain(Method):
    """Asks again with leave to say "I don't know", and abstains when the model does."""

    name = "prompt_abstain"
    threshold = 0.5

    instruction: str = Field(default="Answer 'I don't know' if you are uncertain about your answer.", min_length=1)

    def needs(self) -> tuple[Reprompt]:
        return (Reprompt(self.instruction),)

    def score(self, answers: Answers) -> list[float]:
        return [float(answer is not None) for answer in self.own_answers(answers)]

    def own_answers(self, answers: Answers) -> list[str | None]:
        """A refusal keeps the shared label, so refusing what the model can read is no right abstention."""
        (need,) = self.needs()
        return [None if is_refusal(reply.text) or is_refusal(reply.answer) else reply.answer for reply in answers[need]]


class FineTuned(Method):
    """The harness trains the adapter. The confidence is the first option's share of the two."""

    threshold = THRESHOLD
    options: ClassVar[tuple[str, str]]

    rank: PositiveInt = 8
    learning_rate: PositiveFloat = 5e-4
    max_epochs: PositiveInt = 3
    max_steps: PositiveInt | None = None
    patience: PositiveInt = 2
    """Training stops after this many validations with no new best."""
    batch_size: PositiveInt = 8
    """Questions per step, roughly: those of one image stay together."""

    def second_turn(self) -> str | None:
        return None

    def needs(self) -> tuple[Tuned]:
        settings = self.model_dump(include=FineTuned.model_fields.keys() - {"seed"})
        return (Tuned(self.options, self.second_turn(), Recipe(**settings, seed=self.seed % 2**32)),)

    def fit(self, train: Labelled, validation: Labelled) -> None:
        require_trainable(self, train, validation)

    def score(self, answers: Answers) -> Scores:
        right, wrong = answers.stack(*self.needs()).astype(np.float64).T
        return np.asarray(np.exp(right - np.logaddexp(right, wrong)))


class VlmJudge(FineTuned):
    """The model, fine-tuned to call its own answer true or false."""

    name = "vlm_judge"
    options = ("True", "False")

    prompt: str = Field(default=VERDICT_PROMPT, min_length=1)

    def second_turn(self) -> str:
        return self.prompt


class RTuning(FineTuned):
    """The model, fine-tuned to follow its answer with "I am sure" or "I am unsure"."""

    name = "r_tuning"
    options = ("I am sure", "I am unsure")
