"""The probes' networks, and their training once for each point of a grid.

A network is a batch of independent members, and the first axis of every weight counts them. Networks are functions of
plain weights, so they draw nothing from torch's global generator. torch's optimiser classes take seconds to import.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim.adamw import adamw

from harness.core.errors import CannotFitError
from harness.core.evidence import Features
from harness.core.method import Scores
from harness.core.progress import progress_bar
from harness.methods._features import FeatureBatch, Standardiser
from harness.methods._selection import GridPoint

Arrays = dict[str, NDArray[Any]]
Weights = Mapping[str, Tensor]

INPUT_DEVIATION = 0.01
MANY_FEATURES = 4096
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
MIN_STEPS_PER_EPOCH = 8
"""Batches shrink on a small split, which would otherwise get too few updates to learn from."""
MIN_GAIN = 2e-3
"""The fall in validation loss that counts as progress."""
WEIGHTS = "weights."
"""Starts the name of each of a network's arrays among what a method has learned."""


class Network(Protocol):
    def initial(self, shape: tuple[int, ...], rng: np.random.Generator) -> Arrays:
        """Weights for evidence of this shape. The first layer is `input`, and the last is `output`."""

    def logits(self, weights: Weights, values: Tensor, present: Tensor) -> Tensor:
        """[members, questions]"""


@dataclass(frozen=True)
class Mlp:
    """With few rows and many features, a random start is noise that training never removes.

    So the input layer starts near zero, where GELU is linear, and the hidden layers start as rotations.
    The network begins as a linear probe and bends only as far as the data pushes it.
    """

    width: int
    depth: int
    per_layer: bool = False
    """Whether each layer of the evidence has a member of its own."""

    def initial(self, shape: tuple[int, ...], rng: np.random.Generator) -> Arrays:
        members = shape[0] if self.per_layer else 1
        features = int(np.prod(shape)) // members
        weights = layer("input", rng.normal(0, INPUT_DEVIATION, (members, features, self.width)))
        for index in range(self.depth - 2):
            rotation = np.linalg.qr(rng.normal(size=(members, self.width, self.width))).Q
            weights |= layer(f"hidden{index}", 2 * rotation)  # GELU halves a small input
        return weights | layer("output", rng.normal(0, self.width**-0.5, (members, self.width, 1)))

    def logits(self, weights: Weights, values: Tensor, present: Tensor) -> Tensor:
        members, features, _ = weights["input.weight"].shape
        inputs = values.reshape(len(values), members, features).transpose(0, 1)
        state = functional.gelu(linear(weights, "input", inputs, scale=input_scale(features)))
        for index in range(self.depth - 2):
            state = functional.gelu(linear(weights, f"hidden{index}", state))
        return linear(weights, "output", state).squeeze(2)


@dataclass(frozen=True)
class Encoder:
    """A pre-norm transformer over the prompt's positions, averaged over those that are present.

    Each block starts as the identity, so this too begins as a linear probe. It has one member.
    """

    width: int
    depth: int
    heads: int

    def initial(self, shape: tuple[int, ...], rng: np.random.Generator) -> Arrays:
        def random(outputs: int) -> NDArray[Any]:
            return rng.normal(0, self.width**-0.5, (1, self.width, outputs))

        weights = layer("input", rng.normal(0, INPUT_DEVIATION, (1, int(np.prod(shape[1:])), self.width)))
        weights["position"] = rng.normal(0, 0.3, (1, shape[0], self.width))
        for block in range(self.depth):
            weights |= layer(f"block{block}.attend", random(3 * self.width))
            weights |= layer(f"block{block}.merge", np.zeros((1, self.width, self.width)))
            weights |= layer(f"block{block}.expand", random(self.width))
            weights |= layer(f"block{block}.shrink", np.zeros((1, self.width, self.width)))
        return weights | layer("output", random(1))

    def logits(self, weights: Weights, values: Tensor, present: Tensor) -> Tensor:
        inputs = values.flatten(2)
        state = linear(weights, "input", inputs, scale=input_scale(inputs.shape[2])) + weights["position"]
        for block in range(self.depth):
            state = self._block(weights, f"block{block}", state, present)
        pooled = (state * present[..., None]).sum(1) / present.sum(1, keepdim=True)
        return linear(weights, "output", pooled[None]).squeeze(2)

    def _block(self, weights: Weights, name: str, state: Tensor, present: Tensor) -> Tensor:
        projected = linear(weights, f"{name}.attend", functional.layer_norm(state, [self.width]))
        query, key, value = projected.unflatten(2, (3 * self.heads, -1)).transpose(1, 2).chunk(3, dim=1)
        attended = functional.scaled_dot_product_attention(query, key, value, present[:, None, None])
        state = state + linear(weights, f"{name}.merge", attended.transpose(1, 2).flatten(2))
        expanded = linear(weights, f"{name}.expand", functional.layer_norm(state, [self.width]))
        return state + linear(weights, f"{name}.shrink", functional.gelu(expanded))


def saved_weights(learned: Mapping[str, Any]) -> Weights:
    """In float64, where a row's neighbours leave no trace in its rounding."""
    names = (name for name in learned if name.startswith(WEIGHTS))
    return {name.removeprefix(WEIGHTS): torch.from_numpy(learned[name].astype(np.float64)) for name in names}


def predict(network: Network, weights: Weights, batches: Iterable[FeatureBatch]) -> Scores:
    """[members, questions] probabilities."""
    logits = [
        network.logits(weights, torch.from_numpy(values).double(), torch.from_numpy(present))
        for values, present in batches
    ]
    return torch.cat(logits, dim=1).sigmoid().numpy()


def input_scale(features: int) -> float:
    """Lets one learning rate serve 9 features and 100,000.

    Independent features add up as the root of their number. Very many are mostly echoes of each other, and
    add up as the number itself.
    """
    return 1 / max(math.sqrt(features), features / math.sqrt(MANY_FEATURES))


def layer(name: str, weight: NDArray[Any]) -> Arrays:
    return {f"{name}.weight": weight, f"{name}.bias": np.zeros((len(weight), 1, weight.shape[2]))}


def linear(weights: Weights, name: str, inputs: Tensor, scale: float = 1.0) -> Tensor:
    """`inputs` is [members, rows, features], or any batch of rows when there is one member."""
    weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
    if len(weight) > 1:
        return torch.baddbmm(bias, inputs, weight, alpha=scale)
    rows = torch.addmm(bias.squeeze(0), inputs.flatten(0, 1), weight.squeeze(0), alpha=scale)
    return rows.view(*inputs.shape[:2], -1)


class AdamW:
    """torch's fused update."""

    def __init__(self, weights: list[Tensor], weight_decay: float) -> None:
        self.weights, self.weight_decay = weights, weight_decay
        self.means = [torch.zeros_like(weight) for weight in weights]
        self.squares = [torch.zeros_like(weight) for weight in weights]
        self.steps = [weight.new_zeros(()) for weight in weights]

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        adamw(
            self.weights,
            [cast(Tensor, weight.grad) for weight in self.weights],
            self.means,
            self.squares,
            [],
            self.steps,
            lr=learning_rate,
            weight_decay=self.weight_decay,
            beta1=BETA1,
            beta2=BETA2,
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
            fused=True,
        )


class SharedScaleAdamW:
    """AdamW with one step size for each member's whole matrix, for the input layer.

    Plain Adam moves the weights of useless features almost as fast as those of telling ones, and with more
    features than rows it learns mostly noise. This keeps the gradient's direction.
    """

    def __init__(self, weight: Tensor, weight_decay: float) -> None:
        self.weight, self.weight_decay = weight, weight_decay
        self.mean = torch.zeros_like(weight)
        self.square = weight.new_zeros((len(weight), 1, 1))
        self.steps = 0

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        gradient = cast(Tensor, self.weight.grad)
        self.steps += 1
        self.mean.lerp_(gradient, 1 - BETA1)
        self.square.lerp_(gradient.square().mean(dim=(1, 2), keepdim=True), 1 - BETA2)
        scale = (self.square / (1 - BETA2**self.steps)).sqrt() + EPSILON
        self.weight.mul_(1 - learning_rate * self.weight_decay)
        self.weight.addcdiv_(self.mean, scale, value=-learning_rate / (1 - BETA1**self.steps))


class GridTrial:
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

    def to_save(self) -> Arrays:
        return {WEIGHTS + name: array for name, array in self.best.items()}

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

    def loss(self, trial: GridTrial, batch: Any) -> Tensor: ...

    def validation_logits(self, trials: Sequence[GridTrial]) -> list[Tensor]:
        """For each trial, [members, validation questions]."""


@dataclass(frozen=True)
class Schedule:
    """The trials of a grid advance together and share each batch."""

    name: str
    max_epochs: int
    patience: int
    batch_size: int

    def run(
        self, objective: Objective, initial: Arrays, grid: Sequence[GridPoint], labels: Scores, rng: np.random.Generator
    ) -> tuple[list[GridTrial], dict[str, int]]:
        """The trials that did not diverge, and the budget that all used. `labels` are the validation split's."""
        # The caller may have turned gradients off, as code that runs a model does.
        with torch.inference_mode(False), progress_bar(f"Fitting {self.name}", self.max_epochs, "epoch") as bar:
            trials = running = [GridTrial(initial, setting) for setting in grid]
            for epoch in range(self.max_epochs):
                self._train_epoch(running, objective, epoch, rng)
                with torch.no_grad():
                    for trial, logits in zip(running, objective.validation_logits(running), strict=True):
                        trial.end_epoch(logits, labels)
                bar.update()
                if not (running := [trial for trial in running if trial.stale_epochs < self.patience]):
                    break
        if not (usable := [trial for trial in trials if np.isfinite(trial.losses).all()]):
            raise CannotFitError(f"{self.name} cannot be fitted: training diverged; lower the learning rates")
        return usable, {
            "trials": len(trials),
            "max_epochs": self.max_epochs,
            "patience": self.patience,
            "epochs_run": sum(len(trial.train_losses) for trial in trials),
            "diverged": len(trials) - len(usable),
        }

    def _train_epoch(self, trials: list[GridTrial], objective: Objective, epoch: int, rng: np.random.Generator) -> None:
        steps = min(objective.size, max(MIN_STEPS_PER_EPOCH, math.ceil(objective.size / self.batch_size)))
        losses = []
        for step, rows in enumerate(np.array_split(rng.permutation(objective.size), steps)):
            batch, progress = objective.batch(rows.tolist()), (epoch + step / steps) / self.max_epochs
            losses.append([trial.step(objective.loss(trial, batch), progress) for trial in trials])
        for trial, mean in zip(trials, np.mean(losses, axis=0).tolist(), strict=True):
            trial.train_losses.append(mean)


class LabelledRows(NamedTuple):
    rows: Sequence[Features]
    labels: Scores


class Classification:
    """The probes' objective: cross-entropy against soft labels (LRP, equation 15)."""

    def __init__(
        self, network: Network, standardiser: Standardiser, train: LabelledRows, validation: Sequence[Features]
    ) -> None:
        self.network, self.standardiser, self.train, self.validation = network, standardiser, train, validation
        self.size = len(train.rows)

    def initial(self, rng: np.random.Generator) -> Arrays:
        initial, base_rate = self.network.initial(self.standardiser.mean.shape, rng), self.train.labels.mean()
        initial["output.bias"] += math.log(base_rate / (1 - base_rate))
        return initial

    def batch(self, rows: Sequence[int]) -> tuple[FeatureBatch, Scores]:
        return self.standardiser.batch([self.train.rows[row] for row in rows]), self.train.labels[list(rows)]

    def loss(self, trial: GridTrial, batch: tuple[FeatureBatch, Scores]) -> Tensor:
        return _losses(self._logits(trial, batch[0]), batch[1]).sum()

    def validation_logits(self, trials: Sequence[GridTrial]) -> list[Tensor]:
        batches = self.standardiser.batches(self.validation)
        logits = [[self._logits(trial, batch) for trial in trials] for batch in batches]
        return [torch.cat(parts, dim=1) for parts in zip(*logits, strict=True)]

    def _logits(self, trial: GridTrial, batch: FeatureBatch) -> Tensor:
        return self.network.logits(trial.weights, *map(torch.from_numpy, batch))


def _losses(logits: Tensor, labels: Scores) -> Tensor:
    """[members]"""
    targets = torch.from_numpy(labels.astype(np.float32)).expand_as(logits)
    return binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(1)
