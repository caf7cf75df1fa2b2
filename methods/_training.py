"""Trains a network once for each point of a grid. The trials advance together and share each batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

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


class Split(NamedTuple):
    rows: Sequence[Features]
    labels: Scores


class Trial:
    """One setting's run. Each member keeps the weights of the epoch with its own least validation loss."""

    def __init__(self, network: Network, initial: Arrays, setting: GridPoint) -> None:
        self.network, self.setting = network, setting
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
        self.epochs = self.stale_epochs = 0

    def logits(self, batch: Batch) -> Tensor:
        return self.network.logits(self.weights, *map(torch.from_numpy, batch))

    def step(self, batch: Batch, labels: Scores, progress: float) -> None:
        decay = (1 + math.cos(math.pi * progress)) / 2 if self.setting.schedule == "cosine" else 1.0
        _losses(self.logits(batch), labels).sum().backward()
        for optimizer in self.optimizers:
            optimizer.step(self.setting.learning_rate * decay)
        for weight in self.weights.values():
            weight.grad = None

    def end_epoch(self, logits: Tensor, labels: Scores) -> None:
        losses = _losses(logits, labels).numpy()
        self.epochs += 1
        self.stale_epochs = 0 if (losses < self.losses - MIN_GAIN).any() else self.stale_epochs + 1
        better = losses < self.losses
        self.losses[better] = losses[better]
        self.probabilities = np.where(better[:, None], logits.sigmoid().numpy(), self.probabilities)
        for name, weight in self.weights.items():
            self.best[name][better] = weight.detach().numpy()[better]


@dataclass(frozen=True)
class Trainer:
    name: str
    network: Network
    standardiser: Standardiser
    max_epochs: int
    patience: int
    batch_size: int

    def run(self, grid: Sequence[GridPoint], train: Split, validation: Split, seed: int) -> list[Trial]:
        rng = np.random.default_rng(seed % 2**64)
        initial = self.network.initial(self.standardiser.mean.shape, rng)
        base_rate = train.labels.mean()
        initial["output.bias"] += math.log(base_rate / (1 - base_rate))
        # The caller may have turned gradients off, as code that runs a model does.
        with (
            torch.inference_mode(False),
            progress_bar(f"Fitting {self.name}", self.max_epochs, "epoch") as bar,
        ):
            trials = running = [Trial(self.network, initial, setting) for setting in grid]
            for epoch in range(self.max_epochs):
                self._train_epoch(running, train, epoch, rng)
                self._validate(running, validation)
                bar.update()
                if not (running := [trial for trial in running if trial.stale_epochs < self.patience]):
                    break
        return trials

    def _train_epoch(self, trials: list[Trial], train: Split, epoch: int, rng: np.random.Generator) -> None:
        size = len(train.rows)
        steps = min(size, max(MIN_STEPS_PER_EPOCH, math.ceil(size / self.batch_size)))
        for step, rows in enumerate(np.array_split(rng.permutation(size), steps)):
            batch = self.standardiser.batch([train.rows[row] for row in rows])
            for trial in trials:
                trial.step(batch, train.labels[rows], progress=(epoch + step / steps) / self.max_epochs)

    def _validate(self, trials: list[Trial], validation: Split) -> None:
        with torch.no_grad():
            batches = self.standardiser.batches(validation.rows)
            logits = [[trial.logits(batch) for trial in trials] for batch in batches]
        for trial, parts in zip(trials, zip(*logits, strict=True), strict=True):
            trial.end_epoch(torch.cat(parts, dim=1), validation.labels)


def _losses(logits: Tensor, labels: Scores) -> Tensor:
    """[members]: cross-entropy against soft labels (LRP, equation 15)."""
    targets = torch.from_numpy(labels.astype(np.float32)).expand_as(logits)
    return binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(1)
