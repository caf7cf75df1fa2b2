"""Letting the model refuse (LRP, equation 4)."""

from pydantic import Field

from harness.core.evidence import Reprompt
from harness.core.method import Answers, Method
from harness.core.refusals import is_refusal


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
