"""Cells that several tables share, and any grid as CSV or LaTeX."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from harness.core.result import Cost, Estimate, Result
from harness.metrics import Interval
from harness.report.comparing import Line, kind
from harness.report.documents import latex_table
from harness.report.escaping import for_spreadsheet
from harness.report.extras import Table
from harness.report.numbers import number
from harness.report.site.charts import Axis, interval_bar
from harness.report.site.glossary import method_line
from harness.report.site.parts import Cell, Column, Download, Grid, slug

RANK = Column("Rank", "By A-Acc. * is the best, or cannot be told apart from it.", "ascending")
METHOD = Column("Method", order="text")
TIME = Column("ms", "Milliseconds per question, beyond the answer itself.", "ascending")
OWN_ANSWERS = "Scored on its own answers, not ranked"
BOUNDS = "Floors and ceiling, not ranked"
SHADE = "The stronger a cell's shade, the higher its figure."


def figure(value: float | None) -> Cell:
    return Cell(number(value), value)


def count(value: int) -> Cell:
    return Cell(f"{value:,}", value)


def milliseconds(costs: Sequence[Cost | None]) -> Cell:
    """Their mean, if all were timed alike."""
    times = [1000 * cost.seconds for cost in costs if cost and cost.seconds is not None]
    if len(times) < len(costs) or len({cost.hardware for cost in costs if cost}) > 1:
        return figure(None)
    return Cell(f"{fmean(times):,.1f}", fmean(times))


def with_interval(estimate: Estimate | Interval) -> Cell:
    ends = None if estimate.low is None or estimate.high is None else (estimate.low, estimate.high)
    return Cell(number(estimate.value), estimate.value, ends)


def place(rank: int | None, tie: bool | None) -> Cell:
    return Cell("" if rank is None else f"{rank}{'*' if tie else ''}", rank, strong=bool(tie))


def method(name: str, result: Result, *, strong: bool = False) -> Cell:
    return Cell(name, tag=kind(result), hint=method_line(result), strong=strong)


def in_blocks(lines: Iterable[Line], row: Callable[[Line], list[Cell]]) -> dict[str, list[list[Cell]]]:
    blocks: dict[str, list[list[Cell]]] = {"": [], OWN_ANSWERS: [], BOUNDS: []}
    for line in lines:
        label = BOUNDS if line.result.role == "bound" else OWN_ANSWERS if line.result.own_answers else ""
        blocks[label].append(row(line))
    return blocks


def rows_of(grid: Grid) -> list[Sequence[Cell]]:
    return [row for block in grid.blocks.values() for row in block]


def draw_bars(grid: Grid, column: int) -> Grid:
    """Draws the column's intervals on one scale."""
    cells = [row[column] for row in rows_of(grid)]
    axis = Axis.around("", [end for cell in cells for end in cell.interval or ()])
    for cell in cells:
        if cell.interval and cell.value is not None:
            cell.bar = interval_bar(axis, cell.value, *cell.interval)
    return grid


def shade(grids: Sequence[Grid]) -> list[Grid]:
    """Makes heat maps of them, on one scale."""
    valued = [(cell, cell.value) for grid in grids for row in rows_of(grid) for cell in row if cell.value is not None]
    values = [value for _, value in valued]
    low, high = min(values, default=0), max(values, default=0)
    for cell, value in valued:
        cell.heat = round((value - low) / (high - low), 2) if high > low else 0.5
    return list(grids)


def downloads(title: str, grids: Sequence[Grid], notes: Sequence[str], *identity: str) -> list[Download]:
    path = f"downloads/{slug(title, *identity)}"
    latex = (latex_table(" ".join([f"{title}.", f"{grid.caption}.", *notes]), _as_table(grid)) for grid in grids)
    return [Download("CSV", f"{path}.csv", _as_csv(grids)), Download("LaTeX", f"{path}.tex", "\n\n".join(latex))]


def _text(cell: Cell) -> str:
    return f"{cell.text} ({cell.tag})" if cell.tag else cell.text


def _as_table(grid: Grid) -> Table:
    def shown(cell: Cell) -> str:
        return _text(cell) + (" ({:.3f}-{:.3f})".format(*cell.interval) if cell.interval else "")

    return Table([column.label for column in grid.columns], [[*map(shown, row)] for row in rows_of(grid)])


def _as_csv(grids: Sequence[Grid]) -> str:
    """One line per figure, since the grids' columns may differ."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["table", "row", "kind", "column", "value", "low", "high"])
    for grid in grids:
        for row in rows_of(grid):
            name = row[grid.named_by]
            for column, cell in zip(grid.columns, row, strict=True):
                if cell is not name:
                    labels = map(for_spreadsheet, (grid.caption, name.text, name.tag, column.label))
                    writer.writerow([*labels, cell.value, *(cell.interval or (None, None))])
    return text.getvalue().removesuffix("\n")
