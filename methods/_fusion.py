"""How `fused` is fitted, and how it scores."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from harness.core.evidence import Features, HiddenStates, TokenEntropies, TokenLogprobs, VisualAttention
from harness.core.hashing import unit_hash
from harness.core.method import Answers, Labelled, Scores
from harness.methods._features import Layout, Standardiser
from harness.methods._logistic import Logistic, fit_logistic
from harness.methods._selection import best_first, merit

if TYPE_CHECKING:
    from harness.methods.fused import Fused

INNER_FOLDS = 5
MOST_LAYERS = 7
JOIN_PENALTY = 1.0
LAYOUTS = {"states": Layout(), "attention": Layout(log=True), "tokens": Layout()}


def fit_fusion(method: "Fused", train: Labelled, validation: Labelled) -> dict[str, Any]:
    raw, learned = _signals(method, train.answers), {}
    for name, rows in raw.items():
        standardiser = Standardiser.fit(LAYOUTS[name], rows)
        learned |= {f"{name}.mean": standardiser.mean, f"{name}.gain": standardiser.gain}
    features, held_out = _standardised(raw, learned), _standardised(_signals(method, validation.answers), learned)
    folds = np.array([int(INNER_FOLDS * unit_hash("fused", method.seed, group)) for group in train.groups])
    trials = [_fit_once(features, train.labels, folds, penalty) for penalty in method.penalties]
    merits = [merit(_confidence(held_out, trial), validation.labels) for trial in trials]
    best = best_first(merits)[0]
    diagnostics = {
        "budget": {"trials": len(trials)},
        "settings": {"penalty": method.penalties[best]},
        "validation": merits[best]._asdict(),
    }
    return learned | trials[best] | {"diagnostics": diagnostics}


def fused_confidence(method: "Fused", answers: Answers) -> Scores:
    return _confidence(_standardised(_signals(method, answers), method.learned), method.learned)


def _fit_once(features: dict[str, Features], labels: Scores, folds: Any, penalty: float) -> dict[str, Any]:
    learned, columns = {}, [features["tokens"]]
    for name in sorted(features.keys() - {"tokens"}):
        own, strength = features[name], penalty * features[name].shape[1]
        scores = np.zeros(len(labels))
        for fold in np.unique(folds):
            scores[folds == fold] = fit_logistic(own, labels, strength, folds != fold).logits(own[folds == fold])
        learned[f"{name}.weights"] = fit_logistic(own, labels, strength).weights
        columns.append(scores[:, None])
    return learned | {"joined": fit_logistic(np.hstack(columns), labels, JOIN_PENALTY).weights}


def _confidence(features: dict[str, Features], learned: dict[str, Any]) -> Scores:
    probes = [
        Logistic(learned[f"{name}.weights"]).logits(features[name])[:, None]
        for name in sorted(features.keys() - {"tokens"})
    ]
    return np.asarray(expit(Logistic(learned["joined"]).logits(np.hstack([features["tokens"], *probes]))))


def _signals(method: "Fused", answers: Answers) -> dict[str, Sequence[Features]]:
    inside = method.evidence == "internals"
    entropies = answers[TokenEntropies()] if inside else [None] * len(answers)
    signals: dict[str, Sequence[Features]] = {"tokens": [*map(_token_statistics, answers[TokenLogprobs()], entropies)]}
    if inside:
        signals["states"] = [states[_layers(len(states), method.depths)] for states in answers[HiddenStates()]]
        signals["attention"] = answers[VisualAttention()]
    return signals


def _layers(depth: int, shares: tuple[float, float]) -> Any:
    return np.unique((np.linspace(*shares, MOST_LAYERS) * (depth - 1)).round().astype(int))


def _token_statistics(logprobs: Features, entropies: Features | None) -> Features:
    surprise = np.maximum(-logprobs, 0)
    values = [surprise.mean(), surprise.max(), surprise.sum(), surprise[0], len(surprise)]
    values += [] if entropies is None else [entropies.mean(), entropies.max()]
    return np.log(np.array(values, np.float32) + 0.01)


def _standardised(signals: dict[str, Sequence[Features]], learned: dict[str, Any]) -> dict[str, Features]:
    return {
        name: Standardiser(LAYOUTS[name], learned[f"{name}.mean"], learned[f"{name}.gain"])
        .batch(rows)
        .values.reshape(len(rows), -1)
        for name, rows in signals.items()
    }
