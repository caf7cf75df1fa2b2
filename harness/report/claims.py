"""The two papers' claims, tested on whatever results there are."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from harness.core.result import Result
from harness.metrics import METRICS, Interval, Outcomes
from harness.metrics.bootstrap import Difference
from harness.report.comparing import counted_once, grouped, newest
from harness.report.differences import FLOOR, count_groups, is_ahead, is_behind, seed_in_mean
from harness.report.ranking import Ranking, ResultRow

RULE = (
    "Each finding is a paired difference, averaged over the tables that have both sides, with a 95% interval. "
    "A positive one speaks for the claim. A claim holds if every interval is above 0, and holds in part if some are. "
    "If none is, it does not hold when one is below 0, and is unclear otherwise. "
    "No interval is corrected for the number of findings."
)
PROBE = "ensemble_hidden"
"""The best in the LRP paper."""
BASELINES = ("token_prob", "ask_calibration", "self_consistency", "svar", "contextual_lens")
FINE_TUNED = ("vlm_judge", "r_tuning")
SECOND_LOOKS = ("ocr_agreement", "grounded", "cross_model", "zoom", "view_consistency")
COMPARED_BY = ("a_acc", "auroc_within")

Tables = Sequence[Ranking]
Side = Callable[[Ranking], Outcomes | None]


class ClaimFinding(NamedTuple):
    what: str
    where: str
    difference: Interval


class PaperClaim(NamedTuple):
    paper: str
    """Empty for a question that neither paper asks."""
    text: str
    findings: list[ClaimFinding]

    @property
    def verdict(self) -> str:
        above = [is_ahead(each.difference) for each in self.findings]
        if any(above):
            return "holds" if all(above) else "holds in part"
        if any(is_behind(each.difference) for each in self.findings):
            return "does not hold"
        return "unclear" if self.findings else "not tested"


def claims(rankings: Sequence[Ranking]) -> list[PaperClaim]:
    """Synthetic tasks never count."""
    real = [each for each in rankings if not each.first.synthetic and each.n]
    clean = _by_model(counted_once(real))
    shifted = newest((each for each in real if not each.is_in_domain), _shift).values()
    perturbed = [[each] for each in shifted if not each.is_crossed]
    crossed = grouped((each for each in shifted if each.is_crossed), _study_of_transfer).values()
    tuned = _by_model(
        [each for each in real if each.is_in_domain and any(row_named(each, name) for name in FINE_TUNED)]
    )
    asked = [
        ("LRP", "Probes beat the baselines", [(_against_baselines, clean), (_against_fine_tuning, tuned)]),
        ("LRP", "Middle layers are best", [(_layers, clean)]),
        ("LRP", "Probes survive perturbation", [(_perturbed, perturbed)]),
        ("LRP", "Attention probes transfer better than hidden-state probes", [(_transfer, [*crossed])]),
        ("HonestVQA", "HonestVQA improves accuracy and calibration", [(_honesty, clean)]),
        ("", "A second look beats a probe", [(_second_looks, clean)]),
    ]
    return [
        PaperClaim(paper, text, [each for test, studies in tests for tables in studies for each in test(tables)])
        for paper, text, tests in asked
    ]


def _by_model(rankings: Tables) -> list[list[Ranking]]:
    return sorted(grouped(rankings, lambda result: result.identity.model).values(), key=len, reverse=True)


def _shift(result: Result) -> tuple[object, ...]:
    identity = result.identity
    return identity.model, identity.task, identity.fitted_on, identity.perturbation


def _study_of_transfer(result: Result) -> tuple[object, ...]:
    return result.identity.model, result.config.get("cross")


def _against_baselines(tables: Tables) -> Iterator[ClaimFinding]:
    for metric in COMPARED_BY:
        yield from versus(tables, metric, PROBE, _best(tables, BASELINES, metric))


def _against_fine_tuning(tables: Tables) -> Iterator[ClaimFinding]:
    for name in FINE_TUNED:
        for metric in COMPARED_BY:
            yield from versus(tables, metric, PROBE, name)


def _layers(tables: Tables) -> Iterator[ClaimFinding]:
    """A third of the model is scored by the share of its layers' probes that would answer."""

    def third(name: str, metric: str) -> Side:
        def side(table: Ranking) -> Outcomes | None:
            if not (row := row_named(table, PROBE)) or f"{name}_layers" not in row.result.details:
                return None
            share = np.array(row.result.details[f"{name}_layers"])[np.array(row.result.questions.split) == "test"]
            if metric != "a_acc":
                return replace(row.outcomes, confidence=share)
            labels = np.asarray(row.outcomes.labels)  # all is answered, and the label is the layers' mean A-Acc
            return replace(
                row.outcomes, labels=(share * labels + (1 - share) * (1 - labels)).clip(0, 1), answered=share >= 0
            )

        return side

    for other in ("early", "late"):
        for metric in COMPARED_BY:
            sides = third("middle", metric), third(other, metric)
            yield from _finding(tables, metric, f"middle layers against {other} ones", sides)


def _perturbed(tables: Tables) -> Iterator[ClaimFinding]:
    yield from versus(tables, "a_acc", PROBE, FLOOR)
    yield from versus(tables, "auroc_within", PROBE, _best(tables, BASELINES, "auroc_within"))


def _transfer(tables: Tables) -> Iterator[ClaimFinding]:
    for metric in COMPARED_BY:
        yield from versus(tables, metric, "visual_attention", PROBE)


def _honesty(tables: Tables) -> Iterator[ClaimFinding]:
    """Results keep only an interval of the gain in accuracy, so the tables' intervals are combined as normal ones."""
    rows = {at: row for at, table in enumerate(tables) if (row := row_named(table, "honestvqa"))}
    gains = {at: row.result.quality.get("calibrated", {}).get("accuracy_gain") for at, row in rows.items()}
    if known := {at: gain for at, gain in gains.items() if gain and None not in gain}:
        value, low, high = np.array([*known.values()]).T
        below, above = (math.hypot(*gaps) / len(known) for gaps in (value - low, high - value))
        gain = Interval(mean := float(value.mean()), mean - below, mean + above)
        yield ClaimFinding(
            "Accuracy, re-ranked answers against greedy ones", _where([tables[at] for at in known]), gain
        )
    for metric in ("auroc_within", "h_score", "brier", "ece"):
        yield from versus(tables, metric, "honestvqa", "max_prob")


def _second_looks(tables: Tables) -> Iterator[ClaimFinding]:
    for name in SECOND_LOOKS:
        for metric in COMPARED_BY:
            yield from versus(tables, metric, name, PROBE)


def row_named(table: Ranking, name: str) -> ResultRow | None:
    """Of a method's rows, the one with the fewest changed parameters."""
    if name == FLOOR:
        floors = [row for row in table.bounds if row.result.identity.method != "oracle"]
        return max(floors, key=lambda row: row.result.metrics["a_acc"].value or 0, default=None)
    rows = [row for row in table.contenders if row.result.identity.method == name]
    return min(rows, key=lambda row: len(row.name), default=None)


def _best(tables: Tables, names: Sequence[str], metric: str) -> str:
    """It is chosen on the test figures, which favours it."""

    def merit(name: str) -> tuple[int, float]:
        values = [row.result.metrics[metric].value or 0 for table in tables if (row := row_named(table, name))]
        return len(values), fmean(values or [0])

    return max(names, key=merit)


def versus(tables: Tables, metric: str, one: str, other: str) -> Iterator[ClaimFinding]:
    """How much better `one` is than `other`, if any table has both."""

    def side(name: str) -> Side:
        return lambda table: row.outcomes if (row := row_named(table, name)) else None

    if METRICS[metric].higher_is_better:
        return _finding(tables, metric, f"{one} against {other}", (side(one), side(other)))
    return _finding(tables, metric, f"how much lower {one}'s is than {other}'s", (side(other), side(one)))


def _finding(tables: Tables, metric: str, what: str, sides: tuple[Side, Side]) -> Iterator[ClaimFinding]:
    used, parts = [], []
    for table in tables:
        one, other = (side(table) for side in sides)
        if one is not None and other is not None:
            part = Difference.of(one, other, metric, seed_in_mean(table))
            if len(part.values) > 1 and not np.isnan(part.values[0]):
                used.append(table)
                parts.append(part)
    if parts:
        mean = Difference.mean(parts, count_groups(used))
        yield ClaimFinding(f"{METRICS[metric].heading}, {what}", _where(used), mean.interval())


def _where(tables: Tables) -> str:
    first = tables[0].first
    tasks = sorted({each.first.identity.task for each in tables})
    parts = [first.identity.model.rpartition("/")[2], f"{len(tasks)} sets" if len(tasks) > 1 else tasks[0]]
    if tables[0].is_crossed:
        parts.append("fitted on one other set" if first.config.get("cross") is True else "fitted on all the other sets")
    return ", ".join([*parts, *filter(None, [first.identity.perturbation])])
