"""The probes' networks, as functions of plain weights: they draw nothing from torch's global generator.

A network is a batch of independent members. The first axis of every weight counts the members.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from harness.core.evidence import Features
from harness.core.method import Scores
from harness.methods._features import Batch

Arrays = dict[str, NDArray[Any]]
Weights = Mapping[str, Tensor]

INPUT_DEVIATION = 0.01
MANY_FEATURES = 4096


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


def predict(network: Network, weights: Mapping[str, Features], batches: Iterable[Batch]) -> Scores:
    """[members, questions] probabilities. In float64, a row's neighbours leave no trace in its rounding."""
    exact = {name: torch.from_numpy(array.astype(np.float64)) for name, array in weights.items()}
    logits = [
        network.logits(exact, torch.from_numpy(values).double(), torch.from_numpy(present))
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
