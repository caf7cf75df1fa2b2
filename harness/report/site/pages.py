"""The pages that the tabs lead to: overall rankings, transfer, perturbations, the papers' figures and definitions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from harness.core.result import Estimate, Result
from harness.report.comparing import (
    MEANS,
    Matrix,
    MethodRow,
    Overall,
    Source,
    grouped,
    matrices,
    newest,
    overalls,
    passed_over,
    protocol,
    side_by_side,
)
from harness.report.formats import as_csv
from harness.report.layout import UNKNOWN
from harness.report.ranking import Ranking, ResultRow, table_titles
from harness.report.site import parts
from harness.report.site.charts import Axis, Chart, key
from harness.report.site.commands import repeat_tables
from harness.report.site.parts import (
    Cell,
    Column,
    Download,
    Figure,
    Grid,
    Section,
    WebPage,
    conditions,
    method_line,
    metric_column,
    read_data,
    table_column,
    table_path,
    task_name,
)
from harness.report.site.table_page import featured, ranking_section

MAX_ROWS = 300
"""Of overall rankings and whole tables on this page. Further overall rankings have a page of their own."""
LEAD = (
    "A vision-language model reads text in an image, and sometimes reads it wrong. Each method here judges the same "
    "answers, and decides which to give and which to withhold. They are ranked by abstention accuracy (A-Acc): "
    "how often that decision is right."
)
RULE = [
    "Overall is the unweighted mean of A-Acc over the tables counted. A method that is missing from any of them has "
    "no mean and no rank. Each model and task counts once, with its newest ranked table of clean, in-domain results, "
    "unless an earlier one on the same examples had fewer failures.",
    "*: the best mean, or cannot be told apart from it. Intervals are 95%, from resampling groups within each table.",
    "!: worse than chance in some table, with the whole interval of its AUROC under 0.5.",
    "Under a task, bold marks the best in that table and those tied with it.",
]
OVERALL_MEANS = ("auroc", "auroc_within", "coverage_at_1", "coverage_at_5", "coverage_at_10")
PARTIAL = "Missing from some table, not ranked"
TRANSFER = (
    "Each method is fitted on one task, threshold included, and tested unchanged on the others. "
    "A test question whose image the method was fitted on is left out, and counted."
)
_MAX_SQUARE_TASKS = 8
"""More leave no room for the figures in the cells."""
PERTURBATIONS = (
    "Each method is fitted on clean questions, and tested unchanged after the image or the question is altered and "
    "the model has answered again. When nearly every answer is wrong, refusing everything scores near 1. So read "
    "A-Acc against always_abstain, and look at AUROC over the clean and perturbed questions together."
)


def front_pages(rankings: Sequence[Ranking]) -> list[WebPage]:
    """A table that no overall ranking covers is shown whole, while there is room."""
    boards, in_domain = overalls(rankings), [each for each in rankings if each.is_in_domain]
    covered = {each.title for board in boards for each in board.rankings}
    whole = sorted((each for each in in_domain if each.title not in covered), key=lambda each: each.first.synthetic)
    shown: list[Section] = []
    further: list[Section] = []
    room = MAX_ROWS
    for board in boards:
        room -= len(board.lines)
        (shown if room >= 0 or not shown else further).append(_overall(board))
    for ranking in whole:
        if (room := room - len(ranking.rows)) >= 0:
            links = {"Curves, cost and layers": table_path(ranking)}
            shown.append(replace(ranking_section(ranking, ranking.title), links=links))
    more = [WebPage("overall.html", "Rankings", "Further overall rankings", [], further)] if further else []
    directory = _directory(rankings, {page.title: page.path for page in more})
    sections = [*shown[:1], directory, *shown[1:]]
    return [WebPage("index.html", "Rankings", "Knowing when a model has misread", [LEAD], sections), *more]


def _overall(board: Overall) -> Section:
    tables = board.rankings
    title = f"Overall, {board.model or 'all models'}" + (" (synthetic)" if tables[0].first.synthetic else "")
    columns = [
        parts.RANK,
        parts.METHOD,
        *(metric_column(name)._replace(note="mean") for name in ("a_acc", *OVERALL_MEANS)),
        Column("Best or tied", "The tables in which it is the best, or cannot be told apart from it.", note="tables"),
        parts.TIME._replace(note="mean", hint=f"{parts.TIME.hint} Only where all were timed on the same hardware."),
        *(Column(task_name(each), each.title, href=table_path(each), note="A-Acc") for each in tables if board.model),
    ]
    whole = parts.in_blocks((line for line in board.lines if line.name in board.scores), lambda line: _row(board, line))
    partial = [_row(board, line) for line in board.lines if line.name not in board.scores]
    blocks = {"": whole.pop(""), PARTIAL: partial, **whole}
    grid = parts.draw_bars(Grid(title, columns, blocks, named_by=1), column=2)
    questions, failures = sum(each.n for each in tables), sum(each.failures for each in tables)
    text = f"The mean over {len(tables)} tables. Test questions: {questions:,}. Failures: {failures:,}."
    counted = replace(_listing("Tables counted", tables), sortable=False)
    return Section(
        title,
        [text],
        grids=[grid],
        folded={"The tables counted": [counted]},
        notes=[*board.notes, *(RULE if board.model else RULE[:-1])],
        downloads=parts.downloads(title, [grid], [text, *board.notes, *RULE[:-1]], str(board.model)),
        commands=repeat_tables(tables),
    )


def _row(board: Overall, line: MethodRow) -> list[Cell]:
    score, places = board.scores.get(line.name), range(len(board.rankings))
    ranked = [row for row in line.cells if row and row.rank]
    ties = sum(bool(row.tie) for row in ranked)
    each = [
        replace(parts.figure(line.mean("a_acc", [at])), strong=bool(row and row.tie))
        for at, row in enumerate(line.cells)
    ]
    inverted = any(row.worse_than_chance for row in line.cells if row)
    return [
        parts.place(score.rank if score else None, score.tie if score else None, inverted),
        parts.method(line.name, line.result, strong=bool(score and score.tie)),
        parts.with_interval(score.a_acc) if score else parts.figure(None),
        *(parts.figure(line.mean(name, places)) for name in OVERALL_MEANS),
        Cell(f"{ties} of {len(ranked)}", ties) if ranked else Cell(""),
        parts.milliseconds([row.result.cost if row else None for row in line.cells]),
        *(each if board.model else []),
    ]


def _directory(rankings: Sequence[Ranking], links: dict[str, str]) -> Section:
    in_domain, shifted = ([each for each in rankings if each.is_in_domain == wanted] for wanted in (True, False))
    text = (
        "One table for each set of answers, with its curves, cost and layers. "
        "Methods are comparable within a table, and models only on the same examples."
    )
    others = [_listing("Transfer and perturbation tables", shifted)]
    return Section(
        "By model and task",
        [text],
        grids=[_listing("Tables by model and task", in_domain)] if in_domain else others,
        folded={f"Transfer and perturbation tables ({len(shifted):,})": others} if in_domain and shifted else {},
        links=links,
        downloads=[Download("Every result as CSV", "downloads/results.csv", as_csv(rankings))],
    )


def _listing(caption: str, rankings: Sequence[Ranking]) -> Grid:
    columns = [
        *(Column(label, order="text") for label in ("Task", "Model", "Protocol", "Best method")),
        metric_column("a_acc"),
        metric_column("accuracy"),
        Column("Questions"),
        Column("Failures", order="ascending"),
        Column("Examples", "The fingerprint of the examples and the scorer.", "text"),
        Column("Made", "When its newest result was made.", "text"),
    ]
    return Grid(caption, columns, {"": [*map(_entry, rankings)]})


def _entry(ranking: Ranking) -> list[Cell]:
    best = next((row for row in ranking.contenders if row.rank), None)
    tied = sum(bool(row.tie) for row in ranking.contenders) - 1
    return [
        Cell(task_name(ranking), href=table_path(ranking)),
        Cell(ranking.first.identity.model),
        Cell(conditions(ranking)),
        Cell(best.name, tag=f"{tied} tied" if tied > 0 else "") if best else Cell("not ranked"),
        parts.figure(best.result.metrics["a_acc"].value if best else None),
        parts.figure(ranking.shared.metrics["accuracy"].value if ranking.shared else None),
        parts.count(ranking.n),
        parts.count(ranking.failures),
        Cell(ranking.first.fingerprints.examples[:8]),
        Cell(parts.made(ranking)),
    ]


def transfer_page(rankings: Sequence[Ranking]) -> WebPage:
    return WebPage(
        "transfer.html", "Transfer", "Transfer between tasks", [TRANSFER], [*map(_transfer, matrices(rankings))]
    )


def _transfer(matrix: Matrix) -> Section:
    maps = {name: parts.shade([_heat_map(source, name) for source in matrix.sources]) for name in MEANS}
    every = [grid for grids in maps.values() for grid in grids]
    return Section(
        matrix.title.removeprefix("Transfer between tasks, "),
        figures=_squares(matrix),
        grids=maps.pop("a_acc"),
        folded={f"The same for {MEANS[name]}": grids for name, grids in maps.items()},
        notes=[*matrix.notes, parts.SHADE],
        downloads=parts.downloads(matrix.title, every, matrix.notes),
        commands=repeat_tables(each for source in matrix.sources for each in source.rankings if each.is_crossed),
    )


def _squares(matrix: Matrix) -> list[Figure]:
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
    y, panels = Axis.of_names("Fitted on", [f"{at + 1} {name}" for at, name in enumerate(tasks)]), []
    for line, own in zip(lines, scores, strict=True):
        chart = Chart(f"A-Acc of {line.name} between tasks; the tables have the figures", x, y, "medium", ruled=False)
        for (across, down), score in own.items():
            if score is not None:
                chart.tile((across - 0.5, across + 0.5), (down + 0.5, down - 0.5), scale.share(score))
                chart.label((across, down), f"{score:.2f}".removeprefix("0"))
        panels.append(chart.panel(line.name))
    caption = "A-Acc of the methods that transfer best, and of the controls. The diagonal is in-domain."
    return [Figure(caption, panels, size="medium")] if panels and len(tasks) <= _MAX_SQUARE_TASKS else []


def _heat_map(source: Source, metric: str) -> Grid:
    def row(line: MethodRow) -> list[Cell]:
        scores = [parts.figure(line.mean(metric, [at])) for at in range(len(source.rankings))]
        mean = replace(parts.figure(line.mean(metric, source.averaged)), strong=True)
        return [parts.method(line.name, line.result), mean, *scores]

    targets = [
        table_column(name, each, "" if each.is_crossed else "in-domain\n")
        for name, each in zip(source.targets, source.rankings, strict=True)
    ]
    over = ", ".join(source.targets[at] for at in source.averaged)
    columns = [parts.METHOD, Column("Mean unseen", f"Over: {over}.", note=f"tasks: {len(source.averaged)}"), *targets]
    return Grid(f"{MEANS[metric]}, fitted on {source.name}", columns, parts.in_blocks(source.lines, row))


def perturbations_page(rankings: Sequence[Ranking]) -> WebPage:
    groups = grouped((each for each in rankings if not each.is_crossed), _clean_conditions).values()
    studies = [own for own in groups if any(each.first.identity.perturbation for each in own)]
    titles = table_titles([_unperturbed(own[0].first) for own in studies])
    sections = [_perturbations(title, own) for title, own in zip(titles, studies, strict=True)]
    return WebPage("perturbations.html", "Perturbations", "Perturbed questions", [PERTURBATIONS], sections)


def _clean_conditions(result: Result) -> str:
    identity = result.identity
    return json.dumps([protocol(result), identity.task, identity.task_settings, identity.group_by], sort_keys=True)


def _unperturbed(result: Result) -> Result:
    return result.model_copy(update={"identity": result.identity.model_copy(update={"perturbation": None})})


def _perturbations(title: str, rankings: Sequence[Ranking]) -> Section:
    tables = dict(sorted(newest(rankings, lambda result: result.identity.perturbation or "").items()))
    lines = [line for line in side_by_side(list(tables.values())) if line.result.identity.method != "oracle"]
    shown = featured(lines)
    floor = [line for line in lines if line.result.identity.method == "always_abstain"]
    grids = [
        *parts.shade([_scores("A-Acc", "a_acc", tables, lines)]),
        *parts.shade([_scores("AUROC over clean and perturbed together", "auroc_with_clean", tables, lines)]),
    ]
    notes = passed_over(list(tables.values()), len(rankings))
    return Section(
        title,
        figures=[_dot_plots(list(tables), [*shown, *floor])] if shown else [],
        grids=grids,
        notes=[parts.SHADE, *notes],
        downloads=parts.downloads(f"Perturbations, {title}", grids, notes),
        commands=repeat_tables(tables.values()),
    )


def _estimate(row: ResultRow | None, metric: str = "a_acc") -> Estimate:
    return (row.result.metrics.get(metric) if row else None) or UNKNOWN


def _scores(caption: str, metric: str, tables: Mapping[str, Ranking], lines: Sequence[MethodRow]) -> Grid:
    places = {at: name for at, name in enumerate(tables) if name or metric == "a_acc"}

    def row(line: MethodRow) -> list[Cell]:
        scores = (parts.figure(_estimate(line.cells[at], metric).value) for at in places)
        return [parts.method(line.name, line.result), *scores]

    columns = [parts.METHOD, *(table_column(name or "clean", tables[name]) for name in places.values())]
    return Grid(caption, columns, parts.in_blocks(lines, row))


def _dot_plots(names: Sequence[str], lines: Sequence[MethodRow]) -> Figure:
    """The clean table, if there is one, has no name and comes first."""
    y, panels = Axis.of_names("", [line.name for line in lines]), []
    for at, name in enumerate(names):
        chart = Chart(f"A-Acc when perturbed by {name}; the table has the figures", Axis.unit("A-Acc"), y, "medium")
        for place, line in enumerate(lines):
            clean, score = _estimate(None if names[0] else line.cells[0]), _estimate(line.cells[at])
            if score.value is None:
                continue
            if line.result.role == "bound":
                chart.line([(score.value, y.low), (score.value, y.high)], "floor")
            if clean.value is not None:
                chart.marks([(clean.value, place)], "hollow")
            if score.low is not None and score.high is not None:
                chart.line([(score.low, place), (score.high, place)], "s0")
            chart.marks([(score.value, place)], "s0", line.name)
        panels += [chart.panel(name)] if name else []
    legend = [key("perturbed, with 95% interval", "s0"), key("clean", "hollow", line=False)]
    caption = "The first methods of the table, and the controls."
    return Figure(caption, panels, [*legend, key("always_abstain, perturbed", "floor")], "medium")


def definitions_page(rankings: Sequence[Ranking]) -> WebPage:
    glossary = read_data("glossary")
    metrics = {
        each["label"]: each["line"] + (f" {each['better'].capitalize()} is better." if "better" in each else "")
        for each in glossary["metrics"].values()
    }
    results = [row.result for ranking in rankings for row in ranking.rows]
    methods = {result.identity.method: "Its results hold no description." for result in results}
    methods |= {result.identity.method: line for result in results if (line := method_line(result))}
    sections = [
        Section("Metrics", terms=metrics),
        Section("Methods", terms=dict(sorted(methods.items()))),
        Section("Marks", terms=glossary["marks"]),
    ]
    lead = (
        "A method gives each answer a confidence from 0 to 1, and answers when that reaches its threshold. It is "
        "fitted on a train split, its threshold is fixed or chosen on a validation split, and it is scored on the rest."
    )
    return WebPage("definitions.html", "Definitions", "Definitions", [lead], sections)


def papers_page() -> WebPage:
    lead = (
        "These figures are copied from the two papers. They were not measured here, and are never ranked with the "
        "measured ones: their questions, answers and labels differ."
    )
    sections = [
        Section(paper["name"], [paper["source"], *paper["caveats"]], grids=[*map(_reported_grid, paper["tables"])])
        for paper in read_data("papers")
    ]
    return WebPage("papers.html", "Papers", "Reported by the papers", [lead], sections)


def _reported_grid(table: dict[str, Any]) -> Grid:
    """A column is `label` or `heading / label`. Cells are separated by bars."""
    headings = [text.rpartition(" / ") for text in table["columns"].split(" | ")]
    columns = [
        Column(label, order="text" if at < table.get("text_columns", 1) else "descending")
        for at, (_, _, label) in enumerate(headings)
    ]
    spans = [(heading, len(list(own))) for heading, own in groupby(heading for heading, _, _ in headings)]
    blocks = {label: [[*map(Cell, row.split(" | "))] for row in rows] for label, rows in table["rows"].items()}
    caption = f"Table {table['number']}, as reported: {table['title']}"
    return Grid(caption, columns, blocks, sortable=False, spans=spans if len(spans) > 1 else ())
