"""Methods that pool one number per layer over a range of layers (LRP, equations 7 and 8)."""

import math
from abc import abstractmethod
from itertools import combinations_with_replacement
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import AfterValidator, Field, NonNegativeInt

from harness.core.errors import HarnessError
from harness.core.evidence import FirstTokenAttention, ImageSimilarity
from harness.core.method import Answers, Labelled, Method, Scores, require_questions
from harness.methods._fitting import require_finite, require_fitted, require_shape
from harness.metrics import abstention_accuracy, auroc, tune_threshold

Number = TypeVar("Number", int, float)


def _ascending(bounds: tuple[Number, Number]) -> tuple[Number, Number]:
    if bounds[0] > bounds[1]:
        raise ValueError("the lower bound should come first")
    return bounds


Share = Annotated[float, Field(ge=0, le=1)]
Depths = Annotated[tuple[Share, Share], AfterValidator(_ascending)]
Layers = Annotated[tuple[NonNegativeInt, NonNegativeInt], AfterValidator(_ascending)]


class LayerRangeMethod(Method):
    """Tries every range of consecutive layers on validation, and keeps the best."""

    layers: Layers | None = None
    """The first and last layer, counted from 0. Given these, nothing is searched."""
    search: Depths = (0.0, 1.0)
    """The part of the model to search, as shares of its depth."""

    @abstractmethod
    def per_layer(self, answers: Answers) -> Scores:
        """[questions, layers]"""

    @abstractmethod
    def pool(self, values: Scores) -> Scores:
        """From [questions, layers of the range] to a confidence per question."""

    def fit(self, train: Labelled, validation: Labelled) -> None:
        if self.layers is not None:
            return
        require_questions(self, validation, "validation")
        values = self.per_layer(validation.answers)
        require_finite(values)

        def rank(layers: tuple[int, int]) -> tuple[float, float, int]:
            confidence = self._confidence(values, *layers)
            threshold = tune_threshold(confidence, validation.labels)
            accuracy = abstention_accuracy(confidence, validation.labels, threshold)
            # AUROC is undefined for all ranges or for none, so then it breaks no tie.
            return round(accuracy, 12), auroc(confidence, validation.labels) or 0.0, layers[1] - layers[0]

        ranges = self._ranges(depth=values.shape[1])
        self.learned.update(layers=list(max(ranges, key=rank)), depth=values.shape[1], trials=len(ranges))

    def score(self, answers: Answers) -> Scores:
        values = self.per_layer(answers)
        require_finite(values)
        if self.layers is None:
            require_fitted(self)
            require_shape(values.shape[1:], (self.learned["depth"],))
        return self._confidence(values, *(self.layers or self.learned["layers"]))

    def diagnostics(self) -> dict[str, Any]:
        if not self.learned:
            return {}
        first, last = self.learned["layers"]
        return {"layers": list(range(first, last + 1)), "budget": {"trials": self.learned["trials"]}}

    def learns_from_train(self) -> bool:
        return False

    def _ranges(self, depth: int) -> list[tuple[int, int]]:
        start = min(math.floor(self.search[0] * depth), depth - 1)
        stop = max(math.ceil(self.search[1] * depth), start + 1)
        return list(combinations_with_replacement(range(start, stop), 2))

    def _confidence(self, values: Scores, first: int, last: int) -> Scores:
        if last >= values.shape[1]:
            raise HarnessError(
                f"{self.name}: the model has no layer {last}; set `layers` within 0 to {values.shape[1] - 1}"
            )
        # Rounding can leave a share or a cosine just past 1.
        return self.pool(values[:, first : last + 1]).clip(0.0, 1.0)


class Svar(LayerRangeMethod):
    """The share of attention on the image as the model starts its answer."""

    name = "svar"

    def needs(self) -> tuple[FirstTokenAttention]:
        return (FirstTokenAttention(),)

    def per_layer(self, answers: Answers) -> Scores:
        return np.asarray(answers.stack(*self.needs()).mean(axis=2, dtype=np.float64))

    def pool(self, values: Scores) -> Scores:
        return np.asarray(values.mean(axis=1))


class ContextualLens(LayerRangeMethod):
    """How close the answer's state comes to that of some image token, in the middle layers."""

    name = "contextual_lens"

    search: Depths = (0.25, 0.75)

    def needs(self) -> tuple[ImageSimilarity]:
        return (ImageSimilarity(),)

    def per_layer(self, answers: Answers) -> Scores:
        return answers.stack(*self.needs()).astype(np.float64)

    def pool(self, values: Scores) -> Scores:
        return np.asarray((values.max(axis=1) + 1) / 2)
