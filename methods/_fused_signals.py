"""What `fused` reads from each answer, as standardised rows."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.core.evidence import Features, HiddenStates, TokenEntropies, TokenLogprobs, VisualAttention
from harness.core.method import Answers
from harness.methods._features import Layout, Standardiser

if TYPE_CHECKING:
    from harness.methods.fused import Fused

TOKENS = "tokens"
MOST_LAYERS = 7
LEAST_SURPRISE = 0.01
"""In nats. On a log scale, less would only spread out answers that are all certain."""
_LAYOUTS = {TOKENS: Layout(), "states": Layout(), "attention": Layout(log=True)}

Signals = dict[str, Features]


def fit_scales(method: "Fused", answers: Answers) -> dict[str, Features]:
    scales: dict[str, Features] = {}
    for name, rows in _raw(method, answers).items():
        standardiser = Standardiser.fit(_LAYOUTS[name], rows)
        scales |= {f"{name}.mean": standardiser.mean, f"{name}.gain": standardiser.gain}
    return scales


def signals_of(method: "Fused", answers: Answers, scales: Mapping[str, Any]) -> Signals:
    """Each is [questions, features]."""
    found = {}
    for name, rows in _raw(method, answers).items():
        standardiser = Standardiser(_LAYOUTS[name], scales[f"{name}.mean"], scales[f"{name}.gain"])
        found[name] = standardiser.batch(rows).values.reshape(len(rows), -1)
    return found


def _raw(method: "Fused", answers: Answers) -> dict[str, Sequence[Features]]:
    if method.evidence == "logprobs":
        return {TOKENS: [_token_statistics(logprobs) for logprobs in answers[TokenLogprobs()]]}
    return {
        TOKENS: [*map(_token_statistics, answers[TokenLogprobs()], answers[TokenEntropies()])],
        "states": [states[_layers(len(states), method.depths)] for states in answers[HiddenStates()]],
        "attention": answers[VisualAttention()],
    }


def _layers(depth: int, shares: tuple[float, float]) -> list[int]:
    return sorted({round(share * (depth - 1)) for share in np.linspace(*shares, MOST_LAYERS).tolist()})


def _token_statistics(logprobs: Features, entropies: Features | None = None) -> Features:
    """With entropies, the first two are the training-free signals."""
    surprise = -logprobs
    values = [surprise.sum(), surprise.mean(), surprise.max(), surprise[0], len(surprise)]
    if entropies is not None:
        values = [entropies.mean(), *values, entropies.max()]
    return np.asarray(np.log(np.maximum(values, 0) + LEAST_SURPRISE), np.float32)
