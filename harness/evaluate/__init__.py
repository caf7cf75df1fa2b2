"""The protocol that joins the steps: examples, evidence, labels, confidences, results."""

from typing import Any

from harness.core.habits import from_lm_eval
from harness.evaluate.config import RunConfig
from harness.evaluate.finished import Run
from harness.evaluate.protocol import evaluate

__all__ = ["Run", "RunConfig", "evaluate", "run"]


def run(**settings: Any) -> Run:
    """`harness run` as a function. The keywords are its flags."""
    return evaluate(RunConfig.parse(from_lm_eval(settings), "run settings"))
