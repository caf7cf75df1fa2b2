"""Linear probes and token statistics, joined by a logistic regression. It needs one greedy pass and no samples."""

from collections.abc import Mapping, Sequence
from functools import cache
from statistics import geometric_mean
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from harness.core.calls import Features
from harness.core.evidence import HiddenStates, TokenEntropies, TokenLogprobs, VisualAttention
from harness.core.hashing import unit_hash
from harness.core.method import Answers, Labelled, Method, Scores, require_trainable
from harness.core.needs import Need
from harness.methods._fitting import (
    THRESHOLD,
    Standardiser,
    blend,
    chunks,
    fit_logistic,
    logits,
    require_fitted,
    sigmoid,
    validation_score,
)
from harness.methods.layer_range import Depths

TOKENS, STATES, ATTENTION = "tokens", "states", "attention"
MOST_LAYERS = 7
LEAST_NLL = 0.01
"""In nats. On a log scale, less would only spread out answers that are all certain."""
INNER_FOLDS = 5
JOIN_PENALTY = 3.0
FAMILIAR_SHARE = 0.9
"""Of the training answers, this share is scored with no backing off."""

Signals = dict[str, Features]
"""Each is [questions, features], standardised."""


class ModelSignals(NamedTuple):
    """What `Fused` joins, with a row for each question."""

    tokens: Features
    probes: Scores
    """The logits of each probe that there is."""
    unfamiliar: Scores
    """From 0 to 1: how far the input lies beyond the training answers."""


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
        require_trainable(self, train, validation)
        self.fit_signals(train, validation)

    def fit_signals(self, train: Labelled, validation: Labelled) -> ModelSignals:
        """Fits, and gives the training answers' signals, from probes that have not seen their groups.

        Validation loss chooses the penalty, being steadier than accuracy.
        """
        scales = self._fit_scales(train.answers)
        signals = self._signals(train.answers, scales)
        shared = scales | _fit_back_off(signals, train.labels)
        joined, held_out = _fit_joined(signals, train.labels, inner_folds(train.groups, self.seed), self.penalties)
        trials = [shared | each for each in joined]
        parts = self._read_model(validation.answers, trials)
        scores = [validation_score(each, validation.labels) for each in map(_confidence, parts, trials)]
        best = min(range(len(trials)), key=lambda trial: scores[trial].loss)
        diagnostics = scores[best].diagnostics({"penalty": self.penalties[best]}, trials=len(trials))
        self.learned.update(trials[best], diagnostics=diagnostics)
        return _model_signals(signals, trials[best])._replace(probes=held_out[best])

    def signals(self, answers: Answers) -> ModelSignals:
        require_fitted(self)
        return self._read_model(answers, [self.learned])[0]

    def score(self, answers: Answers) -> Scores:
        return _confidence(self.signals(answers), self.learned)

    def _read_model(self, answers: Answers, trials: Sequence[Mapping[str, Any]]) -> list[ModelSignals]:
        """For each trial. They share their scales."""
        parts = (self._signals(answers.take(rows), trials[0]) for rows in chunks(range(len(answers))))
        by_trial = zip(*([_model_signals(part, trial) for trial in trials] for part in parts), strict=True)
        return [ModelSignals(*map(np.concatenate, zip(*own, strict=True))) for own in by_trial]

    def _fit_scales(self, answers: Answers) -> dict[str, Features]:
        found = {name: Standardiser.fit(rows, log=name == ATTENTION) for name, rows in self._raw(answers).items()}
        return {f"{name}.{part}": getattr(each, part) for name, each in found.items() for part in ("mean", "gain")}

    def _signals(self, answers: Answers, scales: Mapping[str, Any]) -> Signals:
        signals = {}
        for name, rows in self._raw(answers).items():
            standardiser = Standardiser(scales[f"{name}.mean"], scales[f"{name}.gain"], log=name == ATTENTION)
            signals[name] = standardiser(rows).reshape(len(rows), -1)
        return signals

    def _raw(self, answers: Answers) -> dict[str, Sequence[Features]]:
        if self.evidence == "logprobs":
            return {TOKENS: [_token_statistics(logprobs) for logprobs in answers[TokenLogprobs()]]}
        return {
            TOKENS: [*map(_token_statistics, answers[TokenLogprobs()], answers[TokenEntropies()])],
            STATES: [states[_layers(len(states), self.depths)] for states in answers[HiddenStates()]],
            ATTENTION: answers[VisualAttention()],
        }


def inner_folds(groups: Sequence[str], seed: int) -> NDArray[np.intp]:
    return np.array([int(INNER_FOLDS * unit_hash("fused", seed, group)) for group in groups])


def _fit_joined(
    signals: Signals, labels: Scores, folds: NDArray[Any], penalties: Sequence[float]
) -> tuple[list[dict[str, Scores]], Scores]:
    """For each penalty, the weights, and the probes' scores on groups that they were not fitted on.

    From those the join learns how far to trust a probe.
    """
    probes, scores = {}, np.zeros((len(penalties), len(labels), len(_probed(signals))))
    for column, name in enumerate(_probed(signals)):
        features, l2_penalties = signals[name], [penalty * signals[name].shape[1] for penalty in penalties]
        for held_out in (folds == fold for fold in np.unique(folds)):
            path = _regress(features, labels, l2_penalties, used=~held_out)
            scores[:, held_out, column] = [logits(features[held_out], weights) for weights in path]
        probes[f"{name}.weights"] = _regress(features, labels, l2_penalties)
    probes["joined"] = [_regress(np.hstack([signals[TOKENS], each]), labels, [JOIN_PENALTY])[0] for each in scores]
    return [{name: path[trial] for name, path in probes.items()} for trial in range(len(penalties))], scores


def _regress(features: NDArray[Any], labels: Scores, penalties: Sequence[float], used: Any = True) -> list[Scores]:
    """In units where the loss curves about equally in every direction, so that L-BFGS takes few steps."""
    scale = geometric_mean(penalties) ** -0.5
    return fit_logistic(features, labels, penalties, used, scale, warm_start=True, tol=1e-5, max_iter=1000)


def _fit_back_off(signals: Signals, labels: Scores) -> dict[str, Any]:
    """Only the training-free score's scale is learned, so its order is the same on any data."""
    if not _probed(signals):
        return {}
    usual, familiar = np.quantile(_ood_score(signals), [0.5, FAMILIAR_SHARE]).tolist()
    (calibration,) = _regress(training_free(signals[TOKENS]), labels, [1.0])
    return {"training_free": calibration, "familiar": familiar, "ramp": max(familiar - usual, 1e-6)}


def _model_signals(signals: Signals, learned: Mapping[str, Any]) -> ModelSignals:
    tokens = signals[TOKENS]
    if not (probes := [logits(signals[name], learned[f"{name}.weights"]) for name in _probed(signals)]):
        return ModelSignals(tokens, np.empty((len(tokens), 0)), np.zeros(len(tokens)))
    unfamiliar = ((_ood_score(signals) - learned["familiar"]) / learned["ramp"]).clip(0, 1)
    return ModelSignals(tokens, np.column_stack(probes), unfamiliar)


def _confidence(signals: ModelSignals, learned: Mapping[str, Any]) -> Scores:
    joined = logits(np.hstack([signals.tokens, signals.probes]), learned["joined"])
    if not signals.probes.size:
        return sigmoid(joined)
    fallback = logits(training_free(signals.tokens), learned["training_free"])
    return sigmoid(blend(joined, fallback, signals.unfamiliar))


def _probed(signals: Signals) -> list[str]:
    return sorted(signals.keys() - {TOKENS})


def training_free(tokens: Features) -> Scores:
    return np.asarray(tokens[:, :2].mean(axis=1, keepdims=True, dtype=np.float64))


def _ood_score(signals: Signals) -> Scores:
    """The log of the mean squared distance from the training mean, in deviations."""
    distances = [np.square(signals[name]).mean(axis=1, dtype=np.float64) for name in _probed(signals)]
    return np.asarray(np.log(np.add(distances, 1e-9)).mean(axis=0))


@cache
def _layers(depth: int, shares: tuple[float, float]) -> list[int]:
    return sorted({round(share * (depth - 1)) for share in np.linspace(*shares, MOST_LAYERS).tolist()})


def _token_statistics(logprobs: Features, entropies: Features | None = None) -> Features:
    """With entropies, the first two are the training-free signals."""
    nll = -logprobs
    values = [nll.sum(), nll.mean(), nll.max(), nll[0], len(nll)]
    if entropies is not None:
        values = [entropies.mean(), *values, entropies.max()]
    return np.asarray(np.log(np.maximum(values, 0) + LEAST_NLL), np.float32)
