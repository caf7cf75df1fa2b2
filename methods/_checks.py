"""What methods ask of their splits, their evidence and themselves."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.errors import CannotFitError, HarnessError
from harness.core.method import Labelled, Method
from harness.metrics import RIGHT


def require_questions(method: Method, split: Labelled, name: str) -> None:
    if not len(split.answers):
        raise CannotFitError(f"{method.name} cannot be fitted: the {name} split is empty; use more questions")


def require_trainable(method: Method, train: Labelled, validation: Labelled) -> None:
    require_questions(method, train, "train")
    require_questions(method, validation, "validation")
    right = train.labels >= RIGHT
    if right.all() or not right.any():
        raise CannotFitError(
            f"{method.name} cannot be fitted: the training answers are all "
            f"{'right' if right.all() else 'wrong'}; use more questions, so that there are both kinds"
        )


def require_fitted(method: Method) -> None:
    if not method.learned:
        raise HarnessError(f"{method.name} is not fitted; call `fit` or `load` before scoring")


def require_shape(found: tuple[int, ...], fitted: tuple[int, ...]) -> None:
    if found != fitted:
        raise HarnessError(
            f"the method was fitted on evidence of shape {fitted}, but got {found}; fit it on this model"
        )


def require_finite(values: NDArray[Any]) -> None:
    if not np.isfinite(values).all():
        raise HarnessError("the evidence holds NaN or infinity; run the model in float32 or bfloat16")
