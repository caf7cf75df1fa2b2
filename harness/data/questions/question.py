"""What either writer writes, and what both must keep to."""

from dataclasses import dataclass

from pydantic import Field

from harness.core.example import Box
from harness.core.schema import Settings
from harness.data.questions.page import Level, bare


@dataclass(frozen=True)
class Question:
    text: str
    answer: str
    region: Box
    twin: str
    """A like question about text that is not in the image."""
    level: Level
    rule: str
    """How the question points at its answer, or `gemini`. An image uses a rule at most once."""

    def id_in(self, image_id: str) -> str:
        return f"{image_id}/{self.rule}"


class WriterSettings(Settings):
    seed: int = 0
    max_answer_bytes: int = Field(60, ge=1)
    """In UTF-8. A token holds at least a byte, so a `max_new_tokens` above this fits every answer."""
    instruction: str = ""
    """What will follow each question. Like the question, it must not hold the answer."""

    def fits(self, answer: str) -> bool:
        return len(answer.encode()) <= self.max_answer_bytes

    def gives_away(self, question: str, answer: str) -> bool:
        return bare(answer) in bare(question + self.instruction)
