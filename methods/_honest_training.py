"""Trains HonestVQA's head once for each point of a grid, as the probes are trained."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from harness.core.candidates import Candidate, Marks
from harness.core.errors import CannotFitError
from harness.core.method import Labelled
from harness.methods._answer_space import AnswerSpace
from harness.methods._features import CHUNK_ROWS, Layout, Standardiser
from harness.methods._honest_head import Choices, calibrate, distribution, embed, initial_head
from harness.methods._honest_loss import Loss, Truth, total_loss
from harness.methods._selection import WEIGHTS, best_first, merit
from harness.methods._training import Schedule, Trial
from harness.metrics import RIGHT, tune_threshold

if TYPE_CHECKING:
    from harness.methods.honestvqa import HonestVqa

Asked = Sequence[tuple[Sequence[Candidate], AnswerSpace]]


def fit_head(method: "HonestVqa", train: Labelled, validation: Labelled) -> dict[str, Any]:
    """All that the method has then learned."""
    need, marked = method.needs()
    lessons, held_out = ([(own, AnswerSpace.of(own)) for own in split.answers[need]] for split in (train, validation))
    standardiser = Standardiser.fit(Layout(), [own[place].state for own, space in lessons for place in space.places])
    objective = HonestObjective(method, standardiser, lessons, train.answers[marked], held_out)
    rng = np.random.default_rng(method.seed % 2**64)
    initial = initial_head(standardiser.mean.size, method.width, rng)
    schedule = Schedule(method.name, method.max_epochs, method.patience, method.batch_size)
    trials = schedule.run(objective, initial, method.grid, validation.labels, rng)
    if not (usable := [trial for trial in trials if np.isfinite(trial.losses).all()]):
        raise CannotFitError(f"{method.name} cannot be fitted: training diverged; lower the learning rates")
    confidences = [trial.probabilities[0] for trial in usable]
    merits = [merit(each, validation.labels, tune_threshold(each, validation.labels)) for each in confidences]
    best = usable[chosen := best_first(merits)[0]]
    learned = {WEIGHTS + name: array for name, array in best.best.items()}
    learned |= {"mean": standardiser.mean, "gain": standardiser.gain}
    diagnostics = {
        "budget": schedule.budget(trials),
        "settings": best.setting.model_dump(),
        "validation": merits[chosen]._asdict(),
        "train_loss": best.train_losses,
        "triplets": objective.triplets.get(best, 0),
    }
    return learned | _principal_axes(calibrate(learned, train.answers[need]).embeddings) | {"diagnostics": diagnostics}


@dataclass
class HonestBatch:
    choices: Choices
    anchors: Tensor
    truth: Truth


class HonestObjective:
    def __init__(
        self, method: "HonestVqa", standardiser: Standardiser, train: Asked, marks: Sequence[Marks], validation: Asked
    ) -> None:
        self.method, self.standardiser = method, standardiser
        self.train, self.marks, self.validation = train, marks, validation
        self.size = len(train)
        self.triplets: dict[Trial, int] = {}

    def batch(self, rows: Sequence[int]) -> HonestBatch:
        choices = Choices.of([self.train[row] for row in rows], self.standardiser)
        labels, distances = np.zeros((2, *choices.states.shape[:2]), np.float32)
        for at, row in enumerate(rows):
            places = self.train[row][1].places
            labels[at, : len(places)] = self.marks[row].labels[places]
            distances[at, : len(places)] = self.marks[row].distances[places]
        anchors = self.standardiser.batch([self.marks[row].anchor for row in rows]).values.reshape(len(rows), 1, -1)
        return HonestBatch(
            choices, torch.from_numpy(anchors), Truth(torch.from_numpy(labels >= RIGHT), torch.from_numpy(distances))
        )

    def terms(self, trial: Trial, batch: HonestBatch) -> Loss:
        embeddings = embed(trial.weights, batch.choices.states)
        logprobs = distribution(trial.weights, embeddings, batch.choices.logprobs)
        return total_loss(self.method, logprobs, embeddings, embed(trial.weights, batch.anchors)[:, 0], batch.truth)

    def loss(self, trial: Trial, batch: HonestBatch) -> Tensor:
        terms = self.terms(trial, batch)
        self.triplets[trial] = self.triplets.get(trial, 0) + terms.triplets
        return terms.total

    def validation_logits(self, trials: Sequence[Trial]) -> list[Tensor]:
        """The log-odds of each frozen answer."""
        parts: list[list[Tensor]] = [[] for _ in trials]
        for start in range(0, len(self.validation), CHUNK_ROWS):
            choices = Choices.of(self.validation[start : start + CHUNK_ROWS], self.standardiser)
            for trial, own in zip(trials, parts, strict=True):
                logprobs = distribution(trial.weights, embed(trial.weights, choices.states), choices.logprobs)
                own.append(logprobs[:, 0] - logprobs[:, 1:].logsumexp(1))
        return [torch.cat(own)[None] for own in parts]


def _principal_axes(embeddings: Any) -> dict[str, Any]:
    centre = embeddings.mean(0)
    return {"centre": centre, "axes": np.linalg.eigh((embeddings - centre).T @ (embeddings - centre))[1][:, :-3:-1]}
