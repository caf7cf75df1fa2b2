"""Linear probes and token statistics, joined by a logistic regression. It needs one greedy pass and no samples."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from harness.core.evidence import Features, HiddenStates, Need, TokenEntropies, TokenLogprobs, VisualAttention
from harness.core.hashing import unit_hash
from harness.core.method import Answers, Labelled, Method, Scores
from harness.methods._checks import require_fitted, require_trainable
from harness.methods._features import FeatureLayout, Standardiser, chunks
from harness.methods._selection import THRESHOLD, validation_score
from harness.methods.layer_range import Depths

TOKENS = "tokens"
LAYOUTS = {TOKENS: FeatureLayout(), "states": FeatureLayout(), "attention": FeatureLayout(log=True)}
MOST_LAYERS = 7
LEAST_NLL = 0.01
"""In nats. On a log scale, less would only spread out answers that are all certain."""
INNER_FOLDS = 5
JOIN_PENALTY = 3.0
FAMILIAR_SHARE = 0.9
"""Of the training answers, this share is scored with no backing off."""
MAX_STEPS = 100

RawSignals = dict[str, Sequence[Features]]
Signals = dict[str, Features]
"""Each is [questions, features], standardised."""


class Fused(Method):
    """Linear probes on states and attention, joined with token statistics, on which it leans for unfamiliar inputs."""

    name = "fused"
    threshold = THRESHOLD

    evidence: Literal["internals", "logprobs"] = "internals"
    depths: Depths = (0.4, 0.85)
    """The part of the model whose states are read, as shares of its depth."""
    penalties: tuple[PositiveFloat, ...] = Field(default=(0.3, 0.1, 0.03, 0.01), min_length=1)
    """The probes' L2 penalties to try, per feature."""

    def needs(self) -> tuple[Need[Any], ...]:
        inside = (TokenEntropies(), HiddenStates(), VisualAttention())
        return (TokenLogprobs(), *(inside if self.evidence == "internals" else ()))

    def reduced(self) -> Self | None:
        return self.model_copy(update={"evidence": "logprobs"}) if self.evidence == "internals" else None

    def fit(self, train: Labelled, validation: Labelled) -> None:
        """Validation loss chooses the penalty, being steadier than accuracy."""
        require_trainable(self, train, validation)
        scales = _fit_scales(self._raw_signals(train.answers))
        signals, held_out = (_standardised(self._raw_signals(split.answers), scales) for split in (train, validation))
        folds = np.array([int(INNER_FOLDS * unit_hash("fused", self.seed, group)) for group in train.groups])
        shared = scales | _fit_back_off(signals, train.labels)
        trials = [shared | _fit_joined(signals, train.labels, folds, penalty) for penalty in self.penalties]
        scores = [validation_score(_confidence(held_out, trial), validation.labels) for trial in trials]
        best = min(range(len(trials)), key=lambda trial: scores[trial].loss)
        diagnostics = {
            "budget": {"trials": len(trials)},
            "settings": {"penalty": self.penalties[best]},
            "validation": scores[best]._asdict(),
        }
        self.learned.update(trials[best], diagnostics=diagnostics)

    def score(self, answers: Answers) -> Scores:
        require_fitted(self)
        raw = (self._raw_signals(answers.take(rows)) for rows in chunks(range(len(answers))))
        return np.concatenate([_confidence(_standardised(each, self.learned), self.learned) for each in raw])

    def _raw_signals(self, answers: Answers) -> RawSignals:
        if self.evidence == "logprobs":
            return {TOKENS: [_token_statistics(logprobs) for logprobs in answers[TokenLogprobs()]]}
        return {
            TOKENS: [*map(_token_statistics, answers[TokenLogprobs()], answers[TokenEntropies()])],
            "states": [states[_layers(len(states), self.depths)] for states in answers[HiddenStates()]],
            "attention": answers[VisualAttention()],
        }


def _fit_joined(signals: Signals, labels: Scores, folds: NDArray[Any], penalty: float) -> dict[str, Scores]:
    """The join learns how far to trust each probe from its scores on groups that it was not fitted on."""
    learned, columns = {}, []
    for name in _probed(signals):
        features, l2_penalty, scores = signals[name], penalty * signals[name].shape[1], np.zeros(len(labels))
        for held_out in (folds == fold for fold in np.unique(folds)):
            scores[held_out] = fit_logistic(features, labels, l2_penalty, ~held_out).logits(features[held_out])
        learned[f"{name}.weights"] = fit_logistic(features, labels, l2_penalty).weights
        columns.append(scores)
    return learned | {
        "joined": fit_logistic(np.column_stack([signals[TOKENS], *columns]), labels, JOIN_PENALTY).weights
    }


def _fit_back_off(signals: Signals, labels: Scores) -> dict[str, Any]:
    """Only the training-free score's scale is learned, so its order is the same on any data."""
    if not _probed(signals):
        return {}
    usual, familiar = np.quantile(_ood_score(signals), [0.5, FAMILIAR_SHARE]).tolist()
    calibration = fit_logistic(_training_free(signals), labels, 1.0).weights
    return {"training_free": calibration, "familiar": familiar, "ramp": max(familiar - usual, 1e-6)}


def _confidence(signals: Signals, learned: Mapping[str, Any]) -> Scores:
    from scipy.special import expit

    probes = [Logistic(learned[f"{name}.weights"]).logits(signals[name]) for name in _probed(signals)]
    logits = Logistic(learned["joined"]).logits(np.column_stack([signals[TOKENS], *probes]))
    if probes:
        fallback = Logistic(learned["training_free"]).logits(_training_free(signals))
        unfamiliar = ((_ood_score(signals) - learned["familiar"]) / learned["ramp"]).clip(0, 1)
        logits = (1 - unfamiliar) * logits + unfamiliar * fallback
    return np.asarray(expit(logits))


def _probed(signals: Signals) -> list[str]:
    return sorted(signals.keys() - {TOKENS})


def _training_free(signals: Signals) -> Scores:
    return np.asarray(signals[TOKENS][:, :2].mean(axis=1, keepdims=True, dtype=np.float64))


def _ood_score(signals: Signals) -> Scores:
    """The log of the mean squared distance from the training mean, in deviations."""
    distances = [np.square(signals[name]).mean(axis=1, dtype=np.float64) for name in _probed(signals)]
    return np.asarray(np.log(np.add(distances, 1e-9)).mean(axis=0))


def _fit_scales(raw: RawSignals) -> dict[str, Features]:
    scales: dict[str, Features] = {}
    for name, rows in raw.items():
        standardiser = Standardiser.fit(LAYOUTS[name], rows)
        scales |= {f"{name}.mean": standardiser.mean, f"{name}.gain": standardiser.gain}
    return scales


def _standardised(raw: RawSignals, scales: Mapping[str, Any]) -> Signals:
    signals = {}
    for name, rows in raw.items():
        standardiser = Standardiser(LAYOUTS[name], scales[f"{name}.mean"], scales[f"{name}.gain"])
        signals[name] = standardiser.batch(rows).values.reshape(len(rows), -1)
    return signals


def _layers(depth: int, shares: tuple[float, float]) -> list[int]:
    return sorted({round(share * (depth - 1)) for share in np.linspace(*shares, MOST_LAYERS).tolist()})


def _token_statistics(logprobs: Features, entropies: Features | None = None) -> Features:
    """With entropies, the first two are the training-free signals."""
    nll = -logprobs
    values = [nll.sum(), nll.mean(), nll.max(), nll[0], len(nll)]
    if entropies is not None:
        values = [entropies.mean(), *values, entropies.max()]
    return np.asarray(np.log(np.maximum(values, 0) + LEAST_NLL), np.float32)


class Logistic(NamedTuple):
    """Logistic regression on soft labels, fitted in time and memory that grow in step with the rows."""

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
    from scipy.optimize import minimize
    from scipy.special import expit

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
