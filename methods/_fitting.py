"""What the methods that learn share: the checks on their splits, logistic regression, and choosing on validation."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from harness.core.errors import HarnessError
from harness.core.method import Method, Scores
from harness.core.schema import Settings
from harness.metrics import abstention_accuracy

THRESHOLD = 0.5
PRIOR = 0.05
"""The weight of a right and of a wrong answer that keep the odds finite where only one kind was seen."""


def require_fitted(method: Method) -> None:
    if not method.learned:
        raise HarnessError(f"{method.name} is not fitted; call `fit` or `load` before scoring")


def fit_logistic(
    features: Any, labels: Scores, penalties: Sequence[float], used: Any = True, scale: float = 1.0, **options: Any
) -> list[Scores]:
    """For each L2 penalty, the weights and then the bias of a logistic regression on the `used` rows.

    A soft label is a right and a wrong copy of its row, weighted. `scale` changes only the units of the solver.
    """
    from sklearn import config_context
    from sklearn.linear_model import LogisticRegression

    shares = np.stack([1 - labels, labels]) * used
    wrong, right = shares.sum(axis=1)
    if not (wrong and right):
        return [np.append(np.zeros(features.shape[1]), np.log((right + PRIOR) / (wrong + PRIOR)))] * len(penalties)
    classes, rows = shares.nonzero()
    copies, model, path = features[rows], LogisticRegression(**options), []
    copies *= scale
    with config_context(assume_finite=True):
        for penalty in penalties:
            model.set_params(C=1 / (penalty * scale**2)).fit(copies, classes, sample_weight=shares[classes, rows])
            path.append(np.append(model.coef_.astype(np.float64) * scale, model.intercept_))
    return path


def logits(features: Any, weights: Scores) -> Scores:
    return np.asarray(features @ weights[:-1] + weights[-1])


def sigmoid(logits: Scores) -> Scores:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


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


class NetworkMethod(Method):
    """Trains a network at each point of a grid, and keeps the best on validation."""

    grid: tuple[GridPoint, ...] = Field(default=GRID, min_length=1)
    max_epochs: PositiveInt = 12
    patience: PositiveInt = 3
    """A trial stops after this many epochs without progress on validation."""
    batch_size: PositiveInt = 64


class ValidationScore(NamedTuple):
    a_acc: float
    loss: float

    def diagnostics(self, settings: dict[str, Any], **budget: int) -> dict[str, Any]:
        """What a result records of the trial that won with this score."""
        return {"budget": budget, "settings": settings, "validation": self._asdict()}


def validation_score(confidence: Scores, labels: Scores, threshold: float = THRESHOLD) -> ValidationScore:
    safe = confidence.clip(1e-12, 1 - 1e-12)
    loss = -np.mean(labels * np.log(safe) + (1 - labels) * np.log1p(-safe))
    return ValidationScore(abstention_accuracy(confidence, labels, threshold), float(loss))


def best_first(scores: Sequence[ValidationScore]) -> list[int]:
    """Abstention accuracy decides, and loss breaks its ties."""
    return sorted(range(len(scores)), key=lambda index: (-round(scores[index].a_acc, 12), scores[index].loss))
