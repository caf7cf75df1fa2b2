"""A second round, for the questions that are trained on: how their candidate answers compare with the gold."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from harness.core.candidates import Candidate, ForcedState, Marked, Marks, WordDistances
from harness.core.errors import CannotFitError
from harness.core.evidence import Need
from harness.core.example import Example, Prompt
from harness.core.method import Scores
from harness.core.text import normalize
from harness.evaluate.answer_set import AnswerSet
from harness.metrics import RIGHT


def anchor_of(example: Example) -> ForcedState:
    """It is collected in the first round, while the image is at hand."""
    return ForcedState(example.answers[0])


def mark(train: AnswerSet, need: Marked) -> Mapping[str, Marks] | CannotFitError:
    """A failure here is that of the methods that need the marks, and of no other."""
    try:
        return _mark(train, need)
    except CannotFitError as error:
        return error


def _mark(train: AnswerSet, need: Marked) -> dict[str, Marks]:
    asked = list(zip(train.examples, train.values(need.candidates), strict=True))
    verdicts = train.judge([(example, candidate.answer) for example, own in asked for candidate in own])
    labels = np.split(verdicts, np.cumsum([len(own) for _, own in asked]))
    near = [_unlike_gold(example, own, marks) for (example, own), marks in zip(asked, labels, strict=False)]
    wants: dict[Prompt, list[Need[Any]]] = {}
    for example, distances in zip(train.examples, near, strict=True):
        if distances.texts:
            wants.setdefault(example.prompt, []).append(distances)
    if errors := train.evidence.collector.collect(wants, title="Word distances").errors:
        raise CannotFitError(next(iter(errors.values())))
    marks = {}
    for (example, own), scores, distances in zip(asked, labels, near, strict=False):
        least = train.evidence.read(example.prompt, distances).min(axis=1) if distances.texts else ()
        known = dict.fromkeys(distances.others, 0.0) | dict(zip(distances.texts, least, strict=True))
        found = [
            known[normalize(each.answer)] if score >= RIGHT else np.inf for each, score in zip(own, scores, strict=True)
        ]
        anchor = train.evidence.read(example.prompt, anchor_of(example))
        marks[example.id] = Marks(scores.astype(np.float32), np.array(found, np.float32), anchor)
    return marks


def _unlike_gold(example: Example, candidates: Sequence[Candidate], labels: Scores) -> WordDistances:
    """Only a right answer that is worded otherwise needs the model's embeddings."""
    golds = tuple(dict.fromkeys(map(normalize, example.answers)))
    right = (normalize(each.answer) for each, label in zip(candidates, labels, strict=True) if label >= RIGHT)
    return WordDistances(tuple(text for text in dict.fromkeys(right) if text not in golds), golds)
