"""Questions about an image's text, written from its OCR annotations."""

from harness.data.questions.annotations import Annotation
from harness.data.questions.writer import Question, RuleWriter

__all__ = ["Annotation", "Question", "RuleWriter"]
