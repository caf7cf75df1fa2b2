"""Word Mover's Distance between short texts, on a model's own token embeddings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from harness.core.candidates import WordDistances
from harness.core.evidence import Features
from harness.models.base import Outcome, Visit

FARTHEST = 2.0
"""Between two unit vectors, and so from an empty text to any other."""


Encode = Callable[[str], Sequence[int]]


def asks_for_distances(visits: Iterable[Visit]) -> tuple[bool, Iterator[Visit]]:
    """With the same visits, of which only the first has been drawn."""
    remaining = iter(visits)
    first = list(islice(remaining, 1))
    return any(isinstance(visit.requests[0].needs[0], WordDistances) for visit in first), chain(first, remaining)


def collect_distances(visits: Iterable[Visit], encode: Encode, embedding: nn.Embedding) -> Iterator[list[Outcome]]:
    """`WordDistances` are a round of their own, in which no image is loaded."""
    for visit in visits:
        yield [
            Outcome(request, {need: _distances(cast(WordDistances, need), encode, embedding) for need in request.needs})
            for request in visit.requests
        ]


@torch.inference_mode()
def _distances(need: WordDistances, encode: Encode, embedding: nn.Embedding) -> Features:
    def points(text: str) -> Tensor:
        return nn.functional.normalize(embedding.weight[list(encode(text))].cpu().double(), dim=1)

    others = [points(text) for text in need.others]
    return np.array([[_distance(one, other) for other in others] for one in map(points, need.texts)], np.float32)


def _distance(one: Tensor, other: Tensor) -> float:
    """The least cost of moving one text's tokens, equally weighted, onto the other's."""
    import ot  # it takes seconds

    if not len(one) or not len(other):
        return FARTHEST if len(one) or len(other) else 0.0
    return float(ot.emd2(ot.unif(len(one)), ot.unif(len(other)), torch.cdist(one, other).numpy(), numItermax=10**7))
