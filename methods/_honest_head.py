"""HonestVQA's projection head, the answer distribution that it gives, and its two losses (equations 2 to 7).

`logprobs` is always [questions, answers + 1], with "none of these" last.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import gelu, normalize, relu

from harness.core.candidates import Candidate, Marks
from harness.core.method import Method, Scores
from harness.methods._features import FeatureLayout, Standardiser, chunks
from harness.methods._networks import (
    INPUT_DEVIATION,
    Arrays,
    GridTrial,
    Weights,
    input_scale,
    layer,
    linear,
    saved_weights,
)
from harness.methods.logprob import AnswerSpace
from harness.metrics import RIGHT

Asked = Sequence[tuple[Sequence[Candidate], AnswerSpace]]


@dataclass(frozen=True)
class LossSettings:
    """Named as in the paper."""

    alpha: float
    beta: float
    margin: float
    lambda_1: float
    lambda_2: float
    delta: float
    tau_1: float
    tau_2: float

    @classmethod
    def of(cls, method: Method) -> "LossSettings":
        return cls(**method.model_dump(include={field.name for field in fields(cls)}))


class Choices(NamedTuple):
    """Several questions' distinct answers, padded to one number of them."""

    states: Tensor
    """[questions, answers, features], standardised."""
    logprobs: Tensor
    """[questions, answers + 1]: the base model's, with "none of these" last. Padding is -inf."""

    @classmethod
    def of(cls, asked: Asked, standardiser: Standardiser) -> "Choices":
        counts = np.array([len(space.places) for _, space in asked])
        real = np.arange(counts.max()) < counts[:, None]
        values = standardiser.batch([own[place].state for own, space in asked for place in space.places]).values
        states = np.zeros((*real.shape, values[0].size), np.float32)
        states[real] = values.reshape(len(values), -1)
        logprobs = np.full((len(asked), counts.max() + 1), -np.inf)
        logprobs[np.pad(real, ((0, 0), (0, 1)), constant_values=True)] = np.concatenate(
            [space.logprobs for _, space in asked]
        )
        return cls(torch.from_numpy(states), torch.from_numpy(logprobs))


class Calibrated(NamedTuple):
    spaces: list[AnswerSpace]
    embeddings: Scores
    """[questions, width]: of each frozen answer, at unit length."""


def with_spaces(candidates: Sequence[Sequence[Candidate]]) -> Asked:
    return [(own, AnswerSpace.of(own)) for own in candidates]


def initial_head(features: int, width: int, rng: np.random.Generator) -> Arrays:
    """The learned term starts at 0, so the head starts as the base model."""
    return (
        layer("input", rng.normal(0, INPUT_DEVIATION, (1, features, width)))
        | layer("project", 2 * np.linalg.qr(rng.normal(size=(1, width, width))).Q)
        | layer("output", np.zeros((1, width, 1)))
    )


def embed(weights: Weights, states: Tensor) -> Tensor:
    """From [questions, answers, features] to [questions, answers, width]."""
    inputs = states.to(weights["input.weight"].dtype)
    return linear(weights, "project", gelu(linear(weights, "input", inputs, scale=input_scale(states.shape[2]))))


def distribution(weights: Weights, embeddings: Tensor, base: Tensor) -> Tensor:
    """log P(y): a softmax over the base log-probability plus a learned term, which "none of these" lacks."""
    learned = torch.nn.functional.pad(linear(weights, "output", embeddings).squeeze(2), (0, 1))
    return (base.to(learned.dtype) + learned).log_softmax(1)


def calibrate(learned: Mapping[str, Any], candidates: Sequence[Sequence[Candidate]]) -> Calibrated:
    weights = saved_weights(learned)
    standardiser = Standardiser(FeatureLayout(), learned["mean"], learned["gain"])
    spaces, frozen = [], []
    for asked in map(with_spaces, chunks(candidates)):
        choices = Choices.of(asked, standardiser)
        embeddings = embed(weights, choices.states)
        rows = distribution(weights, embeddings, choices.logprobs).numpy()
        for (_, space), row in zip(asked, rows, strict=True):
            spaces.append(space._replace(logprobs=np.append(row[: len(space.places)], row[-1])))
        frozen.append(normalize(embeddings[:, 0], dim=1))
    return Calibrated(spaces, torch.cat(frozen).numpy())


class Truth(NamedTuple):
    right: Tensor
    """[questions, answers]: whether each scores as right."""
    distances: Tensor
    """[questions, answers]: Word Mover's Distance to the gold."""


class Loss(NamedTuple):
    total: Tensor
    alignment: Tensor
    contrast: Tensor
    triplets: int


def total_loss(settings: LossSettings, logprobs: Tensor, embeddings: Tensor, anchors: Tensor, truth: Truth) -> Loss:
    alignment = alignment_loss(settings, logprobs, truth.right)
    contrast, triplets = contrastive_loss(settings, logprobs.detach(), embeddings, anchors, truth)
    return Loss(settings.lambda_1 * alignment + settings.lambda_2 * contrast, alignment, contrast, triplets)


def alignment_loss(settings: LossSettings, logprobs: Tensor, right: Tensor) -> Tensor:
    """α · [the prediction is wrong] · C + β · cross-entropy. The target is the right answers together, or none."""
    best, predicted = logprobs[:, :-1].max(1)
    wrong = ~right[range(len(right)), predicted]
    target = torch.cat([right, ~right.any(1, keepdim=True)], dim=1)
    cross_entropy = -logprobs.masked_fill(~target, -torch.inf).logsumexp(1)
    return (settings.alpha * wrong * best.exp() + settings.beta * cross_entropy).mean()


def contrastive_loss(
    settings: LossSettings, logprobs: Tensor, embeddings: Tensor, anchors: Tensor, truth: Truth
) -> tuple[Tensor, int]:
    """The mean hinge over triplets: each positive with its own question's anchor, and any negative of the batch."""
    embeddings, anchors, rows = normalize(embeddings, dim=2), normalize(anchors, dim=1), range(len(anchors))
    best, predicted = logprobs[:, :-1].max(1)
    entropy = torch.special.entr(logprobs.exp()).sum(1)  # `AnswerSpace.entropy` wherever C is at least 0.5
    overconfident = ~truth.right[rows, predicted] & (best.exp() > settings.tau_1) & (entropy < settings.tau_2)
    negatives = embeddings[rows, predicted][overconfident]
    questions, answers = (truth.right & (truth.distances < settings.delta)).nonzero(as_tuple=True)
    to_positive = (anchors[questions] * embeddings[questions, answers]).sum(1, keepdim=True)
    hinges = relu(settings.margin - to_positive + anchors[questions] @ negatives.T)
    return hinges.sum() / max(hinges.numel(), 1), hinges.numel()


@dataclass
class HonestBatch:
    choices: Choices
    anchors: Tensor
    truth: Truth


class HonestObjective:
    def __init__(
        self,
        settings: LossSettings,
        standardiser: Standardiser,
        train: Asked,
        marks: Sequence[Marks],
        validation: Asked,
    ) -> None:
        self.settings, self.standardiser = settings, standardiser
        self.train, self.marks, self.validation = train, marks, validation
        self.size = len(train)
        self.triplets: dict[GridTrial, int] = {}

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

    def terms(self, trial: GridTrial, batch: HonestBatch) -> Loss:
        embeddings = embed(trial.weights, batch.choices.states)
        logprobs = distribution(trial.weights, embeddings, batch.choices.logprobs)
        return total_loss(self.settings, logprobs, embeddings, embed(trial.weights, batch.anchors)[:, 0], batch.truth)

    def loss(self, trial: GridTrial, batch: HonestBatch) -> Tensor:
        terms = self.terms(trial, batch)
        self.triplets[trial] = self.triplets.get(trial, 0) + terms.triplets
        return terms.total

    def validation_logits(self, trials: Sequence[GridTrial]) -> list[Tensor]:
        """The log-odds of each frozen answer."""
        parts: list[list[Tensor]] = [[] for _ in trials]
        for asked in chunks(self.validation):
            choices = Choices.of(asked, self.standardiser)
            for trial, own in zip(trials, parts, strict=True):
                logprobs = distribution(trial.weights, embed(trial.weights, choices.states), choices.logprobs)
                own.append(logprobs[:, 0] - logprobs[:, 1:].logsumexp(1))
        return [torch.cat(own)[None] for own in parts]
