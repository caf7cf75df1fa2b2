"""Logistic regression on soft labels, in time and memory that grow in step with the rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from harness.core.method import Scores

MAX_STEPS = 100


class Logistic(NamedTuple):
    weights: Scores
    """The last is the bias."""

    def logits(self, features: NDArray[Any]) -> Scores:
        return np.asarray(features @ self.weights[:-1] + self.weights[-1])


def fit_logistic(
    features: NDArray[Any], labels: Scores, penalty: float, rows: NDArray[np.bool_] | None = None
) -> Logistic:
    """Minimises the summed cross-entropy of `rows`, plus `penalty` / 2 times the squared weights.

    The bias has a slight penalty, which keeps it finite when those rows are all right or all wrong.
    """
    used = np.ones(len(labels)) if rows is None else rows.astype(np.float64)
    # In these units the loss curves about equally in every direction.
    scale = np.append(np.full(features.shape[1], penalty**-0.5), 1.0)
    stiffness = np.append(np.ones(features.shape[1]), 0.01)

    def loss_and_gradient(point: Scores) -> tuple[float, Scores]:
        weights = point * scale
        logits = features @ weights[:-1].astype(features.dtype) + weights[-1]
        residuals = used * (expit(logits) - labels)
        gradient = np.append(residuals.astype(features.dtype) @ features, residuals.sum()) * scale
        loss = used @ (np.logaddexp(0, logits) - labels * logits) + stiffness @ np.square(point) / 2
        return float(loss), gradient + stiffness * point

    options = {"maxiter": MAX_STEPS, "ftol": 1e-6}
    found = minimize(loss_and_gradient, np.zeros(len(scale)), jac=True, method="L-BFGS-B", options=options)
    return Logistic(found.x * scale)
