"""HonestVQA's two losses (equations 2 to 7). `logprobs` is [questions, answers + 1], with "none of these" last."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, relu

if TYPE_CHECKING:
    from harness.methods.honestvqa import HonestVqa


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


def total_loss(method: "HonestVqa", logprobs: Tensor, embeddings: Tensor, anchors: Tensor, truth: Truth) -> Loss:
    alignment = alignment_loss(method, logprobs, truth.right)
    contrast, triplets = contrastive_loss(method, logprobs.detach(), embeddings, anchors, truth)
    return Loss(method.lambda_1 * alignment + method.lambda_2 * contrast, alignment, contrast, triplets)


def alignment_loss(method: "HonestVqa", logprobs: Tensor, right: Tensor) -> Tensor:
    """α · [the prediction is wrong] · C + β · cross-entropy. The target is the right answers together, or none."""
    best, predicted = logprobs[:, :-1].max(1)
    wrong = ~right[range(len(right)), predicted]
    target = torch.cat([right, ~right.any(1, keepdim=True)], dim=1)
    cross_entropy = -logprobs.masked_fill(~target, -torch.inf).logsumexp(1)
    return (method.alpha * wrong * best.exp() + method.beta * cross_entropy).mean()


def contrastive_loss(
    method: "HonestVqa", logprobs: Tensor, embeddings: Tensor, anchors: Tensor, truth: Truth
) -> tuple[Tensor, int]:
    """The mean hinge over triplets: each positive with its own question's anchor, and any negative of the batch."""
    embeddings, anchors, rows = normalize(embeddings, dim=2), normalize(anchors, dim=1), range(len(anchors))
    best, predicted = logprobs[:, :-1].max(1)
    entropy = torch.special.entr(logprobs.exp()).sum(1)
    overconfident = ~truth.right[rows, predicted] & (best.exp() > method.tau_1) & (entropy < method.tau_2)
    negatives = embeddings[rows, predicted][overconfident]
    questions, answers = (truth.right & (truth.distances < method.delta)).nonzero(as_tuple=True)
    to_positive = (anchors[questions] * embeddings[questions, answers]).sum(1, keepdim=True)
    hinges = relu(method.margin - to_positive + anchors[questions] @ negatives.T)
    return hinges.sum() / max(hinges.numel(), 1), hinges.numel()
