"""A ranking as the cells and sentences that people read, before any format's markup."""

from dataclasses import dataclass

from harness.report.breakdown import describe
from harness.report.extras import Table, cost_table, quality_table
from harness.report.numbers import number, with_interval
from harness.report.ranking import Ranking, Standing

_HEADINGS = {
    "a_acc": "A-Acc",
    "auroc": "AUROC",
    "er": "ER",
    "coverage": "Cover",
    "r_acc": "R-Acc",
    "a_prec": "A-Prec",
    "detection_f1": "Det-F1",
    "aurc": "AURC",
    "ece": "ECE",
    "brier": "Brier",
    "h_score": "H-Score",
}
_WITH_INTERVAL = ("a_acc", "auroc")

HEADER = ["Rank", "Method", *_HEADINGS.values()]
ALIGNMENT = ["left"] * (2 + len(_WITH_INTERVAL)) + ["right"] * (len(_HEADINGS) - len(_WITH_INTERVAL))


@dataclass(frozen=True)
class Layout:
    """Plain text throughout: each format escapes it."""

    title: str
    summary: list[str]
    sections: list[list[list[str]]]
    """Rows of cells under `HEADER`, in blocks that are set apart."""
    notes: list[str]
    extras: list[Table]

    @classmethod
    def of(cls, ranking: Ranking) -> "Layout":
        blocks = (ranking.contenders, ranking.own_answers, ranking.bounds)
        sections = [[_cells(row) for row in block] for block in blocks if block]
        extras = [table for table in (quality_table(ranking), cost_table(ranking), _pooled(ranking)) if table.rows]
        return cls(ranking.title, _summary(ranking), sections, _notes(ranking), extras)


def _pooled(ranking: Ranking) -> Table:
    rows = [
        (row.name, row.result.metrics.get("auroc_with_clean")) for row in (*ranking.contenders, *ranking.own_answers)
    ]
    return Table(
        ["Clean and perturbed together", "AUROC"], [[name, with_interval(each)] for name, each in rows if each]
    )


def _cells(row: Standing) -> list[str]:
    metrics = row.result.metrics
    values = [with_interval(metrics[key]) if key in _WITH_INTERVAL else number(metrics[key].value) for key in _HEADINGS]
    return [_place(row), row.name + (" (control)" if row.result.role == "control" else ""), *values]


def _place(row: Standing) -> str:
    if row.result.role == "bound":
        return "bound"
    if row.result.own_answers:
        return "own"
    return "" if row.rank is None else f"{row.rank}{'*' if row.tie else ''}"


def _summary(ranking: Ranking) -> list[str]:
    counts = (
        f"{_count(ranking.n, 'question')} tested in {_count(ranking.groups, 'group')}, "
        f"{_count(ranking.failures, 'failure')}."
    )
    if shared := ranking.shared:
        counts += f" Accuracy {with_interval(shared.metrics['accuracy'])}."
    if left_out := (first := ranking.standings[0].result).left_out:
        why = (
            "lack what the perturbation needs" if first.identity.perturbation else "share an image with the fitted task"
        )
        counts += f" Left out: {left_out:,} that {why}."
    provenance = "; ".join(ranking.standings[0].result.provenance)
    lines = [counts, f"Labels: {provenance}."] if provenance else [counts]
    return [*lines, f"Not ranked: {ranking.unranked_because}."] if ranking.unranked_because else lines


def _notes(ranking: Ranking) -> list[str]:
    breakdown = ranking.shared.breakdown if ranking.shared else {}
    notes = [describe(tag, parts) for tag, parts in breakdown.items() if parts]
    if any(row.tie for row in ranking.contenders):
        notes.append("*: the best A-Acc, or cannot be told apart from it (the paired interval includes 0).")
    for row in ranking.own_answers:
        accuracy = number(row.result.metrics["accuracy"].value)
        notes.append(f"own: {row.name} is scored on its own answers (accuracy {accuracy}), so has no rank.")
    if ranking.bounds:
        notes.append("bound: a floor or the ceiling, never ranked.")
    if truncated := max(row.result.truncated for row in ranking.standings):
        notes.append(f"Cut off at max_new_tokens, and scored as written: {_count(truncated, 'answer')} in all splits.")
    return [*notes, "In brackets: 95% intervals over groups. Lower is better for AURC, ECE and Brier."]


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
