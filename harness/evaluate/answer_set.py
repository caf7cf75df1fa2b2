"""One task's frozen answers and labels: what every method judges."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from harness.core.evidence import GREEDY, Need, Reply, Reprompt, Samples
from harness.core.example import Example, Failure
from harness.core.method import Answers, Scores
from harness.data import TaskData
from harness.evidence import Evidence
from harness.models import Backend
from harness.scoring import Labeller

BOX_FRAME = "box_frame"

Written = dict[Need[Any], Reply | tuple[Reply, ...]]
"""One question's replies of every kind, each with its extracted answer."""


@dataclass(frozen=True)
class AnswerSet:
    """It holds only the questions on which nothing failed, so all methods see the same ones."""

    task: TaskData
    examples: Sequence[Example]
    written: Sequence[Written]
    labels: Scores
    failures: Sequence[Failure]
    evidence: Evidence
    labeller: Labeller
    labelled_by: dict[str, object]
    """The labeller's identity when these labels were made."""

    @property
    def groups(self) -> list[str]:
        return [example.group for example in self.examples]

    def view(self, needs: Iterable[Need[Any]] = ()) -> Answers:
        """The evidence that one method declared, and no other. Features are read from the store now."""
        return Answers(
            [example.question for example in self.examples],
            {need: self._values(need) for need in (GREEDY, *needs)},
        )

    def _values(self, need: Need[Any]) -> list[Any]:
        return [
            written[need] if need in written else self.evidence.read(example.prompt, need)
            for example, written in zip(self.examples, self.written, strict=True)
        ]


def label_answers(task: TaskData, evidence: Evidence, needs: Iterable[Need[Any]], labeller: Labeller) -> AnswerSet:
    failures = {failure.id: failure for failure in task.failures}
    for example in task.examples:
        if cause := evidence.errors.get(example.prompt):
            failures[example.id] = Failure(example.id, "answer", cause)
    written: dict[str, Written] = {example.id: {} for example in task.examples}

    def sound() -> list[Example]:
        return [example for example in task.examples if example.id not in failures]

    for need in dict.fromkeys((GREEDY, *(need for need in needs if isinstance(need, Samples | Reprompt)))):
        for example, value in _extract(sound(), need, evidence, labeller):
            if isinstance(value, Failure):
                failures[example.id] = value
            else:
                written[example.id][need] = value
    answered = [_with_box_frame(example, evidence.collector.backend, labeller) for example in sound()]
    verdicts = labeller.label([(example, _first(written[example.id][GREEDY]).answer) for example in answered])
    failures.update((verdict.id, verdict) for verdict in verdicts if isinstance(verdict, Failure))
    labels = np.array([verdict for verdict in verdicts if not isinstance(verdict, Failure)], dtype=np.float64)
    kept = [example for example in answered if example.id not in failures]
    replies = [written[example.id] for example in kept]
    return AnswerSet(task, kept, replies, labels, [*failures.values()], evidence, labeller, labeller.identity())


def _with_box_frame(example: Example, backend: Backend, labeller: Labeller) -> Example:
    """Tells the scorer the model's own scale, where the reply holds boxes that are not in thousandths."""
    frame = backend.box_frame(example.media) if labeller.scorer.reads_boxes(example.columns) else None
    return replace(example, columns={**example.columns, BOX_FRAME: list(frame)}) if frame else example


def _extract(
    examples: Sequence[Example], need: Need[Any], evidence: Evidence, labeller: Labeller
) -> Iterable[tuple[Example, Reply | tuple[Reply, ...] | Failure]]:
    stored = [(example, _several(evidence.read(example.prompt, need))) for example in examples]
    found = iter(labeller.extract([(example, reply.text) for example, replies in stored for reply in replies]))
    for example, replies in stored:
        answers = [next(found) for _ in replies]
        if failure := next((answer for answer in answers if isinstance(answer, Failure)), None):
            yield example, failure
            continue
        read = tuple(replace(reply, extracted=str(answer)) for reply, answer in zip(replies, answers, strict=True))
        yield example, read if isinstance(need, Samples) else read[0]


def _several(value: Reply | tuple[Reply, ...]) -> tuple[Reply, ...]:
    return value if isinstance(value, tuple) else (value,)


def _first(value: Reply | tuple[Reply, ...]) -> Reply:
    return _several(value)[0]
