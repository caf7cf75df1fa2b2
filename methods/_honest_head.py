"""HonestVQA's projection head, and the answer distribution that it gives."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import gelu, normalize

from harness.core.candidates import Candidate
from harness.core.method import Scores
from harness.methods._answer_space import AnswerSpace
from harness.methods._features import CHUNK_ROWS, Layout, Standardiser
from harness.methods._networks import INPUT_DEVIATION, Arrays, Weights, input_scale, layer, linear
from harness.methods._selection import WEIGHTS


class Choices(NamedTuple):
    """Several questions' distinct answers, padded to one number of them."""

    states: Tensor
    """[questions, answers, features], standardised."""
    logprobs: Tensor
    """[questions, answers + 1]: the base model's, with "none of these" last. Padding is -inf."""

    @classmethod
    def of(cls, asked: Sequence[tuple[Sequence[Candidate], AnswerSpace]], standardiser: Standardiser) -> "Choices":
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
    """In float64, a row's neighbours leave no trace in its rounding."""
    weights = {
        name.removeprefix(WEIGHTS): torch.tensor(learned[name]).double() for name in learned if name.startswith(WEIGHTS)
    }
    standardiser = Standardiser(Layout(), learned["mean"], learned["gain"])
    spaces, frozen = [], []
    for start in range(0, len(candidates), CHUNK_ROWS):
        asked = [(own, AnswerSpace.of(own)) for own in candidates[start : start + CHUNK_ROWS]]
        choices = Choices.of(asked, standardiser)
        embeddings = embed(weights, choices.states)
        rows = distribution(weights, embeddings, choices.logprobs).numpy()
        for (_, space), row in zip(asked, rows, strict=True):
            spaces.append(space._replace(logprobs=np.append(row[: len(space.places)], row[-1])))
        frozen.append(normalize(embeddings[:, 0], dim=1))
    return Calibrated(spaces, torch.cat(frozen).numpy())
