"""The checks that hold a method to its contract, on synthetic evidence."""

import json
import math
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from harness.core.errors import HarnessError, located, one_line
from harness.core.method import Answers, Labelled, Method, Scores
from harness.core.needs import GREEDY, with_dependencies
from harness.core.synthetic import FIELDS, WORDS, SyntheticModel, SyntheticQuestion
from harness.methods.verbal import RATING_PROMPT, VERDICT_PROMPT
from harness.metrics import auroc

SUREST_OPTIONS = {VERDICT_PROMPT: "True", RATING_PROMPT: "5"}
TOLERANCE = 1e-6
SIZES = {"train": 48, "validation": 24, "test": 70, "ranking": 400}
LEAST_AUROC = 0.5 - 4 / math.sqrt(3 * SIZES["ranking"])
"""Four standard errors below chance, where noise puts one method in 30,000."""


@dataclass(frozen=True)
class SyntheticEvidence(SyntheticModel):
    """Half of the answers are right."""

    surest_options: Mapping[str, str] = field(default_factory=SUREST_OPTIONS.copy, compare=False)

    def split(self, method: Method, size: int, seed: int, *, train: bool = False) -> Labelled:
        """`size` questions with the evidence that `method` needs. Its arrays are read-only."""
        for need in with_dependencies(method.needs()):
            need.identity()  # it fails here as it would in a run
        random = np.random.default_rng(seed)
        labels = (random.permutation(size) % 2 == 0).astype(np.float64)
        labels.flags.writeable = False
        questions = [SyntheticQuestion(self, bool(each), random) for each in labels]
        found = {need: [each.value(need) for each in questions] for need in (GREEDY, *method.needs_on(train=train))}
        answers = Answers([question.text for question in questions], found, [f"{seed}-{row}" for row in range(size)])
        return Labelled(answers, labels, [f"image{row // 4}" for row in range(size)])


@dataclass(frozen=True)
class Finding:
    check: str
    fault: str | None
    """`None` if it passed."""


def check_method(method: Method) -> list[Finding]:
    """One finding per check. If the method cannot even fit and score, that is the only one."""
    subject, findings = _Subject(method, SyntheticEvidence(planted=(2, 3, 4, 5, 6))), []
    for name, check in CHECKS.items():
        try:
            findings.append(Finding(name, check(subject)))
        except Exception as error:  # whatever the method raises is what its author needs to see
            findings.append(Finding(name, one_line(error) if isinstance(error, HarnessError) else located(error)))
        if findings[0].fault:
            break
    return findings


class _Subject:
    def __init__(self, method: Method, source: SyntheticEvidence) -> None:
        self.method, self.source = method, source

    def fit(self) -> Method:
        method = self.method.unfitted()
        train = self.source.split(method, SIZES["train"], seed=1, train=True)
        method.fit(train, self.source.split(method, SIZES["validation"], seed=2))
        return method

    @cached_property
    def fitted(self) -> Method:
        return self.fit()

    @cached_property
    def answers(self) -> Answers:
        return self.source.split(self.method, SIZES["test"], seed=3).answers

    @cached_property
    def scores(self) -> Scores:
        return self.fitted.confidences(self.answers)

    def auroc(self) -> float:
        split = self.source.split(self.method, SIZES["ranking"], seed=4)
        return auroc(self.fitted.confidences(split.answers), split.labels) or 0.0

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


def _direction(subject: _Subject) -> str | None:
    """A method may assume either direction of what `mirrored` reverses, so it fails only if it is inverted in both."""
    mirror = _Subject(subject.method, replace(subject.source, mirrored=True))
    if (found := subject.auroc()) >= LEAST_AUROC or mirror.auroc() >= LEAST_AUROC:
        return None
    return (
        f"it ranks wrong answers above right ones (AUROC {found:.2f}, where chance is 0.5); a higher score must mean "
        "more likely right, so check its sign, and what it gives when every reply is very unlikely"
    )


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


def _diagnostics(subject: _Subject) -> str | None:
    written = json.dumps(subject.fitted.diagnostics(), allow_nan=False).lower()
    if any(word in written for word in (*FIELDS, *WORDS)):
        return "they quote a question or an answer, and results are made to be shared; record numbers and settings"
    return None


CHECKS: dict[str, Callable[[_Subject], str | None]] = {
    "fits and scores on declared evidence": _declared_evidence,
    "one confidence in [0, 1] per answer": _range,
    "ranks right answers no lower than wrong ones": _direction,
    "repeatable": _repeatability,
    "independent of row order": _row_order,
    "independent of the batch": _batch,
    "the same after saving and loading": _save_and_load,
    "diagnostics are JSON, with no text from the data": _diagnostics,
}
