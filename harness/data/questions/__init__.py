"""Questions about an image's text, written from its OCR annotations by rule or by Gemini."""

from harness.data.questions.annotations import Annotation
from harness.data.questions.question import Question
from harness.data.questions.writer import RuleWriter

__all__ = ["Annotation", "Question", "RuleWriter"]
