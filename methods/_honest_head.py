"""HonestVQA's projection head, the answer distribution that it gives, and its two losses (equations 2 to 7).

`logprobs` is always [questions, answers + 1], with "none of these" last and -inf on padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import gelu, normalize, pad, relu

from harness.core.calls import Features
from harness.core.candidates import CandidateLabels
from harness.core.method import Scores
from harness.core.threads import one_thread
from harness.methods._fitting import Standardiser, chunks
from harness.methods._networks import Linear, Network, rotation_
from harness.methods.logprob import AnswerSpace
from harness.metrics import RIGHT

Row = tuple[AnswerSpace, Sequence[Features], CandidateLabels | None]
"""A question's distinct answers, the state of each and, on train, how they compare with the gold."""


class Truth(NamedTuple):
    right: Tensor
    """[questions, answers]: whether each scores as right."""
    distances: Tensor
    """[questions, answers]: Word Mover's Distance to the gold."""
    gold_states: Tensor
    """[questions, 1, features]"""


class HonestBatch(NamedTuple):
    states: Tensor
    """[questions, answers, features], standardised."""
    base_logprobs: Tensor
    truth: Truth | None


@dataclass(frozen=True)
class HonestLoss:
    """The settings are named as in the paper."""

    alpha: float
    beta: float
    margin: float
    lambda_1: float
    lambda_2: float
    delta: float
    tau_1: float
    tau_2: float

    def total(self, logprobs: Tensor, embeddings: Tensor, anchors: Tensor, truth: Truth) -> tuple[Tensor, int]:
        """The loss, and the number of triplets in it."""
        contrast, triplets = self.contrast(logprobs.detach(), embeddings, anchors, truth)
        return self.lambda_1 * self.alignment(logprobs, truth.right) + self.lambda_2 * contrast, triplets

    def alignment(self, logprobs: Tensor, right: Tensor) -> Tensor:
        """α · [the prediction is wrong] · C + β · cross-entropy. The target is the right answers together, or none."""
        best, predicted = logprobs[:, :-1].max(1)
        wrong = ~right[range(len(right)), predicted]
        target = torch.cat([right, ~right.any(1, keepdim=True)], dim=1)
        cross_entropy = -logprobs.masked_fill(~target, -torch.inf).logsumexp(1)
        return (self.alpha * wrong * best.exp() + self.beta * cross_entropy).mean()

    def contrast(self, logprobs: Tensor, embeddings: Tensor, anchors: Tensor, truth: Truth) -> tuple[Tensor, int]:
        """The mean hinge over triplets: each positive with its own question's anchor, and any negative of the batch."""
        embeddings, anchors, rows = normalize(embeddings, dim=2), normalize(anchors, dim=1), range(len(anchors))
        best, predicted = logprobs[:, :-1].max(1)
        entropy = torch.special.entr(logprobs.exp()).sum(1)  # `AnswerSpace.entropy` wherever C is at least 0.5
        overconfident = ~truth.right[rows, predicted] & (best.exp() > self.tau_1) & (entropy < self.tau_2)
        negatives = embeddings[rows, predicted][overconfident]
        questions, answers = (truth.right & (truth.distances < self.delta)).nonzero(as_tuple=True)
        to_positive = (anchors[questions] * embeddings[questions, answers]).sum(1, keepdim=True)
        hinges = relu(self.margin - to_positive + anchors[questions] @ negatives.T)
        return hinges.sum() / max(hinges.numel(), 1), hinges.numel()


class HonestHead(Network):
    """The output layer starts at 0, so the head starts as the base model."""

    def __init__(self, standardiser: Standardiser, width: int, objective: HonestLoss) -> None:
        super().__init__(standardiser, standardiser.mean.size, width)
        self.project, self.output = Linear(width, width), Linear(width, 1)
        self.objective, self.triplets = objective, 0

    def initialise(self, rng: Generator, log_odds: float) -> None:
        super().initialise(rng, log_odds)
        rotation_(self.project.weight, rng)

    def embed(self, states: Tensor) -> Tensor:
        return self.project.forward(gelu(self.input(states)))

    def distribution(self, batch: HonestBatch) -> tuple[Tensor, Tensor]:
        """log P(y), and the embeddings from which it adds a term to each base log-probability but the last."""
        embeddings = self.embed(batch.states)
        return (batch.base_logprobs + pad(self.output(embeddings).squeeze(2), (0, 1))).log_softmax(1), embeddings

    def forward(self, batch: HonestBatch) -> Tensor:
        """The log-odds of each frozen answer."""
        logprobs, _ = self.distribution(batch)
        return (logprobs[:, 0] - logprobs[:, 1:].logsumexp(1))[None]

    def loss(self, batch: HonestBatch, labels: Scores) -> Tensor:
        assert batch.truth is not None
        anchors = self.embed(batch.truth.gold_states)[:, 0]
        loss, triplets = self.objective.total(*self.distribution(batch), anchors, batch.truth)
        self.triplets += triplets
        return loss

    @one_thread()
    def calibrate(self, rows: Sequence[Row]) -> tuple[list[AnswerSpace], Scores]:
        """The re-weighted answer spaces, and each frozen answer's embedding at unit length."""
        spaces, frozen = [], []
        for chunk in chunks(rows):
            logprobs, embeddings = self.distribution(self.batch(chunk))
            for (space, *_), own in zip(chunk, logprobs.numpy(), strict=True):
                spaces.append(space._replace(logprobs=np.append(own[: len(space.places)], own[-1])))
            frozen.append(normalize(embeddings[:, 0], dim=1))
        return spaces, torch.cat(frozen).numpy()

    def batch(self, rows: Sequence[Row]) -> HonestBatch:
        spaces, states, marks = zip(*rows, strict=True)
        counts = np.array([len(own) for own in states])
        real = np.arange(counts.max()) < counts[:, None]

        def padded(values: NDArray[Any], fill: float = 0.0) -> Tensor:
            """From all the questions' answers in one run to [questions, answers, ...]."""
            array = np.full((*real.shape, *values.shape[1:]), fill, values.dtype)
            array[real] = values
            return self.tensor(array)

        standardised = padded(self.standardiser([state for own in states for state in own]).reshape(counts.sum(), -1))
        answers = padded(np.concatenate([space.logprobs[:-1] for space in spaces]), fill=-np.inf)
        logprobs = torch.cat([answers, self.tensor(np.array([space.logprobs[-1:] for space in spaces]))], dim=1)
        if marks[0] is None:
            return HonestBatch(standardised, logprobs, None)
        labels = padded(np.concatenate([own.labels[space.places] for space, _, own in rows if own]))
        distances = padded(np.concatenate([own.distances[space.places] for space, _, own in rows if own]))
        gold_states = super().batch([own.anchor for own in marks]).reshape(len(rows), 1, -1)
        return HonestBatch(standardised, logprobs, Truth(labels >= RIGHT, distances, gold_states))
