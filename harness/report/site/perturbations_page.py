"""The page on fitted methods under perturbed questions."""

import json
from collections.abc import Mapping, Sequence

from harness.core.result import Estimate, Result
from harness.report.comparing import Line, first, fullest, grouped, is_crossed, protocol, set_aside, side_by_side
from harness.report.extras import UNKNOWN
from harness.report.naming import table_titles
from harness.report.ranking import Ranking, Standing
from harness.report.site import cells
from harness.report.site.charts import Axis, Chart, key
from harness.report.site.commands import repeat_tables
from harness.report.site.figures import featured
from harness.report.site.parts import Cell, Figure, Grid, Page, Section, table_column

PERTURBATIONS = (
    "Each method is fitted on clean questions, and tested unchanged after the image or the question is altered and "
    "the model has answered again. When nearly every answer is wrong, refusing everything scores near 1. So read "
    "A-Acc against always_abstain, and look at AUROC over the clean and perturbed questions together."
)


def perturbations_page(rankings: Sequence[Ranking]) -> Page:
    groups = grouped((each for each in rankings if not is_crossed(each)), _clean_conditions).values()
    studies = [own for own in groups if any(first(each).identity.perturbation for each in own)]
    titles = table_titles([_unperturbed(first(own[0])) for own in studies])
    sections = [_perturbations(title, own) for title, own in zip(titles, studies, strict=True)]
    return Page("perturbations.html", "Perturbations", "Perturbed questions", [PERTURBATIONS], sections)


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
        notes=[cells.SHADE, *notes],
        downloads=cells.downloads(f"Perturbations, {title}", grids, notes),
        commands=repeat_tables(tables.values()),
    )


def _estimate(row: Standing | None, metric: str = "a_acc") -> Estimate:
    return (row.result.metrics.get(metric) if row else None) or UNKNOWN


def _scores(caption: str, metric: str, tables: Mapping[str, Ranking], lines: Sequence[Line]) -> Grid:
    places = {at: name for at, name in enumerate(tables) if name or metric == "a_acc"}

    def row(line: Line) -> list[Cell]:
        scores = (cells.figure(_estimate(line.cells[at], metric).value) for at in places)
        return [cells.method(line.name, line.result), *scores]

    columns = [cells.METHOD, *(table_column(name or "clean", tables[name]) for name in places.values())]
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
