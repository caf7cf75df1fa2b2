"""The site's figures: what each chart holds, and where each value falls. templates/charts.html draws them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np

from harness.core.result import TRAIN_SIZE
from harness.metrics import RIGHT, Interval, Outcomes
from harness.metrics.definitions import ECE_BINS
from harness.metrics.outcomes import Floats, as_columns
from harness.report.comparing import Matrix, PerturbationStudy, side_by_side
from harness.report.ranking import Ranking, ResultRow, method_name
from harness.report.tables import Listed, method_cell, number

SERIES = [f"s{number}" for number in range(7)]
"""Styles. The style sheet gives each its colour and dashes, and the template its marker."""
SIZES = {"large": (420, 280), "medium": (340, 240), "small": (170, 160)}
FEATURED_METHODS = 4
COVERAGES = np.linspace(0.02, 1, 50)
LEAST_MS = 0.001
MAP_BINS = 5
MAX_ENTROPY = 4.0
"""In nats. A few answers reach tens, and would press all the others into one row."""
MAX_POINTS = 400
MAX_SQUARE_TASKS = 8
"""More leave no room for the figures in the cells."""
_DETAILS = {"base_confidence", "base_entropy", "confidence", "entropy", "embedding_x", "embedding_y"}

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: Mapping[float, str]

    @classmethod
    def unit(cls, label: str, steps: int = 4) -> Self:
        return cls(label, 0, 1, {step / steps: f"{step / steps:g}" for step in range(steps + 1)})

    @classmethod
    def around(cls, label: str, values: Iterable[float], least_step: float = 0.01) -> Self:
        """With round ticks, from just under the least value to just over the greatest."""
        known = list(values) or [0, 1]
        rough = max((max(known) - min(known)) / 6, least_step)
        power = 10 ** math.floor(math.log10(rough))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
        start = math.floor(min(known) / step + 1e-9)
        end = max(math.ceil(max(known) / step - 1e-9), start + 1)
        return cls(label, start * step, end * step, {at * step: f"{at * step:g}" for at in range(start, end + 1)})

    @classmethod
    def of_names(cls, label: str, names: Sequence[str]) -> Self:
        """From the top down. A long name keeps its end, which is where it says `(synthetic)`."""
        short = (name if len(name) <= 20 else f"{name[:8]}…{name[-11:]}" for name in names)
        return cls(label, len(names) - 0.5, -0.5, dict(enumerate(short)))

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


class Chart:
    def __init__(self, description: str, x: Axis, y: Axis, size: str = "large", heading: str = "") -> None:
        self.description, self.x, self.y, self.size, self.heading = description, x, y, size, heading
        self.width, self.height = SIZES[size]
        self.left = round(8 + 6.2 * max(map(len, y.ticks.values()), default=0) + (16 if y.label else 0), 1)
        self.right, self.top, self.bottom = self.width - 12, 10, self.height - 36
        self.shapes: list[dict[str, Any]] = []
        """In the order of drawing, each with its `kind`, its `values`, and those as `points` in pixels."""

    def line(self, points: Iterable[Point], style: str) -> None:
        self._add("line", points, style=style)

    def marks(self, points: Iterable[Point], style: str, hint: str = "") -> None:
        self._add("marks", points, style=style, hint=hint)

    def label(self, point: Point, text: str, rise: float = 0) -> None:
        self._add("label", [point], text=text, rise=rise)

    def tile(self, across: Point, up: Point, heat: float) -> None:
        self._add("tile", zip(across, up, strict=True), heat=heat)

    def across(self, value: float) -> float:
        return round(self.left + self.x.share(value) * (self.right - self.left), 1)

    def down(self, value: float) -> float:
        return round(self.bottom - self.y.share(value) * (self.bottom - self.top), 1)

    def _add(self, kind: str, points: Iterable[Point], **traits: object) -> None:
        values = list(points)
        pixels = [(self.across(x), self.down(y)) for x, y in values]
        self.shapes.append({"kind": kind, "values": values, "points": pixels, **traits})


class Figure(NamedTuple):
    charts: Sequence[Chart]
    legend: Sequence[tuple[str, str]] = ()
    """Names, each with its style."""


class Bin(NamedTuple):
    start: float
    share: float
    """Of all the questions."""
    confidence: float
    accuracy: float


def featured(listed: Sequence[Listed]) -> list[Listed]:
    """The first few methods, in one setting each, and the controls."""
    rows: dict[str, Listed] = {}
    for row in listed:
        if not row.result.own_answers:
            rows.setdefault(row.result.identity.method, row)
    methods = [row for row in rows.values() if row.result.role == "method"]
    controls = [row for row in rows.values() if row.result.role == "control"]
    return [*methods[:FEATURED_METHODS], *controls][: len(SERIES)]


def risk_curves(rows: Sequence[ResultRow]) -> tuple[Figure, Figure]:
    """The featured methods together, and every method alone. The rows share their labels."""
    shown, curves = featured(rows), {row.name: _curve(row.outcomes) for row in rows}
    some = rows[0].outcomes
    oracle = _curve(Outcomes(some.labels, some.labels, some.answered, some.groups, some.folds))
    highest = max(risk for curve in curves.values() for _, risk in curve)

    def frame(description: str, y: Axis, size: str, heading: str = "") -> Chart:
        chart = Chart(description, Axis.unit("Coverage", 4 if size == "large" else 2), y, size, heading)
        chart.line([(0, oracle[-1][1]), oracle[-1]], "floor")
        chart.line(oracle, "ceiling")
        return chart

    top = Axis.around("Risk", [0, oracle[-1][1], *(risk for row in shown for _, risk in curves[row.name])])
    together, alone = frame("Risk against coverage, for the methods in the legend", top, "large"), []
    for at, row in enumerate(shown):
        together.line(curves[row.name], SERIES[at])
        together.marks(curves[row.name][2 + at :: 10], SERIES[at], row.name)
    for name, curve in curves.items():
        alone.append(frame(f"Risk against coverage for {name}", Axis.around("Risk", [0, highest], 0.2), "small", name))
        alone[-1].line(curve, "s0")
    bounds = [("no skill", "floor"), ("oracle", "ceiling")]
    legend = [(str(method_cell(row)), SERIES[at]) for at, row in enumerate(shown)]
    return Figure([together], [*legend, *bounds]), Figure(alone, bounds)


def reliability(rows: Sequence[ResultRow]) -> Figure:
    axes, charts = (Axis.unit("Confidence", 2), Axis.unit("Accuracy", 2)), []
    for row in rows:
        held, heading = bins(row.outcomes), f"{row.name}\nECE {number(row.result.metrics['ece'].value)}"
        charts.append(chart := Chart(f"Accuracy against confidence for {row.name}", *axes, "small", heading))
        for each in held:
            chart.tile((each.start, each.start + 1 / ECE_BINS), (0, each.share), 0.4)
        points = [(each.confidence, each.accuracy) for each in held]
        chart.line([(0, 0), (1, 1)], "floor")
        chart.line(points, "s0")
        chart.marks(points, "s0")
    return Figure(charts, [("perfect calibration", "floor")])


def layers(rows: Sequence[ResultRow]) -> Figure:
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
        legend.append((f"{row.name}: highest at layer {layer}, {number(score)}", style))
    return Figure([chart], [*legend, ("the better floor", "floor")])


def train_size(row: ResultRow) -> float | None:
    size: float | None = row.result.identity.parameters.get(TRAIN_SIZE)
    return size


def learning_curves(rows: Sequence[ResultRow]) -> Figure:
    """A-Acc against the questions that were fitted on, with its interval. Empty without `--train_size`."""
    curves: dict[str, list[tuple[float, Interval]]] = defaultdict(list)
    for row in (row for row in rows if row.result.metrics["a_acc"].value is not None):
        whole = row.result.model_copy(update={"config": {**row.result.config, TRAIN_SIZE: ()}})
        curves[method_name(whole)].append(
            (fmean(fit.train + fit.validation for fit in row.result.fits), row.result.metrics["a_acc"])
        )
    curves = {name: sorted(own, key=lambda point: point[0]) for name, own in curves.items() if len(own) > 1}
    if not curves or not any(map(train_size, rows)):
        return Figure([])
    floor = max(accuracy := rows[0].result.metrics["accuracy"].value or 0, 1 - accuracy)
    ends = [end for own in curves.values() for _, score in own for end in score if end is not None]
    x = Axis.around("Labelled questions", [0, *(size for own in curves.values() for size, _ in own)], least_step=1)
    chart = Chart("A-Acc against the number of labelled questions", x, Axis.around("A-Acc", [floor, *ends]))
    chart.line([(x.low, floor), (x.high, floor)], "floor")
    for (name, own), style in zip(curves.items(), SERIES, strict=False):
        chart.line(points := [(size, score.value or 0) for size, score in own], style)
        chart.marks(points, style, name)
        for size, score in own:
            chart.line([(size, end) for end in score[1:] if end is not None], style)
    return Figure([chart], [*zip(curves, SERIES, strict=False), ("the better floor", "floor")])


def costs(rows: Sequence[ResultRow]) -> Figure:
    """Only the methods that no cheaper one beats are named. Empty if none was timed."""
    points = {
        row.name: (math.log10(max(1000 * cost.seconds, LEAST_MS)), score)
        for row in rows
        if (cost := row.result.cost) and cost.seconds is not None
        if (score := row.result.metrics["a_acc"].value) is not None
    }
    if not points:
        return Figure([])
    front: dict[str, Point] = {}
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
        legend.append((f"{at}. {name}", "s0"))
    legend += [("beaten by a cheaper method", "hollow")] if len(front) < len(points) else []
    return Figure([chart], legend)


def _curve(outcomes: Outcomes) -> list[Point]:
    return list(zip(COVERAGES.tolist(), risks(outcomes, COVERAGES).tolist(), strict=True))


def risks(outcomes: Outcomes, coverages: Floats) -> Floats:
    """The error among the most confident. As for AURC, ties are averaged and each fold is ranked alone."""
    confidence, labels = as_columns(outcomes.confidence, outcomes.labels)
    folds, lost = np.asarray(outcomes.folds), np.zeros(len(coverages))
    for fold in np.unique(folds):
        _, level, sizes = np.unique(-confidence[folds == fold], return_inverse=True, return_counts=True)
        losses = np.bincount(level, 1 - labels[folds == fold])
        lost += np.interp(coverages * sizes.sum(), np.append(0, sizes.cumsum()), np.append(0, losses.cumsum()))
    return lost / (coverages * len(labels))


def bins(outcomes: Outcomes) -> list[Bin]:
    """Those of ECE that hold a question."""
    confidence, labels = as_columns(outcomes.confidence, outcomes.labels)
    places = np.minimum(confidence * ECE_BINS, ECE_BINS - 1).astype(int)
    totals = zip(*(np.bincount(places, each).tolist() for each in (None, confidence, labels)), strict=True)
    return [
        Bin(place / ECE_BINS, size / len(labels), sure / size, right / size)
        for place, (size, sure, right) in enumerate(totals)
        if size
    ]


def with_details(ranking: Ranking) -> list[ResultRow]:
    """The rows that hold entropies and embeddings, as HonestVQA's do. Default settings come first."""
    rows = [row for row in ranking.rows if ranking.n and row.result.details.keys() >= _DETAILS]
    return sorted(rows, key=lambda row: (len(row.name), row.name))


def entropy_maps(row: ResultRow) -> Figure:
    tested = np.array(row.result.questions.split) == "test"
    columns = {name: np.array(values)[tested] for name, values in row.result.details.items()}
    wrong = np.array(row.result.questions.label)[tested] < RIGHT
    highest = max(columns["base_entropy"].max(), columns["entropy"].max())
    top = float(np.clip(np.ceil(2 * highest) / 2, 0.5, MAX_ENTROPY))
    across, up = np.linspace(0, 1, MAP_BINS + 1), np.linspace(0, top, MAP_BINS + 1)
    ticks = {edge: f"{edge:g}" for edge in up.tolist()} | ({top: f"{top:g}+"} if highest > top else {})
    axes, charts = (Axis.unit("Confidence", MAP_BINS), Axis("Entropy, in nats", 0, top, ticks)), []
    for heading, prefix in (("Base model", "base_"), (row.name, "")):
        x, y = columns[f"{prefix}confidence"].clip(0, 1), columns[f"{prefix}entropy"].clip(0, top)
        totals, errors = (np.histogram2d(x[rows], y[rows], (across, up))[0] for rows in (slice(None), wrong))
        charts.append(chart := Chart(f"Wrong answers by confidence and entropy: {heading}", *axes, heading=heading))
        spans = list(pairwise(across.tolist())), list(pairwise(up.tolist()))
        for column, line in np.argwhere(totals):
            width, height = spans[0][column], spans[1][line]
            chart.tile(width, height, 0.08 + 0.92 * errors[column, line] / totals[column, line])
            chart.label((sum(width) / 2, sum(height) / 2), f"{errors[column, line]:.0f}/{totals[column, line]:.0f}")
    return Figure(charts)


def embeddings(rows: Sequence[ResultRow]) -> Figure:
    return Figure([*map(_embedding, rows)], [("right answer", "right"), ("wrong answer", "wrong")])


def _embedding(listed: ResultRow) -> Chart:
    name, result = listed.name, listed.result
    questions, x, y = result.questions, result.details["embedding_x"], result.details["embedding_y"]
    tested = [row for row, split in enumerate(questions.split) if split == "test"]
    fold = min(questions.fold[row] for row in tested)
    rows = sorted((row for row in tested if questions.fold[row] == fold), key=questions.id.__getitem__)[:MAX_POINTS]
    axes = Axis.around("First axis", [x[row] for row in rows]), Axis.around("Second axis", [y[row] for row in rows])
    chart = Chart(f"Embeddings of right and wrong answers: {name}", *axes, "medium", f"{name}, {len(rows)} questions")
    for style, right in (("right", True), ("wrong", False)):
        chart.marks([(x[row], y[row]) for row in rows if (questions.label[row] >= RIGHT) == right], style)
    return chart


def squares(matrix: Matrix) -> Figure:
    """Source against target, for the methods with the best mean over all sources, and the controls."""
    tasks = sorted({name for source in matrix.sources for name in (source.name, *source.targets)})
    places = [(tasks.index(target), tasks.index(each.name)) for each in matrix.sources for target in each.targets]
    rankings = [ranking for source in matrix.sources for ranking in source.rankings]
    counted = {source.rankings[at].title for source in matrix.sources for at in source.averaged}
    unseen = [at for at, ranking in enumerate(rankings) if ranking.title in counted]
    unseen = [at for at in unseen if not rankings[at].first.synthetic] or unseen
    lines = featured(sorted(side_by_side(rankings), key=lambda line: -(line.mean("a_acc", unseen) or 0)))
    scores = [{place: line.mean("a_acc", [at]) for at, place in enumerate(places)} for line in lines]
    scale = Axis.around("", [score for own in scores for score in own.values() if score is not None])
    x = Axis("Tested on", -0.5, len(tasks) - 0.5, {at: str(at + 1) for at in range(len(tasks))})
    y, charts = Axis.of_names("Fitted on", [f"{at + 1} {name}" for at, name in enumerate(tasks)]), []
    for line, own in zip(lines, scores, strict=True):
        chart = Chart(f"A-Acc of {line.name} between tasks; the tables have the figures", x, y, "medium", line.name)
        for (across, down), score in own.items():
            if score is not None:
                chart.tile((across - 0.5, across + 0.5), (down + 0.5, down - 0.5), scale.share(score))
                chart.label((across, down), f"{score:.2f}".removeprefix("0"))
        charts.append(chart)
    return Figure(charts if len(tasks) <= MAX_SQUARE_TASKS else [])


def dot_plots(study: PerturbationStudy) -> Figure:
    """A-Acc under each perturbation and without, for the featured methods and `always_abstain`."""
    lines = [*featured(study.lines), *(line for line in study.lines if line.result.identity.method == "always_abstain")]
    axes, charts = (Axis.unit("A-Acc"), Axis.of_names("", [line.name for line in lines])), []
    for at, name in enumerate(study.rankings):
        chart = Chart(f"A-Acc when perturbed by {name}; the table has the figures", *axes, "medium", name)
        for place, line in enumerate(lines):
            if not (row := line.cells[at]) or (score := row.result.metrics["a_acc"]).value is None:
                continue
            if line.result.role == "bound":
                chart.line([(score.value, chart.y.low), (score.value, chart.y.high)], "floor")
            if "" in study.rankings and (clean := line.mean("a_acc", [0])) is not None:
                chart.marks([(clean, place)], "hollow")
            if score.low is not None and score.high is not None:
                chart.line([(score.low, place), (score.high, place)], "s0")
            chart.marks([(score.value, place)], "s0", line.name)
        charts += [chart] if name and featured(study.lines) else []
    legend = [("perturbed, with 95% interval", "s0"), ("clean", "hollow"), ("always_abstain, perturbed", "floor")]
    return Figure(charts, legend)
