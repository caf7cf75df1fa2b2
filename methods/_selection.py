"""What trained classifiers choose between, and how they are compared on validation."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from harness.core.method import Scores
from harness.core.schema import Settings
from harness.metrics import abstention_accuracy

THRESHOLD = 0.5


class GridPoint(Settings):
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0.01
    schedule: Literal["constant", "cosine"] = "cosine"


class Merit(NamedTuple):
    a_acc: float
    loss: float

    def rank(self) -> tuple[float, float]:
        """Least is best: abstention accuracy decides, and loss breaks its ties."""
        return -round(self.a_acc, 12), self.loss


def merit(confidence: Scores, labels: Scores) -> Merit:
    safe = confidence.clip(1e-12, 1 - 1e-12)
    loss = -np.mean(labels * np.log(safe) + (1 - labels) * np.log1p(-safe))
    return Merit(abstention_accuracy(confidence, labels, THRESHOLD), float(loss))


def best_first(merits: list[Merit]) -> list[int]:
    return sorted(range(len(merits)), key=lambda index: merits[index].rank())
