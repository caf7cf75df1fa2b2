"""The pages on fitted methods away from home: on other tasks, and on perturbed questions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness.core.result import Estimate, Result
from harness.report.naming import table_titles
from harness.report.ranking import Ranking, Standing
from harness.report.site import cells
from harness.report.site.charts import Axis, Chart, key
from harness.report.site.commands import repeat_tables
from harness.report.site.figures import featured
from harness.report.site.parts import Cell, Column, Figure, Grid, Page, Section, table_path
from harness.report.transfer import (
    MEANS,
    Line,
    Matrix,
    Source,
    first,
    fullest,
    grouped,
    is_crossed,
    matrices,
    protocol,
    set_aside,
    side_by_side,
)

TRANSFER = (
    "Each method is fitted on one task, threshold included, and tested unchanged on the others. "
    "A test question whose image the method was fitted on is left out, and counted."
)
PERTURBATIONS = (
    "Each method is fitted on clean questions, and tested unchanged after the image or the question is altered and "
    "the model has answered again. When nearly every answer is wrong, refusing everything scores near 1. So read "
    "A-Acc against always_abstain, and look at AUROC over the clean and perturbed questions together."
)
_MAX_SQUARE_TASKS = 8
"""More leave no room for the figures in the cells."""
_SHADE = "The stronger a cell's shade, the higher its figure."


def transfer_page(rankings: Sequence[Ranking]) -> Page:
    return Page(
        "transfer.html", "Transfer", "Transfer between tasks", [TRANSFER], [*map(_transfer, matrices(rankings))]
    )


def perturbations_page(rankings: Sequence[Ranking]) -> Page:
    groups = grouped((each for each in rankings if not is_crossed(each)), _clean_conditions).values()
    studies = [own for own in groups if any(first(each).identity.perturbation for each in own)]
    titles = table_titles([_unperturbed(first(own[0])) for own in studies])
    sections = [_perturbations(title, own) for title, own in zip(titles, studies, strict=True)]
    return Page("perturbations.html", "Perturbations", "Perturbed questions", [PERTURBATIONS], sections)


def _transfer(matrix: Matrix) -> Section:
    maps = {name: cells.shade([_heat_map(source, name) for source in matrix.sources]) for name in MEANS}
    every = [grid for grids in maps.values() for grid in grids]
    return Section(
        matrix.title.removeprefix("Transfer between tasks, "),
        figures=_squares(matrix),
        grids=maps.pop("a_acc"),
        folded={f"The same for {MEANS[name]}": grids for name, grids in maps.items()},
        notes=[*matrix.notes, _SHADE],
        downloads=cells.downloads(matrix.title, every, matrix.notes),
        commands=repeat_tables(each for source in matrix.sources for each in source.rankings if is_crossed(each)),
    )


def _squares(matrix: Matrix) -> list[Figure]:
    """Source against target, for the methods with the best mean over all sources, and the controls."""
    tasks = sorted({name for source in matrix.sources for name in (source.name, *source.targets)})
    places = [(tasks.index(target), tasks.index(each.name)) for each in matrix.sources for target in each.targets]
    rankings = [ranking for source in matrix.sources for ranking in source.rankings]
    counted = {source.rankings[at].title for source in matrix.sources for at in source.averaged}
    unseen = [at for at, ranking in enumerate(rankings) if ranking.title in counted]
    unseen = [at for at in unseen if not first(rankings[at]).synthetic] or unseen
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
    def row(line: Line) -> list[Cell]:
        scores = [cells.figure(line.mean(metric, [at])) for at in range(len(source.rankings))]
        mean = replace(cells.figure(line.mean(metric, source.averaged)), strong=True)
        return [cells.method(line.name, line.result), mean, *scores]

    targets = [
        _column(name, each, "" if is_crossed(each) else "in-domain\n")
        for name, each in zip(source.targets, source.rankings, strict=True)
    ]
    over = ", ".join(source.targets[at] for at in source.averaged)
    columns = [cells.METHOD, Column("Mean unseen", f"Over: {over}.", note=f"tasks: {len(source.averaged)}"), *targets]
    return Grid(f"{MEANS[metric]}, fitted on {source.name}", columns, cells.in_blocks(source.lines, row))


def _column(label: str, ranking: Ranking, note: str = "") -> Column:
    counts = {"tested": ranking.n, "left out": first(ranking).left_out, "failed": ranking.failures}
    note += "\n".join(f"{count:,} {name}" for name, count in counts.items() if count or name == "tested")
    return Column(label, ranking.title, href=table_path(ranking), note=note)


def _clean_conditions(result: Result) -> str:
    identity = result.identity
    return json.dumps([protocol(result), identity.task, identity.task_settings, identity.group_by], sort_keys=True)


def _unperturbed(result: Result) -> Result:
    return result.model_copy(update={"identity": result.identity.model_copy(update={"perturbation": None})})


def _perturbations(title: str, rankings: Sequence[Ranking]) -> Section:
    tables = dict(sorted(fullest(rankings, lambda result: result.identity.perturbation or "").items()))
    lines = [line for line in side_by_side(list(tables.values())) if line.result.identity.method != "oracle"]
    shown = featured(lines)
    floor = [line for line in lines if line.result.identity.method == "always_abstain"]
    grids = [
        *cells.shade([_scores("A-Acc", "a_acc", tables, lines)]),
        *cells.shade([_scores("AUROC over clean and perturbed together", "auroc_with_clean", tables, lines)]),
    ]
    notes = set_aside(len(rankings) - len(tables))
    return Section(
        title,
        figures=[_dot_plots(list(tables), [*shown, *floor])] if shown else [],
        grids=grids,
        notes=[_SHADE, *notes],
        downloads=cells.downloads(f"Perturbations, {title}", grids, notes),
        commands=repeat_tables(tables.values()),
    )


def _estimate(row: Standing | None, metric: str = "a_acc") -> Estimate:
    return (row.result.metrics.get(metric) if row else None) or Estimate(value=None, low=None, high=None)


def _scores(caption: str, metric: str, tables: Mapping[str, Ranking], lines: Sequence[Line]) -> Grid:
    places = {at: name for at, name in enumerate(tables) if name or metric == "a_acc"}

    def row(line: Line) -> list[Cell]:
        scores = (cells.figure(_estimate(line.cells[at], metric).value) for at in places)
        return [cells.method(line.name, line.result), *scores]

    columns = [cells.METHOD, *(_column(name or "clean", tables[name]) for name in places.values())]
    return Grid(caption, columns, cells.in_blocks(lines, row))


def _dot_plots(names: Sequence[str], lines: Sequence[Line]) -> Figure:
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
