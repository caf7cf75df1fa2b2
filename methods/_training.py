"""Trains a network once for each point of a grid. The trials advance together and share each batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from harness.core.evidence import Features
from harness.core.method import Scores
from harness.core.progress import progress_bar
from harness.methods._features import Batch, Standardiser
from harness.methods._networks import Arrays, Network
from harness.methods._optimizers import AdamW, SharedScaleAdamW
from harness.methods._selection import GridPoint

MIN_STEPS_PER_EPOCH = 8
"""Batches shrink on a small split, which would otherwise get too few updates to learn from."""
MIN_GAIN = 2e-3
"""The fall in validation loss that counts as progress."""


class Trial:
    """One setting's run. Each member keeps the weights of the epoch with its own least validation loss."""

    def __init__(self, initial: Arrays, setting: GridPoint) -> None:
        self.setting = setting
        self.weights = {
            name: torch.from_numpy(array.astype(np.float32, order="C")).requires_grad_()
            for name, array in initial.items()
        }
        rest = {name: weight for name, weight in self.weights.items() if name != "input.weight"}
        self.optimizers = (
            SharedScaleAdamW(self.weights["input.weight"], setting.weight_decay),
            AdamW([rest[name] for name in rest if name.endswith(".weight")], setting.weight_decay),
            AdamW([rest[name] for name in rest if not name.endswith(".weight")], 0.0),
        )
        self.best = {name: array.astype(np.float32) for name, array in initial.items()}
        self.losses = np.full(len(initial["output.bias"]), np.inf)
        """[members]: validation loss under `best`."""
        self.probabilities: Scores = np.zeros((len(self.losses), 1))
        """[members, validation questions] under `best`."""
        self.train_losses: list[float] = []
        """Each epoch's mean."""
        self.stale_epochs = 0

    def step(self, loss: Tensor, progress: float) -> float:
        decay = (1 + math.cos(math.pi * progress)) / 2 if self.setting.schedule == "cosine" else 1.0
        loss.backward()
        for optimizer in self.optimizers:
            optimizer.step(self.setting.learning_rate * decay)
        for weight in self.weights.values():
            weight.grad = None
        return loss.item()

    def end_epoch(self, logits: Tensor, labels: Scores) -> None:
        losses = _losses(logits, labels).numpy()
        self.stale_epochs = 0 if (losses < self.losses - MIN_GAIN).any() else self.stale_epochs + 1
        better = losses < self.losses
        self.losses[better] = losses[better]
        self.probabilities = np.where(better[:, None], logits.sigmoid().numpy(), self.probabilities)
        for name, weight in self.weights.items():
            self.best[name][better] = weight.detach().numpy()[better]


class Objective(Protocol):
    size: int
    """Of the train split."""

    def batch(self, rows: Sequence[int]) -> Any: ...

    def loss(self, trial: Trial, batch: Any) -> Tensor: ...

    def validation_logits(self, trials: Sequence[Trial]) -> list[Tensor]:
        """For each trial, [members, validation questions]."""


@dataclass(frozen=True)
class Schedule:
    name: str
    max_epochs: int
    patience: int
    batch_size: int

    def run(
        self, objective: Objective, initial: Arrays, grid: Sequence[GridPoint], labels: Scores, rng: np.random.Generator
    ) -> list[Trial]:
        """`labels` are the validation split's."""
        # The caller may have turned gradients off, as code that runs a model does.
        with torch.inference_mode(False), progress_bar(f"Fitting {self.name}", self.max_epochs, "epoch") as bar:
            trials = running = [Trial(initial, setting) for setting in grid]
            for epoch in range(self.max_epochs):
                self._train_epoch(running, objective, epoch, rng)
                with torch.no_grad():
                    for trial, logits in zip(running, objective.validation_logits(running), strict=True):
                        trial.end_epoch(logits, labels)
                bar.update()
                if not (running := [trial for trial in running if trial.stale_epochs < self.patience]):
                    break
        return trials

    def budget(self, trials: Sequence[Trial]) -> dict[str, int]:
        return {
            "trials": len(trials),
            "max_epochs": self.max_epochs,
            "patience": self.patience,
            "epochs_run": sum(len(trial.train_losses) for trial in trials),
            "diverged": sum(not np.isfinite(trial.losses).all() for trial in trials),
        }

    def _train_epoch(self, trials: list[Trial], objective: Objective, epoch: int, rng: np.random.Generator) -> None:
        steps = min(objective.size, max(MIN_STEPS_PER_EPOCH, math.ceil(objective.size / self.batch_size)))
        losses = []
        for step, rows in enumerate(np.array_split(rng.permutation(objective.size), steps)):
            batch, progress = objective.batch(rows.tolist()), (epoch + step / steps) / self.max_epochs
            losses.append([trial.step(objective.loss(trial, batch), progress) for trial in trials])
        for trial, mean in zip(trials, np.mean(losses, axis=0).tolist(), strict=True):
            trial.train_losses.append(mean)


class Split(NamedTuple):
    rows: Sequence[Features]
    labels: Scores


class Classification:
    """The probes' objective: cross-entropy against soft labels (LRP, equation 15)."""

    def __init__(
        self, network: Network, standardiser: Standardiser, train: Split, validation: Sequence[Features]
    ) -> None:
        self.network, self.standardiser, self.train, self.validation = network, standardiser, train, validation
        self.size = len(train.rows)

    def initial(self, rng: np.random.Generator) -> Arrays:
        initial, base_rate = self.network.initial(self.standardiser.mean.shape, rng), self.train.labels.mean()
        initial["output.bias"] += math.log(base_rate / (1 - base_rate))
        return initial

    def batch(self, rows: Sequence[int]) -> tuple[Batch, Scores]:
        return self.standardiser.batch([self.train.rows[row] for row in rows]), self.train.labels[list(rows)]

    def loss(self, trial: Trial, batch: tuple[Batch, Scores]) -> Tensor:
        return _losses(self._logits(trial, batch[0]), batch[1]).sum()

    def validation_logits(self, trials: Sequence[Trial]) -> list[Tensor]:
        batches = self.standardiser.batches(self.validation)
        logits = [[self._logits(trial, batch) for trial in trials] for batch in batches]
        return [torch.cat(parts, dim=1) for parts in zip(*logits, strict=True)]

    def _logits(self, trial: Trial, batch: Batch) -> Tensor:
        return self.network.logits(trial.weights, *map(torch.from_numpy, batch))


def _losses(logits: Tensor, labels: Scores) -> Tensor:
    """[members]"""
    targets = torch.from_numpy(labels.astype(np.float32)).expand_as(logits)
    return binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(1)
