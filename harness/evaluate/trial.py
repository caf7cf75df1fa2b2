"""Scores a set of answers with a method's fits, each on the questions that its fold holds out."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from harness.core.method import Answers, Pick, Scores
from harness.core.result import Fit
from harness.evaluate.answer_set import AnswerSet
from harness.evaluate.fitting import Fitted, own_labels
from harness.evaluate.folds import Fold


@dataclass
class Trial:
    """One value per question of the answer set."""

    confidence: Scores
    answered: NDArray[np.bool_]
    labels: Scores
    own_answers: bool = False
    fits: list[Fit] = field(default_factory=list)
    seconds: float = 0.0
    """Spent in the method's `score`."""
    picks: dict[int, Pick] = field(default_factory=dict)
    details: dict[str, Scores] = field(default_factory=dict)
    layers: Scores | None = None
    """[layers, questions]: each layer's confidence."""


def run_trial(fits: Sequence[Fitted], answer_set: AnswerSet, folds: Sequence[Fold]) -> Trial:
    count = len(answer_set.labels)
    trial = Trial(np.zeros(count), np.zeros(count, bool), answer_set.labels.copy(), fits=[each.fit for each in fits])
    for fitted, fold in zip(fits, folds, strict=True):
        if not (rows := fold.reported):
            continue
        held_out = answer_set.take(rows)
        answers, start = fitted.view(held_out), time.perf_counter()
        trial.confidence[rows] = fitted.method.confidences(answers)
        trial.seconds += time.perf_counter() - start
        trial.answered[rows] = trial.confidence[rows] >= fitted.fit.threshold
        if (labels := own_labels(fitted.method, answers, held_out)) is not None:
            trial.labels[rows], trial.own_answers = labels, True
        _add_extras(trial, fitted, answers, rows)
    return trial


def _add_extras(trial: Trial, fitted: Fitted, answers: Answers, rows: list[int]) -> None:
    method, count = fitted.method, len(trial.labels)
    if (picks := method.picks(answers)) is not None:
        trial.picks.update(zip(rows, picks, strict=True))
    for name, values in method.details(answers).items():
        trial.details.setdefault(name, np.zeros(count))[rows] = values
    if (layers := method.layer_confidences(answers)) is not None:
        trial.layers = np.zeros((len(layers), count)) if trial.layers is None else trial.layers
        trial.layers[:, rows] = layers
