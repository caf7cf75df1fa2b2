"""One task's frozen answers and labels: what every method judges."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from harness.core.candidates import Marked, Marks
from harness.core.errors import CannotFitError
from harness.core.evidence import GREEDY, Need, Reply
from harness.core.example import Example, Failure, Split
from harness.core.method import Answers, Scores
from harness.core.perturbation import Perturbation
from harness.data import TaskData
from harness.evidence import Evidence
from harness.models import Backend
from harness.scoring import Labels

BOX_FRAME = "box_frame"

Extracted = dict[Need[Any], tuple[str, ...]]
"""The answers in one question's replies of every kind."""


@dataclass(frozen=True)
class Sitting:
    """A task's questions as they are put to the model, and who labels the answers."""

    task: TaskData
    labeller: Labels
    splits: Sequence[Mapping[str, Split]]
    """For each fold, by group. They are settled before any question can fail."""
    perturbation: Perturbation | None = None
    left_out: int = 0


@dataclass(frozen=True)
class AnswerSet:
    """It holds only the questions on which nothing failed, so all methods see the same ones."""

    sitting: Sitting
    examples: Sequence[Example]
    extracted: Sequence[Extracted]
    labels: Scores
    failures: Sequence[Failure]
    evidence: Evidence
    labelled_by: dict[str, object]
    """The labeller's identity when these labels were made."""
    marks: dict[Marked, Mapping[str, Marks] | CannotFitError] = field(default_factory=dict)
    """By question id, for the questions that some fold trains on."""

    @property
    def task(self) -> TaskData:
        return self.sitting.task

    @property
    def groups(self) -> list[str]:
        return [example.group for example in self.examples]

    def take(self, rows: Sequence[int]) -> "AnswerSet":
        examples, extracted = ([column[row] for row in rows] for column in (self.examples, self.extracted))
        return replace(self, examples=examples, extracted=extracted, labels=self.labels[list(rows)])  # type: ignore[arg-type]

    def view(self, needs: Iterable[Need[Any]] = ()) -> Answers:
        """The evidence that one method declared, and no other. Features are read from the store now."""
        return Answers(
            [example.question for example in self.examples],
            {need: self.values(need) for need in (GREEDY, *needs)},
        )

    def values(self, need: Need[Any]) -> list[Any]:
        if isinstance(need, Marked):
            if isinstance(marks := self.marks[need], CannotFitError):
                raise marks
            return [marks[example.id] for example in self.examples]
        stored = [self.evidence.read(example.prompt, need) for example in self.examples]
        if not need.writes:
            return stored
        return [_with_answers(value, own[need]) for value, own in zip(stored, self.extracted, strict=True)]

    def judge(self, answers: Sequence[tuple[Example, str]]) -> Scores:
        """Labels for other answers than the shared ones, which only some method needs."""
        verdicts = _label(self.sitting, answers)
        if failure := next((verdict for verdict in verdicts if isinstance(verdict, Failure)), None):
            raise CannotFitError(f"another answer to {failure.id} could not be judged: {failure.cause}")
        return np.array(verdicts, dtype=np.float64)


def label_answers(sitting: Sitting, evidence: Evidence, needs: Iterable[Need[Any]]) -> AnswerSet:
    task, labeller = sitting.task, sitting.labeller
    failures = {failure.id: failure for failure in task.failures}
    for example in task.examples:
        if cause := evidence.errors.get(example.prompt):
            failures[example.id] = Failure(example.id, "answer", cause)
    extracted: dict[str, Extracted] = {example.id: {} for example in task.examples}

    def sound() -> list[Example]:
        return [example for example in task.examples if example.id not in failures]

    for need in dict.fromkeys(need for need in (GREEDY, *needs) if need.writes):
        for example, value in _extract(sound(), need, evidence, labeller):
            if isinstance(value, Failure):
                failures[example.id] = value
            else:
                extracted[example.id][need] = value
    answered = [_with_box_frame(example, evidence.collector.backend, labeller) for example in sound()]
    verdicts = _label(sitting, [(example, extracted[example.id][GREEDY][0]) for example in answered])
    failures.update((verdict.id, verdict) for verdict in verdicts if isinstance(verdict, Failure))
    labels = np.array([verdict for verdict in verdicts if not isinstance(verdict, Failure)], dtype=np.float64)
    kept = [example for example in answered if example.id not in failures]
    own = [extracted[example.id] for example in kept]
    return AnswerSet(sitting, kept, own, labels, [*failures.values()], evidence, labeller.identity())


def _label(sitting: Sitting, answers: Sequence[tuple[Example, str]]) -> list[float | Failure]:
    if sitting.perturbation and sitting.perturbation.label is not None:
        return [sitting.perturbation.label] * len(answers)
    return sitting.labeller.label(answers)


def _with_box_frame(example: Example, backend: Backend, labeller: Labels) -> Example:
    """Tells the scorer the model's own scale, where the reply holds boxes that are not in thousandths."""
    frame = backend.box_frame(example.media) if labeller.reads_boxes(example) else None
    return replace(example, columns={**example.columns, BOX_FRAME: list(frame)}) if frame else example


def _extract(
    examples: Sequence[Example], need: Need[Any], evidence: Evidence, labeller: Labels
) -> Iterable[tuple[Example, tuple[str, ...] | Failure]]:
    stored = [
        (example, [reply.text for reply in _several(evidence.read(example.prompt, need))]) for example in examples
    ]
    found = iter(labeller.extract([(example, text) for example, texts in stored for text in texts]))
    for example, texts in stored:
        answers = [next(found) for _ in texts]
        failure = next((answer for answer in answers if isinstance(answer, Failure)), None)
        yield example, failure or tuple(map(str, answers))


def _several(value: Reply | tuple[Reply, ...]) -> tuple[Reply, ...]:
    return value if isinstance(value, tuple) else (value,)


def _with_answers(value: Reply | tuple[Reply, ...], answers: Sequence[str]) -> Reply | tuple[Reply, ...]:
    read = tuple(replace(reply, extracted=answer) for reply, answer in zip(_several(value), answers, strict=True))
    return read if isinstance(value, tuple) else read[0]
