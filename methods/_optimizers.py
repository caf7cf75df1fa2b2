"""The probes' update rules. torch's optimiser classes are avoided: they take seconds to import."""

from typing import cast

import torch
from torch import Tensor
from torch.optim.adamw import adamw

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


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
