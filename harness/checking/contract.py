"""What every method promises, as checks that say what went wrong."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from harness.checking.world import World
from harness.core.errors import HarnessError, one_line
from harness.core.method import Answers, Method, Scores

TOLERANCE = 1e-6
SIZES = {"train": 48, "validation": 24, "test": 70}


@dataclass(frozen=True)
class Finding:
    check: str
    fault: str | None
    """`None` if it passed."""


def check_method(method: Method) -> list[Finding]:
    """One finding per check. If the method cannot even fit and score, that is the only one."""
    subject, findings = _Subject(method), []
    for name, check in CHECKS.items():
        try:
            findings.append(Finding(name, check(subject)))
        except Exception as error:  # whatever the method raises is what its author needs to see
            kind = "" if isinstance(error, HarnessError) else f"{type(error).__name__}: "
            findings.append(Finding(name, kind + one_line(error)))
        if findings[0].fault:
            break
    return findings


class _Subject:
    def __init__(self, method: Method) -> None:
        self.method = method

    def fit(self) -> Method:
        method = self.method.unfitted()
        train = World().split(method, SIZES["train"], seed=1, train=True)
        method.fit(train, World().split(method, SIZES["validation"], seed=2))
        return method

    @cached_property
    def fitted(self) -> Method:
        return self.fit()

    @cached_property
    def answers(self) -> Answers:
        return World().split(self.method, SIZES["test"], seed=3).answers

    @cached_property
    def scores(self) -> Scores:
        return self.fitted.confidences(self.answers)

    def differs(self, method: Method, rows: list[int] | None = None) -> bool:
        rows = list(range(len(self.answers))) if rows is None else rows
        return not np.allclose(method.confidences(self.answers.take(rows)), self.scores[rows], rtol=0, atol=TOLERANCE)


def _declared_evidence(subject: _Subject) -> None:
    """`Answers` refuses to show anything else, and its arrays cannot be written to."""
    subject.fitted.score(subject.answers)


def _range(subject: _Subject) -> str | None:
    threshold = subject.method.threshold
    if len(subject.scores) and threshold is not None and not 0 <= threshold <= 1:
        return f"its threshold, {threshold}, is not in [0, 1]"
    return None


def _repeatability(subject: _Subject) -> str | None:
    if subject.differs(subject.fitted):
        return "scoring the same answers twice gave other confidences; draw nothing at random in `score`"
    if subject.differs(subject.fit()):
        return "fitting twice on the same data gave other confidences; seed with `self.seed`"
    return None


def _row_order(subject: _Subject) -> str | None:
    shuffled = np.random.default_rng(0).permutation(len(subject.answers)).tolist()
    return "a confidence changed with the order of the rows" if subject.differs(subject.fitted, shuffled) else None


def _batch(subject: _Subject) -> str | None:
    if any(subject.differs(subject.fitted, rows) for rows in ([69], [0], [5, 5, 2], list(range(20, 40)))):
        return "a confidence changed with the other rows; take means, ranks and scales in `fit`"
    return None


def _save_and_load(subject: _Subject) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        subject.fitted.save(Path(folder))
        loaded = type(subject.method).load(Path(folder))
    if subject.differs(loaded):
        return "it scores otherwise once saved and loaded; keep all that `fit` learns in `self.learned`"
    return None


def _diagnostics(subject: _Subject) -> None:
    json.dumps(subject.fitted.diagnostics(), allow_nan=False)


CHECKS: dict[str, Callable[[_Subject], str | None]] = {
    "fits and scores on declared evidence": _declared_evidence,
    "one confidence in [0, 1] per answer": _range,
    "repeatable": _repeatability,
    "independent of row order": _row_order,
    "independent of the batch": _batch,
    "the same after saving and loading": _save_and_load,
    "diagnostics are JSON": _diagnostics,
}
