"""The page on fitted methods away from home, on other tasks."""

from collections.abc import Sequence
from dataclasses import replace

from harness.report.comparing import Line, first, is_crossed, side_by_side
from harness.report.ranking import Ranking
from harness.report.site import cells
from harness.report.site.charts import Axis, Chart
from harness.report.site.commands import repeat_tables
from harness.report.site.figures import featured
from harness.report.site.parts import Cell, Column, Figure, Grid, Page, Section, table_column
from harness.report.transfer import MEANS, Matrix, Source, matrices

TRANSFER = (
    "Each method is fitted on one task, threshold included, and tested unchanged on the others. "
    "A test question whose image the method was fitted on is left out, and counted."
)
_MAX_SQUARE_TASKS = 8
"""More leave no room for the figures in the cells."""


def transfer_page(rankings: Sequence[Ranking]) -> Page:
    return Page(
        "transfer.html", "Transfer", "Transfer between tasks", [TRANSFER], [*map(_transfer, matrices(rankings))]
    )


def _transfer(matrix: Matrix) -> Section:
    maps = {name: cells.shade([_heat_map(source, name) for source in matrix.sources]) for name in MEANS}
    every = [grid for grids in maps.values() for grid in grids]
    return Section(
        matrix.title.removeprefix("Transfer between tasks, "),
        figures=_squares(matrix),
        grids=maps.pop("a_acc"),
        folded={f"The same for {MEANS[name]}": grids for name, grids in maps.items()},
        notes=[*matrix.notes, cells.SHADE],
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
        table_column(name, each, "" if is_crossed(each) else "in-domain\n")
        for name, each in zip(source.targets, source.rankings, strict=True)
    ]
    over = ", ".join(source.targets[at] for at in source.averaged)
    columns = [cells.METHOD, Column("Mean unseen", f"Over: {over}.", note=f"tasks: {len(source.averaged)}"), *targets]
    return Grid(f"{MEANS[metric]}, fitted on {source.name}", columns, cells.in_blocks(source.lines, row))
