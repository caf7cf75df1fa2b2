"""Methods that fine-tune the model to say whether its answer is right (LRP, equations 5 and 6)."""

from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from harness.core.method import Answers, Labelled, Method, Scores, require_trainable
from harness.core.tuning import Recipe, Tuned
from harness.methods._fitting import THRESHOLD
from harness.methods.verbal import VERDICT_PROMPT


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
