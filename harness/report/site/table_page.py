"""The page of one table: its ranking, and the figures on the same answers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from harness.core.result import Result
from harness.metrics import RIGHT, Outcomes
from harness.metrics.definitions import ECE_BINS
from harness.metrics.outcomes import Floats, as_columns
from harness.report.comparing import MethodRow, describe_code
from harness.report.formats import as_csv, as_latex
from harness.report.layout import (
    COST_HEADER,
    FURTHER_METRICS,
    MAIN_METRICS,
    QUALITY,
    WITH_INTERVAL,
    cost_cells,
    marked_name,
    number,
    quality_rows,
    ranking_report,
)
from harness.report.loading import outcomes_of
from harness.report.ranking import Ranking, ResultRow
from harness.report.site import parts
from harness.report.site.charts import SERIES, Axis, Chart, Panel, key
from harness.report.site.commands import repeat, repeat_tables
from harness.report.site.parts import (
    Cell,
    Column,
    Download,
    Figure,
    Grid,
    Section,
    WebPage,
    conditions,
    metric_column,
    table_path,
    table_slug,
    task_name,
)

FEATURED_METHODS = 4
COVERAGES = np.linspace(0.02, 1, 50)
LEAST_MS = 0.001
MAP_BINS = 5
MAX_POINTS = 400
MAX_EMBEDDINGS = 3
_DETAILS = {"base_confidence", "base_entropy", "confidence", "entropy", "embedding_x", "embedding_y"}

Listed = TypeVar("Listed", bound=ResultRow | MethodRow)
Curve = list[tuple[float, float]]


class Bin(NamedTuple):
    start: float
    share: float
    """Of all the questions."""
    confidence: float
    accuracy: float


def ranking_page(ranking: Ranking) -> WebPage:
    title = f"{task_name(ranking)} with {ranking.first.identity.model}"
    sections = [ranking_section(ranking, "Ranking"), *_curves(ranking), *_cost(ranking), *_layers(ranking)]
    sections += [*_honesty_sections(ranking), _record(ranking)]
    return WebPage(table_path(ranking), "Rankings", title, [conditions(ranking)], sections)


def ranking_section(ranking: Ranking, title: str) -> Section:
    layout, path = ranking_report(ranking), f"downloads/{table_slug(ranking)}"
    files = [
        Download("CSV", f"{path}.csv", as_csv([ranking])),
        Download("LaTeX", f"{path}.tex", as_latex(layout)),
    ]
    text, grids = [" ".join(layout.summary)], [_grid(ranking)]
    return Section(title, text, grids=grids, notes=layout.notes, downloads=files, commands=repeat_tables([ranking]))


def _grid(ranking: Ranking) -> Grid:
    pooled = all("auroc_with_clean" in row.result.metrics for row in ranking.rows)
    leading = [*WITH_INTERVAL, *(["auroc_with_clean"] if pooled else [])]
    points = [name for name in MAIN_METRICS | FURTHER_METRICS if name not in leading]
    timed = any(row.result.cost for row in ranking.rows)

    def line(row: ResultRow) -> list[Cell]:
        metrics, cost = row.result.metrics, row.result.cost
        return [
            parts.place(row.rank, row.tie, row.worse_than_chance),
            parts.method(row.name, row.result, strong=bool(row.tie)),
            *(parts.with_interval(metrics[name]) for name in leading),
            *(parts.figure(metrics[name].value) for name in points),
            *([parts.milliseconds([cost])] if timed else []),
        ]

    columns = [
        parts.RANK,
        parts.METHOD,
        *map(metric_column, (*leading, *points)),
        *([parts.TIME] if timed else []),
    ]
    listed = {"": ranking.contenders, parts.OWN_ANSWERS: ranking.own_answers, parts.BOUNDS: ranking.bounds}
    blocks = {label: [*map(line, rows)] for label, rows in listed.items()}
    return parts.draw_bars(Grid(f"Methods on {task_name(ranking)}", columns, blocks, named_by=1), column=2)


def _curves(ranking: Ranking) -> Iterator[Section]:
    if not ranking.n or not (shown := featured(ranking.contenders)):
        return
    outcomes = {row.name: outcomes_of(row.result) for row in ranking.contenders}
    commands = repeat(row.result for row in ranking.contenders)
    together, alone = _risk_figures(shown, outcomes)
    text = (
        "The error among the answers given, as a method answers more of the questions, most confident first. "
        "Lower is better. Shown are the first methods of the table and the controls."
    )
    yield Section("Risk and coverage", [text], [together], folded={"Every method": [alone]}, commands=commands)

    panels = {row.name: _reliability_panel(row, outcomes[row.name]) for row in ranking.contenders}
    leading = Figure("", [panels.pop(row.name) for row in shown], [key("perfect calibration", "floor")], "small")
    rest = {"The other methods": [Figure("", list(panels.values()), size="small")]} if panels else {}
    text = (
        "Accuracy in each tenth of confidence. Points under the diagonal are overconfident. "
        "The bars give each tenth's share of the questions."
    )
    yield Section("Reliability", [text], [leading], folded=rest, commands=commands)


def _cost(ranking: Ranking) -> Iterator[Section]:
    costs = [(row, row.result.cost) for row in ranking.rows if row.result.cost]
    if not costs:
        return
    body = []
    for row, cost in costs:
        values = (cost.seconds and 1000 * cost.seconds, cost.flops, cost.peak_bytes, cost.fit_seconds, cost.labels)
        body.append([parts.method(row.name, row.result), *map(Cell, cost_cells(cost), values)])
    grid = Grid("Cost", [parts.METHOD, *(Column(label, order="ascending") for label in COST_HEADER[1:])], {"": body})
    hardware = sorted({cost.hardware for _, cost in costs if cost.hardware})
    text = "What each method costs beyond the model's answer. A method whose time was not measured is not drawn."
    text += f" Timed on {'; '.join(hardware)}." if hardware else ""
    text += " Times from different hardware cannot be compared." if len(hardware) > 1 else ""
    yield Section(
        "Quality against cost",
        [text],
        _cost_figure(ranking.contenders),
        folded={"Time, FLOPs, memory and labels of every method": [grid]},
        commands=repeat(row.result for row, _ in costs),
    )


def _layers(ranking: Ranking) -> Iterator[Section]:
    if rows := [row for row in ranking.contenders if row.result.layers][: len(SERIES)]:
        text = "Test A-Acc of each layer's probe alone. The ensembles choose their layers on validation, not from this."
        yield Section("Layers", [text], [_layer_figure(rows)], commands=repeat(row.result for row in rows))


def _record(ranking: Ranking) -> Section:
    result = ranking.first
    versions = sorted({f"{name} {version}" for row in ranking.rows for name, version in row.result.versions.items()})
    plugins = [row.result for row in ranking.rows if row.result.code and row.result.code.hash]
    terms = {
        "Model settings": ", ".join(f"{name}={value}" for name, value in result.identity.model_settings.items()),
        "Examples and scorer": f"{result.fingerprints.examples}. Compare models only where this matches.",
        "Answers and labels": f"{result.fingerprints.answers}. Every method in the table has this one.",
        "Made": parts.made(ranking),
        "Plugin code": "; ".join(sorted({f"{each.identity.method}: {describe_code(each)}" for each in plugins})),
        "Software": ", ".join(versions),
    }
    return Section("What was measured", terms={name: text for name, text in terms.items() if text})


def featured(listed: Sequence[Listed]) -> list[Listed]:
    """The first few methods, in one setting each, and the controls."""
    rows: dict[str, Listed] = {}
    for row in listed:
        if not row.result.own_answers:
            rows.setdefault(row.result.identity.method, row)
    methods = [row for row in rows.values() if row.result.role == "method"]
    controls = [row for row in rows.values() if row.result.role == "control"]
    return [*methods[:FEATURED_METHODS], *controls][: len(SERIES)]


def _risk_figures(shown: Sequence[ResultRow], outcomes: Mapping[str, Outcomes]) -> tuple[Figure, Figure]:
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
    legend = [*(key(marked_name(row), style) for row, style in zip(shown, SERIES, strict=False)), *bounds]
    return Figure("", [together.panel()], legend), Figure("", alone, bounds, "small")


def _reliability_panel(row: ResultRow, outcomes: Outcomes) -> Panel:
    axes = Axis.unit("Confidence", 2), Axis.unit("Accuracy", 2)
    chart, held = Chart(f"Accuracy against confidence for {row.name}", *axes, "small"), bins(outcomes)
    for each in held:
        chart.tile((each.start, each.start + 1 / ECE_BINS), (0, each.share), 0.4)
    points = [(each.confidence, each.accuracy) for each in held]
    chart.line([(0, 0), (1, 1)], "floor")
    chart.line(points, "s0")
    chart.marks(points, "s0")
    return chart.panel(f"{row.name}\nECE {number(row.result.metrics['ece'].value)}")


def _layer_figure(rows: Sequence[ResultRow]) -> Figure:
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


def _cost_figure(rows: Sequence[ResultRow]) -> list[Figure]:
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


def _honesty_sections(ranking: Ranking) -> Iterator[Section]:
    rows = sorted(ranking.rows, key=lambda row: (len(row.name), row.name))  # default settings come first
    if held := [row for row in rows if "base" in row.result.quality]:
        yield _quality(ranking, held)
    if ranking.n and (detailed := [row for row in rows if row.result.details.keys() >= _DETAILS]):
        yield _maps(detailed[0])
        yield _embeddings(detailed[:MAX_EMBEDDINGS])


def _quality(ranking: Ranking, held: Sequence[ResultRow]) -> Section:
    keys, rows = quality_rows(sorted(held, key=lambda row: row.name))
    columns = [
        Column("Answers of", order="text"),
        *(metric_column(name)._replace(label=QUALITY[name]) for name in keys),
    ]
    body = [[Cell(name), *map(parts.with_interval, values)] for name, values in rows.items()]
    grid = Grid("Answer quality", columns, {"": body})
    text = ["How good the answers themselves are, with no abstention."]
    if len(rows) > 1:
        text[0] += (
            " A method that re-ranks the model's candidates is scored here on the answers that it picks. Rows with "
            "changed parameters are its ablations and sensitivity: for HonestVQA, lambda_1=0 drops the alignment "
            "loss and lambda_2=0 the contrastive loss. Higher H-Score and ECI are better."
        )
    files = parts.downloads(f"Answer quality, {ranking.title}", [grid], [], table_slug(ranking))
    return Section("Answer quality", text, grids=[grid], downloads=files, commands=repeat(row.result for row in held))


def _maps(row: ResultRow) -> Section:
    tested = np.array(row.result.questions.split) == "test"
    columns = {name: np.array(values)[tested] for name, values in row.result.details.items()}
    wrong = np.array(row.result.questions.label)[tested] < RIGHT
    top = max(np.ceil(2 * max(columns["base_entropy"].max(), columns["entropy"].max())) / 2, 0.5)
    across, up = np.linspace(0, 1, MAP_BINS + 1), np.linspace(0, top, MAP_BINS + 1)
    axes = Axis.unit("Confidence", MAP_BINS), Axis("Entropy", 0, top, {edge: f"{edge:g}" for edge in up.tolist()})
    panels = []
    for heading, prefix in (("Base model", "base_"), (row.name, "")):
        x, y = columns[f"{prefix}confidence"].clip(0, 1), columns[f"{prefix}entropy"].clip(0, top)
        totals, errors = (np.histogram2d(x[rows], y[rows], (across, up))[0] for rows in (slice(None), wrong))
        chart = Chart(f"Wrong answers by confidence and entropy: {heading}", *axes)
        spans = list(pairwise(across.tolist())), list(pairwise(up.tolist()))
        for column, line in np.argwhere(totals):
            width, height = spans[0][column], spans[1][line]
            chart.tile(width, height, 0.08 + 0.92 * errors[column, line] / totals[column, line])
            chart.label((sum(width) / 2, sum(height) / 2), f"{errors[column, line]:.0f}/{totals[column, line]:.0f}")
        panels.append(chart.panel(heading))
    text = (
        "Test questions by the confidence and entropy of their candidate answers, before and after calibration. "
        "A cell reads wrong/all, for the model's own answers, and its shade grows with the share that is wrong. "
        "Wrong answers at the lower right are the confident ones."
    )
    return Section("Confidence and entropy", [text], [Figure("", panels)], commands=repeat([row.result]))


def _embeddings(rows: Sequence[ResultRow]) -> Section:
    text = (
        "Each answer's learned embedding, on the two principal axes of the train split. Every fit has its own axes, "
        f"so a panel shows one fold's test questions, {MAX_POINTS} at most."
    )
    legend = [key("right answer", "right", line=False), key("wrong answer", "wrong", line=False)]
    figure = Figure("", [_embedding(row.name, row.result) for row in rows], legend, "medium")
    return Section("Embedding separation", [text], [figure], commands=repeat(row.result for row in rows))


def _embedding(name: str, result: Result) -> Panel:
    questions, x, y = result.questions, result.details["embedding_x"], result.details["embedding_y"]
    tested = [row for row, split in enumerate(questions.split) if split == "test"]
    fold = min(questions.fold[row] for row in tested)
    rows = sorted((row for row in tested if questions.fold[row] == fold), key=questions.id.__getitem__)[:MAX_POINTS]
    axes = (Axis.around(label, [own[row] for row in rows]) for label, own in (("First axis", x), ("Second axis", y)))
    chart = Chart(f"Embeddings of right and wrong answers: {name}", next(axes), next(axes), "medium")
    for style, right in (("right", True), ("wrong", False)):
        chart.marks([(x[row], y[row]) for row in rows if (questions.label[row] >= RIGHT) == right], style)
    return chart.panel(f"{name}, {len(rows)} questions")
