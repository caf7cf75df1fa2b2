"""The smaller tables that follow a ranking: answer quality, and cost."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.core.result import Cost, Estimate
from harness.report.numbers import scaled, with_interval
from harness.report.ranking import Ranking, Standing

QUALITY = {
    "accuracy": "Accuracy",
    "token_f1": "Token F1",
    "h_score": "H-Score",
    "auroc": "ECI (AUROC)",
    "iou": "IoU",
    "low_iou": "IoU < 0.4",
}
UNKNOWN = Estimate(value=None, low=None, high=None)
COST_HEADER = ["Cost beyond the answer", "ms per question", "FLOPs", "Peak memory", "Fitting (s)", "Labels"]


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def quality_rows(standings: Sequence[Standing]) -> tuple[list[str], dict[str, list[Estimate]]]:
    """The measures that there are, and their values for the shared answers and each method's re-ranked ones."""
    held = [row for row in standings if "base" in row.result.quality]
    rows = {"base": max((row.result.quality["base"] for row in held), key=len)} if held else {}
    rows |= {row.name: row.result.quality["calibrated"] for row in held if "calibrated" in row.result.quality}
    keys = [key for key in QUALITY if any(key in values for values in rows.values())]
    return keys, {name: [values.get(key, UNKNOWN) for key in keys] for name, values in rows.items()}


def quality_table(ranking: Ranking) -> Table:
    keys, rows = quality_rows(ranking.standings)
    cells = [[name, *map(with_interval, values)] for name, values in rows.items()]
    return Table(["Answer quality", *(QUALITY[key] for key in keys)], cells)


def cost_table(ranking: Ranking) -> Table:
    return Table(
        COST_HEADER, [[row.name, *cost_cells(row.result.cost)] for row in ranking.standings if row.result.cost]
    )


def cost_cells(cost: Cost) -> list[str]:
    time = "n/a" if cost.seconds is None else f"{1000 * cost.seconds:,.1f}"
    spread = f" ± {1000 * cost.seconds_spread:,.1f}" if cost.seconds_spread else ""
    return [
        time + spread,
        scaled(cost.flops),
        scaled(cost.peak_bytes, "B"),
        f"{cost.fit_seconds:,.1f}",
        f"{cost.labels:,}",
    ]
