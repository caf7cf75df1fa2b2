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


# Half of the full 2 × 2 × 2 grid, in which any two settings still meet at all four pairs of values.
GRID = (
    GridPoint(learning_rate=0.003, weight_decay=0.01, schedule="cosine"),
    GridPoint(learning_rate=0.003, weight_decay=1.0, schedule="constant"),
    GridPoint(learning_rate=0.02, weight_decay=0.01, schedule="constant"),
    GridPoint(learning_rate=0.02, weight_decay=1.0, schedule="cosine"),
)


class ValidationScore(NamedTuple):
    a_acc: float
    loss: float

    def rank(self) -> tuple[float, float]:
        """Least is best: abstention accuracy decides, and loss breaks its ties."""
        return -round(self.a_acc, 12), self.loss


def validation_score(confidence: Scores, labels: Scores, threshold: float = THRESHOLD) -> ValidationScore:
    safe = confidence.clip(1e-12, 1 - 1e-12)
    loss = -np.mean(labels * np.log(safe) + (1 - labels) * np.log1p(-safe))
    return ValidationScore(abstention_accuracy(confidence, labels, threshold), float(loss))


def best_first(scores: list[ValidationScore]) -> list[int]:
    return sorted(range(len(scores)), key=lambda index: scores[index].rank())
