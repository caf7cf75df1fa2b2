"""The paired differences behind docs/papers.md, from result files.

python -m benchmarks.claims results
"""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from harness.core.result import Result
from harness.methods.probes import THIRDS
from harness.metrics import Interval, Outcomes, estimate, paired_difference
from harness.report import load_results, rank
from harness.report.loading import outcomes_of

PROBES = ("ensemble_hidden", "concat_hidden", "visual_attention", "ensemble_attention", "concat_attention")
FINE_TUNED = ("vlm_judge", "r_tuning")
BASELINES = ("token_prob", "ask_calibration", "self_consistency", "svar", "contextual_lens", *FINE_TUNED)

Table = Mapping[str, Result]
Findings = Iterator[tuple[str, Any]]


def gap(table: Table, one: str, other: str, metric: str = "a_acc") -> tuple[str, Interval]:
    sides = (outcomes_of(table[name]) for name in (one, other))
    return f"{metric}: {one} - {other}", paired_difference(*sides, metric)


def against_baselines(table: Table) -> Findings:
    """The baseline is the best on test, which favours it."""
    for metric in ("a_acc", "auroc"):
        best = max(table.keys() & set(BASELINES), key=lambda name: (table[name].metrics[metric].value or 0, name))
        yield from (gap(table, probe, best, metric) for probe in PROBES)
        yield from (gap(table, "ensemble_hidden", name, metric) for name in FINE_TUNED if name in table)


def layers(result: Result) -> Findings:
    """A third's score is the mean A-Acc of its layers' probes, and its outcomes hold that as their labels."""
    tested, outcomes = np.array(result.questions.split) == "test", outcomes_of(result)

    def third(name: str) -> Outcomes:
        answering, labels = np.array(result.details[name])[tested], np.asarray(outcomes.labels)
        return replace(outcomes, labels=(answering * labels + (1 - answering) * (1 - labels)).clip(0, 1))

    early, middle, late = map(third, THIRDS)
    yield "a_acc: middle layers", estimate(middle, names=["accuracy"])["accuracy"]
    yield "a_acc: middle - early layers", paired_difference(middle, early, "accuracy")
    yield "a_acc: middle - late layers", paired_difference(middle, late, "accuracy")


def honesty(table: Table) -> Findings:
    for name in (name for name in table if name.startswith("honestvqa")):
        yield f"accuracy: {name} - base", table[name].quality["calibrated"]["accuracy_gain"]
        other = "max_prob" if name == "honestvqa" else "honestvqa"
        yield from (gap(table, name, other, metric) for metric in ("h_score", "auroc", "brier", "ece"))


def in_domain(table: Table) -> Findings:
    yield from against_baselines(table)
    yield from (gap(table, "fused", other) for other in ("ensemble_hidden", "self_consistency"))
    yield from layers(table["ensemble_hidden"])
    yield from honesty(table)


def crossed(table: Table) -> Findings:
    for metric in ("a_acc", "auroc"):
        yield gap(table, "visual_attention", "ensemble_hidden", metric)
        yield gap(table, "ensemble_attention", "ensemble_hidden", metric)
        yield gap(table, "visual_attention", "self_consistency", metric)


def perturbed(table: Table) -> Findings:
    yield "accuracy", table["always_abstain"].metrics["accuracy"]
    yield gap(table, "ensemble_hidden", "self_consistency")
    for name in ("ensemble_hidden", "visual_attention", "self_consistency"):
        yield gap(table, name, "always_abstain")
        yield f"auroc_with_clean: {name}", table[name].metrics["auroc_with_clean"]


def main(folder: str) -> None:
    for ranking in rank(load_results(folder)):
        table = {row.name.partition(" (max_steps")[0]: row.result for row in ranking.rows}
        findings = in_domain if ranking.is_in_domain else crossed if ranking.is_crossed else perturbed
        print(f"\n{ranking.title}: {ranking.first.n} questions")
        for name, found in findings(table):
            value = "undefined" if found.low is None else f"{found.value:+.3f} ({found.low:+.3f} to {found.high:+.3f})"
            print(f"  {name:<58} {value}")


if __name__ == "__main__":
    main(sys.argv[1])
