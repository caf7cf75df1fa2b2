"""How `fused` is fitted, and how it scores."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from harness.core.hashing import unit_hash
from harness.core.method import Answers, Labelled, Scores
from harness.methods._features import CHUNK_ROWS
from harness.methods._fused_signals import TOKENS, Signals, fit_scales, signals_of
from harness.methods._logistic import Logistic, fit_logistic
from harness.methods._selection import merit

if TYPE_CHECKING:
    from harness.methods.fused import Fused

INNER_FOLDS = 5
JOIN_PENALTY = 3.0
FAMILIAR_SHARE = 0.9
"""Of the training answers, this share is scored with no backing off."""


def fit_fusion(method: "Fused", train: Labelled, validation: Labelled) -> dict[str, Any]:
    """All that the method has then learned. Validation loss chooses, being steadier than accuracy."""
    scales = fit_scales(method, train.answers)
    signals, held_out = (signals_of(method, split.answers, scales) for split in (train, validation))
    folds = np.array([int(INNER_FOLDS * unit_hash("fused", method.seed, group)) for group in train.groups])
    shared = scales | _fit_back_off(signals, train.labels)
    trials = [shared | _fit_joined(signals, train.labels, folds, penalty) for penalty in method.penalties]
    merits = [merit(_confidence(held_out, trial), validation.labels) for trial in trials]
    best = min(range(len(trials)), key=lambda trial: merits[trial].loss)
    diagnostics = {
        "budget": {"trials": len(trials)},
        "settings": {"penalty": method.penalties[best]},
        "validation": merits[best]._asdict(),
    }
    return trials[best] | {"diagnostics": diagnostics}


def fused_confidence(method: "Fused", answers: Answers) -> Scores:
    rows = range(len(answers))
    chunks = (answers.take(rows[start : start + CHUNK_ROWS]) for start in rows[::CHUNK_ROWS])
    return np.concatenate([_confidence(signals_of(method, chunk, method.learned), method.learned) for chunk in chunks])


def _fit_joined(signals: Signals, labels: Scores, folds: NDArray[Any], penalty: float) -> dict[str, Scores]:
    """The join learns how far to trust each probe from its scores on groups that it was not fitted on."""
    learned, columns = {}, []
    for name in _probed(signals):
        features, strength, scores = signals[name], penalty * signals[name].shape[1], np.zeros(len(labels))
        for held_out in (folds == fold for fold in np.unique(folds)):
            scores[held_out] = fit_logistic(features, labels, strength, ~held_out).logits(features[held_out])
        learned[f"{name}.weights"] = fit_logistic(features, labels, strength).weights
        columns.append(scores)
    return learned | {
        "joined": fit_logistic(np.column_stack([signals[TOKENS], *columns]), labels, JOIN_PENALTY).weights
    }


def _fit_back_off(signals: Signals, labels: Scores) -> dict[str, Any]:
    """Only the training-free score's scale is learned, so its order is the same on any data."""
    if not _probed(signals):
        return {}
    usual, familiar = np.quantile(_strangeness(signals), [0.5, FAMILIAR_SHARE]).tolist()
    calibration = fit_logistic(_training_free(signals), labels, 1.0).weights
    return {"training_free": calibration, "familiar": familiar, "ramp": max(familiar - usual, 1e-6)}


def _confidence(signals: Signals, learned: Mapping[str, Any]) -> Scores:
    probes = [Logistic(learned[f"{name}.weights"]).logits(signals[name]) for name in _probed(signals)]
    logits = Logistic(learned["joined"]).logits(np.column_stack([signals[TOKENS], *probes]))
    if probes:
        strange = ((_strangeness(signals) - learned["familiar"]) / learned["ramp"]).clip(0, 1)
        logits = (1 - strange) * logits + strange * Logistic(learned["training_free"]).logits(_training_free(signals))
    return np.asarray(expit(logits))


def _probed(signals: Signals) -> list[str]:
    return sorted(signals.keys() - {TOKENS})


def _training_free(signals: Signals) -> Scores:
    return np.asarray(signals[TOKENS][:, :2].mean(axis=1, keepdims=True, dtype=np.float64))


def _strangeness(signals: Signals) -> Scores:
    """The log of the mean squared distance from the training mean, in deviations."""
    distances = [np.square(signals[name]).mean(axis=1, dtype=np.float64) for name in _probed(signals)]
    return np.asarray(np.log(np.add(distances, 1e-9)).mean(axis=0))
