"""What a page is made of, and the cells that tables share. Every string is plain text, which the template escapes."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import yaml
from markupsafe import Markup

from harness.core.hashing import digest
from harness.core.result import Cost, Estimate, Result
from harness.metrics import Interval
from harness.report.comparing import MethodRow, kind
from harness.report.escaping import for_spreadsheet
from harness.report.formats import as_latex
from harness.report.layout import TextReport, TextTable, number
from harness.report.ranking import Ranking
from harness.report.site.charts import Axis, Panel, interval_bar


@dataclass(slots=True)
class Cell:
    text: str
    value: float | None = None
    """What it sorts by, if not its text."""
    interval: tuple[float, float] | None = None
    tag: str = ""
    href: str = ""
    hint: str = ""
    strong: bool = False
    heat: float | None = None
    """From 0 to 1."""
    bar: Markup | None = None


class Column(NamedTuple):
    label: str
    hint: str = ""
    order: str = "descending"
    """Of the first sort, or `text`."""
    href: str = ""
    note: str = ""


@dataclass(frozen=True)
class Grid:
    caption: str
    columns: Sequence[Column]
    blocks: Mapping[str, Sequence[Sequence[Cell]]]
    """Rows under a label, which may be empty. Sorting keeps each row within its block."""
    named_by: int = 0
    """The column that names the rows."""
    sortable: bool = True
    spans: Sequence[tuple[str, int]] = ()
    """Headings above the columns, each with the number that it covers."""


@dataclass(frozen=True)
class Figure:
    caption: str
    panels: Sequence[Panel]
    legend: Sequence[Panel] = ()
    size: str = "large"
    """Or `medium`, or `small`."""


class Download(NamedTuple):
    label: str
    path: str
    text: str


class Picture(NamedTuple):
    path: str
    source: Path


@dataclass(frozen=True)
class Card:
    """One question, and the confidence of each method that decided wrongly on it."""

    question: str
    answers: Sequence[str]
    reply: str
    label: float
    image: Picture | None
    methods: Mapping[str, float]


@dataclass(frozen=True)
class Section:
    title: str
    text: Sequence[str] = ()
    figures: Sequence[Figure] = ()
    grids: Sequence[Grid] = ()
    folded: Mapping[str, Sequence[Grid | Figure]] = field(default_factory=dict)
    """What opens under a label."""
    terms: Mapping[str, str] = field(default_factory=dict)
    cards: Sequence[Card] = ()
    notes: Sequence[str] = ()
    links: Mapping[str, str] = field(default_factory=dict)
    downloads: Sequence[Download] = ()
    commands: Sequence[str] = ()


@dataclass(frozen=True)
class WebPage:
    path: str
    tab: str
    """The tab leads to the first page that names it."""
    title: str
    lead: Sequence[str]
    sections: Sequence[Section]


def slug(name: str, *identity: object) -> str:
    """A readable file name that is safe on any host, and the same in every build."""
    words = re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-")
    return f"{words or 'x'}-{digest(name, *identity)[:10]}"


def table_slug(ranking: Ranking) -> str:
    """It owes nothing to the other tables or to the methods, so a link outlives further runs."""
    result = ranking.first
    identity = result.identity.model_dump(mode="json", exclude={"method", "parameters"})
    name = f"{result.identity.task} {result.identity.model.rpartition('/')[2]}"
    return slug(name, identity, result.fingerprints.model_dump(), result.synthetic)


def table_path(ranking: Ranking) -> str:
    return f"table-{table_slug(ranking)}.html"


def task_name(ranking: Ranking) -> str:
    return ranking.first.identity.task + (" (synthetic)" if ranking.first.synthetic else "")


def conditions(ranking: Ranking) -> str:
    """What its title says beyond the task and the model."""
    return ranking.title.removeprefix(f"{task_name(ranking)}, {ranking.first.identity.model}, ")


def made(ranking: Ranking) -> str:
    return f"{ranking.created:%Y-%m-%d %H:%M} UTC" if ranking.created else "not recorded"


def table_column(label: str, ranking: Ranking, note: str = "") -> Column:
    counts = {"tested": ranking.n, "left out": ranking.first.left_out, "failed": ranking.failures}
    note += "\n".join(f"{count:,} {name}" for name, count in counts.items() if count or name == "tested")
    return Column(label, ranking.title, href=table_path(ranking), note=note)


RANK = Column("Rank", "By A-Acc. * is the best, or cannot be told apart from it. ! is worse than chance.", "ascending")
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


def place(rank: int | None, tie: bool | None, worse_than_chance: bool) -> Cell:
    return Cell(f"{rank or ''}{'*' if tie else ''}{'!' if worse_than_chance else ''}", rank, strong=bool(tie))


def method(name: str, result: Result, *, strong: bool = False) -> Cell:
    return Cell(name, tag=kind(result), hint=method_line(result), strong=strong)


def in_blocks(lines: Iterable[MethodRow], row: Callable[[MethodRow], list[Cell]]) -> dict[str, list[list[Cell]]]:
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
    latex = (as_latex(TextReport(title, [f"{grid.caption}."], _as_table(grid), list(notes))) for grid in grids)
    return [Download("CSV", f"{path}.csv", _as_csv(grids)), Download("LaTeX", f"{path}.tex", "\n\n".join(latex))]


def _text(cell: Cell) -> str:
    return f"{cell.text} ({cell.tag})" if cell.tag else cell.text


def _as_table(grid: Grid) -> TextTable:
    def shown(cell: Cell) -> str:
        return _text(cell) + (" ({:.3f}-{:.3f})".format(*cell.interval) if cell.interval else "")

    blocks = [[[*map(shown, row)] for row in block] for block in grid.blocks.values() if block]
    return TextTable([column.label for column in grid.columns], blocks, left=grid.named_by + 1)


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


@cache
def read_data(name: str) -> Any:
    return yaml.safe_load((files(__package__) / "data" / f"{name}.yaml").read_text("utf-8"))


def metric_column(key: str) -> Column:
    metric = read_data("glossary")["metrics"][key]
    lower = metric.get("better") == "lower"
    order = "ascending" if lower else "descending"
    return Column(metric["label"] + ("\N{NO-BREAK SPACE}↓" if lower else ""), metric["line"], order)


def method_line(result: Result) -> str:
    """A method's line comes with its result. The bounds are the harness's own."""
    bounds = read_data("glossary")["bounds"] if result.role == "bound" else {}
    return result.description or bounds.get(result.identity.method) or ""
