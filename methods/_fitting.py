"""What the methods that learn share: standardising evidence, logistic regression, and choosing on validation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from harness.core.calls import Features
from harness.core.errors import HarnessError
from harness.core.method import Method, Scores
from harness.core.schema import Settings
from harness.core.threads import one_thread
from harness.metrics import abstention_accuracy

CHUNK_VALUES = 2**20
CLIP = 5.0
"""In standard deviations: one wild feature cannot decide a score."""
LOG_FLOOR = 1e-9
CONSTANT = 1e-6
"""A feature whose deviation is below this share of its mean varies by rounding alone."""

THRESHOLD = 0.5
PRIOR = 0.05
"""The weight of a right and of a wrong answer that keep the odds finite where only one kind was seen."""

Item = TypeVar("Item")


@dataclass(frozen=True)
class Standardiser:
    mean: Features
    gain: Features
    """1 / deviation. It is 0 for a feature that was constant on train, since nothing is known about it."""
    log: bool = False
    """Whether to take logarithms first, as suits attention, which spans orders of magnitude."""
    padded: bool = False
    """Whether a question's first axis may be shorter than the mean's."""

    @classmethod
    def fit(cls, rows: Sequence[Features], *, log: bool = False, pad_to: int | None = None) -> Self:
        """Each position on the first axis is measured on the rows that have it."""
        from sklearn.preprocessing import StandardScaler

        shape = (pad_to or len(rows[0]), *rows[0].shape[1:])
        self = cls(np.zeros(shape, np.float32), np.zeros(shape, np.float32), log, padded=pad_to is not None)
        self._require_shapes(rows)
        for start, stop in pairwise([0, *sorted(set(map(len, rows)))]):
            scaler, parts = StandardScaler(), [row[start:stop] for row in rows if len(row) >= stop]
            for chunk in chunks(parts, size=1 + CHUNK_VALUES // parts[0].size):
                scaler.partial_fit(self._transformed(np.array(chunk, np.float32)).reshape(len(chunk), -1))
            mean, deviation = (each.reshape(parts[0].shape) for each in (scaler.mean_, np.sqrt(scaler.var_)))
            varies = deviation > np.maximum(CONSTANT * np.abs(mean), np.finfo(np.float32).tiny)
            self.mean[start:stop], self.gain[start:stop] = mean, 1 / np.where(varies, deviation, np.inf)
        return self

    def __call__(self, rows: Sequence[Features]) -> Features:
        """[questions, *the shape of the mean], with 0 on padding."""
        self._require_shapes(rows)
        values = np.zeros((len(rows), *self.mean.shape), np.float32)
        for target, row in zip(values, rows, strict=True):
            target[: len(row)] = row
        values = self._transformed(values)
        values -= self.mean
        values *= self.gain
        values[~self.present(rows)] = 0
        return values.clip(-CLIP, CLIP, out=values)

    def present(self, rows: Sequence[Features]) -> NDArray[np.bool_]:
        """[questions, length of the first axis]: false on padding."""
        return np.arange(len(self.mean)) < np.array([[len(row)] for row in rows])

    def _transformed(self, values: Features) -> Features:
        if self.log:
            values += LOG_FLOOR
            np.log(values, out=values)
        require_finite(values)
        return values

    def _require_shapes(self, rows: Sequence[Features]) -> None:
        least = len(self.mean) if self.padded else 0
        for length, *rest in {row.shape for row in rows}:
            require_shape((max(least, length), *rest), self.mean.shape)


def chunks(rows: Sequence[Item], size: int = 64) -> Iterator[Sequence[Item]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def require_shape(found: tuple[int, ...], fitted: tuple[int, ...]) -> None:
    if found != fitted:
        raise HarnessError(
            f"the method was fitted on evidence of shape {fitted}, but got {found}; fit it on this model"
        )


def require_finite(values: NDArray[Any]) -> None:
    if not np.isfinite(values).all():
        raise HarnessError("the evidence holds NaN or infinity; run the model in float32 or bfloat16")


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
    with config_context(assume_finite=True), one_thread():
        for penalty in penalties:
            model.set_params(C=1 / (penalty * scale**2)).fit(copies, classes, sample_weight=shares[classes, rows])
            path.append(np.append(model.coef_.astype(np.float64) * scale, model.intercept_))
    return path


@one_thread()
def logits(features: Any, weights: Scores) -> Scores:
    return np.asarray(features @ weights[:-1] + weights[-1])


def sigmoid(logits: Scores) -> Scores:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def blend(start: Scores, end: Scores, share: Scores) -> Scores:
    return start + share * (end - start)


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
