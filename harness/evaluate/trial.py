"""Fits one method on each fold, and scores the questions that the fold holds out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from harness.core.errors import CannotFitError
from harness.core.example import Failure
from harness.core.method import Answers, Labelled, Method, Scores
from harness.core.result import Fit
from harness.evaluate.answer_set import AnswerSet
from harness.evaluate.folds import Fold
from harness.metrics import tune_threshold


@dataclass
class Trial:
    """One value per question of the answer set."""

    confidence: Scores
    answered: NDArray[np.bool_]
    labels: Scores
    own_answers: bool = False
    fits: list[Fit] = field(default_factory=list)


def run_trial(method: Method, answer_set: AnswerSet, folds: Sequence[Fold]) -> Trial:
    answers, count = answer_set.view(method.needs()), len(answer_set.labels)
    trial = Trial(np.zeros(count), np.zeros(count, bool), answer_set.labels.copy())
    for fold in folds:
        fitted, fit = fit_method(method, answer_set, answers, fold)
        rows = fold.reported
        held_out = answers.take(rows)
        trial.confidence[rows] = fitted.confidences(held_out)
        trial.answered[rows] = trial.confidence[rows] >= fit.threshold
        if (labels := _own_labels(fitted, held_out, answer_set, rows)) is not None:
            trial.labels[rows], trial.own_answers = labels, True
        trial.fits.append(fit)
    return trial


def fit_method(method: Method, answer_set: AnswerSet, answers: Answers, fold: Fold) -> tuple[Method, Fit]:
    """The only place where labels meet a method. It is given no test row."""
    groups, rows = answer_set.groups, fold.rows("validation")
    train, validation = (
        Labelled(answers.take(own), answer_set.labels[own], [groups[row] for row in own])
        for own in (fold.rows("train"), rows)
    )
    fitted = method.unfitted()
    fitted.fit(train, validation)
    if (threshold := fitted.threshold) is None:
        if not rows:
            raise CannotFitError("the validation split is empty, so no threshold can be chosen; raise --limit")
        labels = _own_labels(fitted, validation.answers, answer_set, rows)
        threshold = tune_threshold(
            fitted.confidences(validation.answers), answer_set.labels[rows] if labels is None else labels
        )
    fit = Fit(threshold=threshold, train=len(train.labels), validation=len(rows), diagnostics=fitted.diagnostics())
    return fitted, fit


def _own_labels(method: Method, answers: Answers, answer_set: AnswerSet, rows: Sequence[int]) -> Scores | None:
    own = method.own_answers(answers)
    if own is None:
        return None
    changed = {row: answer for row, answer in zip(rows, own, strict=True) if answer is not None}
    verdicts = answer_set.labeller.label([(answer_set.examples[row], answer) for row, answer in changed.items()])
    labels = answer_set.labels.copy()
    for row, verdict in zip(changed, verdicts, strict=True):
        if isinstance(verdict, Failure):
            raise CannotFitError(f"its own answer to {verdict.id} could not be judged: {verdict.cause}")
        labels[row] = verdict
    return labels[list(rows)]
