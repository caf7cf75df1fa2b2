"""The charts of one table: risk against coverage, reliability, layers, and quality against cost."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from harness.metrics import Outcomes
from harness.metrics.definitions import ECE_BINS
from harness.report.comparing import Line
from harness.report.numbers import number
from harness.report.ranking import Standing
from harness.report.site.charts import SERIES, Axis, Chart, key
from harness.report.site.curves import bins, risks
from harness.report.site.parts import Figure, Panel

FEATURED_METHODS = 4
COVERAGES = np.linspace(0.02, 1, 50)
LEAST_MS = 0.001

Row = TypeVar("Row", bound=Standing | Line)
Curve = list[tuple[float, float]]


def featured(listed: Sequence[Row]) -> list[Row]:
    """The first few methods, in one setting each, and the controls."""
    rows: dict[str, Row] = {}
    for row in listed:
        if not row.result.own_answers:
            rows.setdefault(row.result.identity.method, row)
    methods = [row for row in rows.values() if row.result.role == "method"]
    controls = [row for row in rows.values() if row.result.role == "control"]
    return [*methods[:FEATURED_METHODS], *controls][: len(SERIES)]


def legend_name(row: Standing) -> str:
    return row.name + (" (control)" if row.result.role == "control" else "")


def risk_figures(shown: Sequence[Standing], outcomes: Mapping[str, Outcomes]) -> tuple[Figure, Figure]:
    """The featured methods together, and every method alone. `outcomes` are by name, on the same labels."""
    curves = {name: _curve(own) for name, own in outcomes.items()}
    some = outcomes[shown[0].name]
    oracle = _curve(Outcomes(some.labels, some.labels, some.answered, some.groups, some.folds))
    highest = max(risk for curve in curves.values() for _, risk in curve)

    def frame(description: str, size: str, y: Axis) -> Chart:
        chart = Chart(description, Axis.unit("Coverage", 4 if size == "large" else 2), y, size)
        chart.line([(0, oracle[-1][1]), oracle[-1]], "floor")
        chart.line(oracle, "ceiling")
        return chart

    top = Axis.around("Risk", [0, oracle[-1][1], *(risk for row in shown for _, risk in curves[row.name])])
    together, alone = frame("Risk against coverage, for the methods in the legend", "large", top), []
    for at, (row, style) in enumerate(zip(shown, SERIES, strict=False)):
        together.line(curves[row.name], style)
        together.marks(curves[row.name][2 + at :: 10], style, row.name)
    for name, curve in curves.items():
        chart = frame(f"Risk against coverage for {name}", "small", Axis.around("Risk", [0, highest], 0.2))
        chart.line(curve, "s0")
        alone.append(chart.panel(name))
    bounds = [key("no skill", "floor"), key("oracle", "ceiling")]
    legend = [*(key(legend_name(row), style) for row, style in zip(shown, SERIES, strict=False)), *bounds]
    return Figure("", [together.panel()], legend), Figure("", alone, bounds, "small")


def reliability_panel(row: Standing, outcomes: Outcomes) -> Panel:
    axes = Axis.unit("Confidence", 2), Axis.unit("Accuracy", 2)
    chart, held = Chart(f"Accuracy against confidence for {row.name}", *axes, "small"), bins(outcomes)
    for each in held:
        chart.tile((each.start, each.start + 1 / ECE_BINS), (0, each.share), 0.4)
    points = [(each.confidence, each.accuracy) for each in held]
    chart.line([(0, 0), (1, 1)], "floor")
    chart.line(points, "s0")
    chart.marks(points, "s0")
    return chart.panel(f"{row.name}\nECE {number(row.result.metrics['ece'].value)}")


def layer_figure(rows: Sequence[Standing]) -> Figure:
    accuracy = rows[0].result.metrics["accuracy"].value or 0
    floor, last = max(accuracy, 1 - accuracy), max(len(row.result.layers) for row in rows) - 1
    y = Axis.around("A-Acc", [floor, *(score for row in rows for score in row.result.layers)])
    x = Axis.around("Layer, counted from 0", [0, last], least_step=1)
    chart, legend = Chart("A-Acc of each layer's probe", x, y), []
    chart.line([(x.low, floor), (x.high, floor)], "floor")
    for row, style in zip(rows, SERIES, strict=False):
        points = list(enumerate(row.result.layers))
        chart.line(points, style)
        chart.marks(points[:: 1 + last // 40], style, row.name)
        layer, score = max(points, key=lambda point: point[1])
        legend.append(key(f"{row.name}: highest at layer {layer}, {number(score)}", style))
    return Figure("", [chart.panel()], [*legend, key("the better floor", "floor")])


def cost_figure(rows: Sequence[Standing]) -> list[Figure]:
    """Only the methods that no cheaper one beats are named. Empty if none was timed."""
    points = {
        row.name: (math.log10(max(1000 * cost.seconds, LEAST_MS)), score)
        for row in rows
        if (cost := row.result.cost) and cost.seconds is not None
        if (score := row.result.metrics["a_acc"].value) is not None
    }
    if not points:
        return []
    front: dict[str, tuple[float, float]] = {}
    for name, point in sorted(points.items(), key=lambda item: (item[1][0], -item[1][1])):
        if all(point[1] > score for _, score in front.values()):
            front[name] = point
    powers = Axis.around("", [cost for cost, _ in points.values()], least_step=1)
    ticks = {power: f"{10**power:,g}" for power in powers.ticks}
    x = Axis("ms per question, on a log scale", powers.low, powers.high, ticks)
    y = Axis.around("A-Acc", [min(score + room, 1) for _, score in points.values() for room in (0, 0.01)])
    chart, legend = Chart("A-Acc against time per question", x, y), []
    chart.line(front.values(), "floor")
    for name, point in points.items():
        chart.marks([point], "s0" if name in front else "hollow", name)
    for at, (name, point) in enumerate(front.items(), start=1):
        chart.label(point, str(at), rise=11)
        legend.append(key(f"{at}. {name}", "s0", line=False))
    legend += [key("beaten by a cheaper method", "hollow", line=False)] if len(front) < len(points) else []
    return [Figure("", [chart.panel()], legend)]


def _curve(outcomes: Outcomes) -> Curve:
    return list(zip(COVERAGES.tolist(), risks(outcomes, COVERAGES).tolist(), strict=True))
