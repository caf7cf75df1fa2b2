"""Result files with chosen mistakes, scored by the real metrics."""

import numpy as np

from harness.core.example import Failure
from harness.core.result import Result
from harness.metrics import Outcomes, estimate

IDENTITY = {
    "model": "acme/reader",
    "model_settings": {"dtype": "float32", "image": {"longest_edge": 1024}},
    "task": "signs",
    "task_settings": {"scorer": "exact"},
    "fitted_on": "signs",
    "parameters": {},
    "folds": 1,
    "group_by": None,
    "seed": 0,
    "limit": None,
}


def make_result(method, mistakes=(), *, labels=(1, 0) * 40, group_size=2, answers="a" * 64, **changes):
    """A method that decides rightly except on the rows in `mistakes`. A train row comes first."""
    count = len(labels)
    answered = ((np.array(labels) >= 0.5) ^ np.isin(np.arange(count), mistakes)).tolist()
    confidence = [0.8 if each else 0.3 for each in answered]
    groups = [f"g{row // group_size}" for row in range(count)]
    kinds = changes.pop("fields", None)
    metrics = estimate(Outcomes(confidence, labels, answered, groups, fields=kinds))
    identity = {key: changes.pop(key) for key in (*IDENTITY, "perturbation") if key in changes}
    fields = {
        "identity": {**IDENTITY, "method": method, **identity},
        "fingerprints": {"examples": changes.pop("examples", "e" * 64), "answers": answers},
        "role": "method",
        "n": count,
        "metrics": {name: interval._asdict() for name, interval in metrics.items()},
        "fits": [{"threshold": 0.5, "train": 1, "validation": 0}],
        "failures": [Failure("lost", "read", "lost.png is missing")],
        "config": {},
        "versions": {},
        "questions": {
            "id": [f"q{row}" for row in range(count + 1)],
            "group": ["trained", *groups],
            "field": kinds and [kinds[0], *kinds],
            "split": ["train"] + ["test"] * count,
            "fold": [0] * (1 + count),
            "label": [1, *labels],
            "confidence": [0, *confidence],
            "answered": [False, *answered],
        },
    }
    return Result.model_validate(fields | changes)


def made(day, version=1, hash=None):
    return {"created": f"2026-03-{day:02}T09:30:00Z", "code": {"version": version, "hash": hash}}


def make_run():
    return [
        make_result("oracle", role="bound"),
        make_result("always_answer", range(1, 80, 2), role="bound"),
        make_result("always_abstain", range(0, 80, 2), role="bound"),
        make_result("prompt_abstain", labels=(1, 0, 0, 0) * 20, own_answers=True),
        make_result("question_only", range(0, 75, 3), role="control"),
        make_result("token_prob", range(20, 27)),
        make_result("ensemble_attention", range(6)),
    ]
