"""Questions about an image's text, written from its OCR annotations by rule or by Gemini."""

from harness.data.questions.annotations import Annotation
from harness.data.questions.question_file import WrittenQuestion
from harness.data.questions.rules import RuleWriter

__all__ = ["Annotation", "RuleWriter", "WrittenQuestion"]
