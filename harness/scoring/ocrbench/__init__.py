"""OCRBench v2's official metrics, one family to a module."""

from harness.scoring.ocrbench.question_types import METRICS, reads_boxes, score

__all__ = ["METRICS", "reads_boxes", "score"]
