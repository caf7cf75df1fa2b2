"""The protocol that joins the steps: examples, evidence, labels, confidences, results."""

from typing import Any

from harness.evaluate.config import RunConfig
from harness.evaluate.protocol import Run, evaluate

__all__ = ["Run", "RunConfig", "evaluate", "run"]


def run(**settings: Any) -> Run:
    """`harness run` as a function. The keywords are its flags."""
    return evaluate(RunConfig.parse(settings, "run settings"))
