"""How often `harness compare` calls two equally good methods different. No model is needed."""

import numpy as np
from scipy.special import expit
from tabulate import tabulate

from harness.metrics import Outcomes
from harness.metrics.bootstrap import Difference
from harness.report.significance import LEVEL, holm

METRICS = ("a_acc", "auroc")
QUESTIONS_PER_GROUP = 3


def equal_methods(groups: int, seeds: int, spread: float, random: np.random.Generator) -> list[Outcomes]:
    """Each has its own luck with each group and question. A seed tests a random 60% of the groups.

    `spread` is how much a method's skill varies from one fit to the next.
    """
    group = np.repeat(np.arange(groups), QUESTIONS_PER_GROUP)
    right = random.normal(size=groups)[group] + random.normal(size=len(group)) > 0
    tested = [np.flatnonzero((random.random(groups) < 0.6)[group]) for _ in range(seeds)]
    rows, seed = np.concatenate(tested), np.repeat(np.arange(seeds), [*map(len, tested)])

    def method() -> Outcomes:
        luck = random.normal(0, 0.5, groups)[group] * (2 * right - 1) + random.normal(size=len(group))
        skill = (1 + random.normal(0, spread, seeds))[seed] * (2 * right[rows] - 1)
        confidence = expit(skill + luck[rows] + random.normal(0, 0.3, len(rows)))
        return Outcomes(confidence, right[rows] * 1.0, confidence >= 0.5, group[rows], seed, seeds=seed)

    return [method(), method()]


def false_alarms(runs: int, groups: int, tasks: int, seeds: int, spread: float) -> float:
    """The share of the runs in which any row, of any metric, has a verdict."""
    alarms, random = 0, np.random.default_rng(0)
    for _ in range(runs):
        pairs, found = [equal_methods(groups, seeds, spread, random) for _ in range(tasks)], []
        for metric in METRICS:
            parts = [Difference.of(a, b, metric, at) for at, (a, b) in enumerate(pairs)]
            found += [*parts, Difference.mean(parts, sum(own.groups for own in parts))] if tasks > 1 else parts
        alarms += any(p is not None and p < LEVEL for p in holm([own.p_value() for own in found]))
    return alarms / runs


if __name__ == "__main__":
    cases = [(40, 1, 1, 0), (400, 1, 1, 0), (150, 3, 1, 0), (400, 1, 3, 0.05), (400, 1, 1, 0.05)]
    table = [(*case, f"{false_alarms(1000, *case):.1%}") for case in cases]
    print(tabulate(table, ["Groups", "Tasks", "Seeds", "Spread", "Called different"]))
