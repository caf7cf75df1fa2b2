"""The probes' networks, and their training once for each point of a grid.

A network is a batch of independent members, and the first axis of every parameter counts them.
Parameters are drawn from the method's own seed, never from torch's global generator.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from operator import methodcaller
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, gelu, layer_norm, scaled_dot_product_attention
from torch.optim.adamw import adamw

from harness.core.calls import Features
from harness.core.errors import CannotFitError
from harness.core.method import Scores
from harness.core.progress import progress_bar
from harness.core.threads import one_thread
from harness.methods._fitting import GridPoint, NetworkMethod, Standardiser, chunks

MANY_FEATURES = 4096
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
MIN_STEPS_PER_EPOCH = 8
"""Batches shrink on a small split, which would otherwise get too few updates to learn from."""
MIN_GAIN = 2e-3
"""The fall in validation loss that counts as progress."""
MANY_WEIGHTS = 2**19
"""From this size of input layer, a step is mostly arithmetic, and trials gain from a thread each."""


class Linear(nn.Module):
    """An `nn.Linear` for each member, in one product. Inputs are [members, rows, features], or any rows for one."""

    def __init__(self, inputs: int, outputs: int, members: int = 1, scale: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(members, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))
        self.scale = scale

    def forward(self, inputs: Tensor) -> Tensor:
        if len(self.weight) > 1:
            return torch.baddbmm(self.bias, inputs, self.weight, alpha=self.scale)
        rows = torch.addmm(self.bias.squeeze(0), inputs.flatten(0, 1), self.weight.squeeze(0), alpha=self.scale)
        return rows.view(*inputs.shape[:2], -1)


def normal_(weight: Tensor, deviation: float, rng: Generator) -> None:
    weight.copy_(torch.from_numpy(rng.normal(0, deviation, weight.shape)))


def rotation_(weight: Tensor, rng: Generator) -> None:
    weight.copy_(torch.from_numpy(2 * np.linalg.qr(rng.normal(size=weight.shape)).Q))  # GELU halves a small input


class Network(nn.Module):
    """Maps a `batch` of questions to [members, questions] logits, each for the answer being right.

    With few rows and many features, a random start is noise that training never removes. So the input layer starts
    near zero, where GELU is linear, and a network begins as a linear probe that bends only as the data pushes it.
    """

    def __init__(self, standardiser: Standardiser, features: int, width: int, members: int = 1) -> None:
        super().__init__()
        self.standardiser = standardiser
        # The scale lets one learning rate serve 9 features and 100,000. Independent features add up as the root of
        # their number. Very many are mostly echoes of each other, and add up as the number itself.
        self.input = Linear(features, width, members, 1 / max(math.sqrt(features), features / math.sqrt(MANY_FEATURES)))

    def initialise(self, rng: Generator, log_odds: float) -> None:
        """What is not drawn starts at 0. `log_odds` are those of a right answer on train."""
        normal_(self.input.weight, 0.01, rng)

    def batch(self, rows: Sequence[Any]) -> Any:
        return self.tensor(self.standardiser(rows))

    def loss(self, batch: Any, labels: Scores) -> Tensor:
        return cross_entropy(self(batch), labels).sum()

    def tensor(self, values: Features | Scores) -> Tensor:
        return torch.from_numpy(values).to(self.input.weight.dtype)

    def load(self, learned: Mapping[str, Any]) -> Self:
        """For scoring: in float64, where a row's neighbours leave no trace in its rounding."""
        weights = {name: torch.tensor(learned[f"weights.{name}"], dtype=torch.float64) for name in self.state_dict()}
        self.requires_grad_(False).load_state_dict(weights, assign=True)
        return self

    @one_thread()
    def probabilities(self, rows: Sequence[Any]) -> Scores:
        """[members, questions]"""
        return torch.cat([self(self.batch(chunk)) for chunk in chunks(rows)], dim=1).sigmoid().numpy()


def cross_entropy(logits: Tensor, labels: Scores) -> Tensor:
    """Of each member, against soft labels (LRP, equation 15)."""
    targets = torch.tensor(labels, dtype=logits.dtype).expand_as(logits)
    return binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(1)


class Mlp(Network):
    """Each member reads its own share of the evidence's first axis. The hidden layers start as rotations."""

    def __init__(self, standardiser: Standardiser, width: int, depth: int, members: int = 1) -> None:
        super().__init__(standardiser, standardiser.mean.size // members, width, members)
        for index in range(depth - 2):
            self.add_module(f"hidden{index}", Linear(width, width, members))
        self.output = Linear(width, 1, members)

    def initialise(self, rng: Generator, log_odds: float) -> None:
        super().initialise(rng, log_odds)
        for hidden in list(self.children())[1:-1]:
            rotation_(hidden.get_parameter("weight"), rng)
        normal_(self.output.weight, self.output.weight.shape[1] ** -0.5, rng)
        self.output.bias.fill_(log_odds)

    def forward(self, values: Tensor) -> Tensor:
        state = values.reshape(len(values), len(self.input.weight), -1).transpose(0, 1)
        for layer in list(self.children())[:-1]:
            state = gelu(layer(state))
        return torch.squeeze(self.output(state), 2)


class EncoderBlock(nn.Module):
    """Pre-norm, with no dropout and no parameters in its norms."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.width, self.heads = width, heads
        self.attend, self.merge = Linear(width, 3 * width), Linear(width, width)
        self.expand, self.shrink = Linear(width, width), Linear(width, width)

    def forward(self, state: Tensor, present: Tensor) -> Tensor:
        projected = self.attend(layer_norm(state, [self.width]))
        query, key, value = projected.unflatten(2, (3 * self.heads, -1)).transpose(1, 2).chunk(3, dim=1)
        attended = scaled_dot_product_attention(query, key, value, present[:, None, None])
        state = state + self.merge(attended.transpose(1, 2).flatten(2))
        return torch.add(state, self.shrink(gelu(self.expand(layer_norm(state, [self.width])))))


class Encoder(Network):
    """A transformer over the prompt's positions, averaged over those present. Each block starts as the identity."""

    def __init__(self, standardiser: Standardiser, width: int, depth: int, heads: int) -> None:
        super().__init__(standardiser, standardiser.mean[0].size, width)
        self.position = nn.Parameter(torch.zeros(1, len(standardiser.mean), width))
        self.blocks = [EncoderBlock(width, heads) for _ in range(depth)]
        for index, block in enumerate(self.blocks):
            self.add_module(f"block{index}", block)
        self.output = Linear(width, 1)

    def initialise(self, rng: Generator, log_odds: float) -> None:
        super().initialise(rng, log_odds)
        normal_(self.position, 0.3, rng)
        for layer in (*(layer for block in self.blocks for layer in (block.attend, block.expand)), self.output):
            normal_(layer.weight, layer.weight.shape[1] ** -0.5, rng)
        self.output.bias.fill_(log_odds)

    def batch(self, rows: Sequence[Features]) -> tuple[Tensor, Tensor]:
        return super().batch(rows), torch.from_numpy(self.standardiser.present(rows))

    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        values, present = batch
        state = self.input(values.flatten(2)) + self.position
        for block in self.blocks:
            state = block(state, present)
        pooled = (state * present[..., None]).sum(1) / present.sum(1, keepdim=True)
        return torch.squeeze(self.output(pooled[None]), 2)


class AdamW:
    """torch's AdamW, decaying only the matrices, but with one step size for each member's whole input matrix.

    Plain Adam moves the weights of useless features almost as fast as those of telling ones, and with more features
    than rows it learns mostly noise. One step size keeps the gradient's direction.

    It calls the function, since any `torch.optim.Optimizer` imports torch's compiler: over a second, and 150 MB.
    """

    def __init__(self, network: Network, weight_decay: float) -> None:
        self.input, self.weights = network.input.weight, list(network.parameters())
        self.weight_decay, self.steps = weight_decay, 0
        self.mean = torch.zeros_like(self.input)
        self.square = torch.zeros(len(self.mean), 1, 1)
        self.groups: dict[float, list[tuple[Tensor, ...]]] = {}
        for name, weight in network.named_parameters():
            if weight is not self.input:
                state = (weight, torch.zeros_like(weight), torch.zeros_like(weight), torch.zeros(()))
                self.groups.setdefault(weight_decay if name.endswith(".weight") else 0.0, []).append(state)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        self._step_input(self.input, rate)
        fixed: dict[str, Any] = {"beta1": BETA1, "beta2": BETA2, "eps": EPSILON, "amsgrad": False, "maximize": False}
        for decay, group in self.groups.items():
            weights, means, squares, steps = map(list, zip(*group, strict=True))
            gradients = [weight.grad for weight in weights]
            adamw(weights, gradients, means, squares, [], steps, fused=True, lr=rate, weight_decay=decay, **fixed)
        for weight in self.weights:
            weight.grad = None

    def _step_input(self, weight: Any, rate: float) -> None:
        self.steps += 1
        self.mean.lerp_(weight.grad, 1 - BETA1)
        self.square.lerp_(weight.grad.square().mean(dim=(1, 2), keepdim=True), 1 - BETA2)
        scale = (self.square / (1 - BETA2**self.steps)).sqrt() + EPSILON
        weight.mul_(1 - rate * self.weight_decay).addcdiv_(self.mean, scale, value=-rate / (1 - BETA1**self.steps))


Net = TypeVar("Net", bound=Network)
Split = tuple[Sequence[Any], Scores]
"""Rows for a network's `batch`, and their labels."""


class GridTrial(Generic[Net]):
    """One setting's run. Each member keeps the weights of the epoch with its own least validation loss."""

    def __init__(self, network: Net, setting: GridPoint) -> None:
        self.network, self.setting = deepcopy(network), setting
        self.optimizer = AdamW(self.network, setting.weight_decay)
        self.learned = {f"weights.{name}": weight.numpy().copy() for name, weight in network.state_dict().items()}
        self.learned |= {"mean": network.standardiser.mean, "gain": network.standardiser.gain}
        self.losses = np.full(len(network.input.weight), np.inf)
        """[members]: validation loss under `learned`."""
        self.probabilities: Scores = np.zeros((len(self.losses), 1))
        """[members, validation questions] under `learned`."""
        self.train_losses: list[float] = []
        self.stale_epochs = 0

    def step(self, batch: Any, labels: Scores, progress: float) -> float:
        decay = (1 + math.cos(math.pi * progress)) / 2 if self.setting.schedule == "cosine" else 1.0
        loss = self.network.loss(batch, labels)
        loss.backward()
        self.optimizer.step(self.setting.learning_rate * decay)
        return loss.item()

    def end_epoch(self, train_loss: float, logits: Tensor, labels: Scores) -> None:
        self.train_losses.append(train_loss)
        losses = cross_entropy(logits, labels).numpy()
        self.stale_epochs = 0 if (losses < self.losses - MIN_GAIN).any() else self.stale_epochs + 1
        better = losses < self.losses
        self.losses[better] = losses[better]
        self.probabilities = np.where(better[:, None], logits.sigmoid().numpy(), self.probabilities)
        for name, weight in self.network.state_dict().items():
            self.learned[f"weights.{name}"][better] = weight.numpy()[better]


@torch.inference_mode(False)  # the caller may have turned gradients off, as code that runs a model does
def train_grid(
    method: NetworkMethod, build: Callable[[], Net], train: Split, validation: Split
) -> tuple[list[GridTrial[Net]], dict[str, int]]:
    """The trials that did not diverge, and the budget that all used. They start alike and share each batch."""
    rng, base_rate, network = np.random.default_rng(method.seed % 2**64), train[1].mean(), build()
    with torch.no_grad(), one_thread():
        network.initialise(rng, math.log(base_rate / (1 - base_rate)))
    trials = running = [GridTrial(network, setting) for setting in method.grid]
    del network  # each trial has its own copy
    size = len(train[1])
    steps = min(size, max(MIN_STEPS_PER_EPOCH, math.ceil(size / method.batch_size)))
    with _mapping(trials) as for_each, progress_bar(f"Fitting {method.name}", method.max_epochs, "epoch") as bar:
        for epoch in range(method.max_epochs):
            losses = []
            for step, rows in enumerate(np.array_split(rng.permutation(size), steps)):
                batch = running[0].network.batch([train[0][row] for row in rows])
                progress = (epoch + step / steps) / method.max_epochs
                losses.append([*for_each(methodcaller("step", batch, train[1][rows], progress), running)])
            _validate(running, np.mean(losses, axis=0).tolist(), *validation)
            bar.update()
            if not (running := [trial for trial in running if trial.stale_epochs < method.patience]):
                break
    if not (usable := [trial for trial in trials if np.isfinite(trial.losses).all()]):
        raise CannotFitError(f"{method.name} cannot be fitted: training diverged; lower the learning rates")
    return usable, {
        "trials": len(trials),
        "max_epochs": method.max_epochs,
        "patience": method.patience,
        "epochs_run": sum(len(trial.train_losses) for trial in trials),
        "diverged": len(trials) - len(usable),
    }


@contextmanager
def _mapping(trials: Sequence[GridTrial[Net]]) -> Iterator[Callable[..., Iterator[float]]]:
    """A `map` over trials. Each computes on one thread, so their number changes no result.

    Large ones run side by side on as many threads as torch was allowed, which sleep while they wait.
    """
    threads = torch.get_num_threads() if trials[0].network.input.weight.numel() >= MANY_WEIGHTS else 1
    with one_thread(), ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        yield pool.map if threads > 1 else map


@torch.no_grad()
def _validate(trials: list[GridTrial[Net]], train_losses: list[float], rows: Sequence[Any], labels: Scores) -> None:
    logits = [[trial.network(batch) for trial in trials] for batch in map(trials[0].network.batch, chunks(rows))]
    for trial, train_loss, *parts in zip(trials, train_losses, *logits, strict=True):
        trial.end_epoch(train_loss, torch.cat(parts, dim=1), labels)
