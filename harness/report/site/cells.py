"""The cells and columns that only the site's tables have."""

import re
from collections.abc import Iterable, Sequence

from harness.metrics import Interval
from harness.report.claims import PaperClaim
from harness.report.comparing import MethodRow
from harness.report.differences import FLOOR, is_ahead, is_beyond_chance
from harness.report.ranking import Ranking, ResultRow
from harness.report.site.addresses import method_path
from harness.report.site.charts import Axis
from harness.report.site.paired import UNKNOWN, Paired
from harness.report.tables import Cell, Column, Grid, method_cell, number_cell

LEAST_LEADERS = 5
BAR_NOTE = "The bars are the intervals of A-Acc, on a scale that spans the leading rows. An arrow points to one below."
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d{3})?")

OVER_FLOOR = Column("Over floor", "A-Acc minus the floor's, with its paired 95% interval. Bold is beyond chance.")
WINS = Column(
    "Best or tied",
    "The tables in which it is first, or cannot be told apart from the first. "
    "Only those on which some method beats the floor are counted.",
)
BEST = Column("Best method", "The first method of the table, if some method beats the floor. Never a control.", "text")
DATA = Column("Data set", "The images and questions that the table was tested on.", "text")
QUESTIONS = Column("Questions", "How many were tested, each counted once however many seeds there are.")
MEAN_UNSEEN = Column("Mean unseen", "The unweighted mean over the data sets that the method was not fitted on.")
BEHIND = Column("Against the best", "A-Acc minus that of the best method, with its paired 95% interval.")
DOES = Column("What it does", "The method's own description, from its results.", "text")
TABLES = Column("Tables", "How many tables hold the method.")
FINDING = Column("Finding", "A metric, and the two sides that it is compared between.", "text")
DIFFERENCE = Column("Difference", "The first of two figures minus the second, with its paired 95% interval.")
COLUMNS = (
    OVER_FLOOR,
    BEHIND,
    FINDING,
    DIFFERENCE,
    WINS,
    BEST,
    MEAN_UNSEEN,
    DATA,
    QUESTIONS,
    DOES,
    TABLES,
)


class GapCell(Cell):
    """A difference, whose ends need a sign and a third decimal."""

    @property
    def ends(self) -> str:
        return " to ".join(map(signed, self.interval or ())).replace("0.", ".")


def signed(value: float | None) -> str:
    return "n/a" if value is None else f"{value:+z.3f}"


def gap_cell(gap: Interval) -> Cell:
    ends = None if gap.low is None or gap.high is None else (gap.low, gap.high)
    return GapCell(signed(gap.value), gap.value, ends, strong=is_ahead(gap))


def over_floor_cell(row: ResultRow | MethodRow | None, paired: Paired) -> Cell:
    """A method with its own answers has another floor."""
    if row is None or row.result.own_answers or row.result.role == "bound":
        return Cell("")
    return gap_cell(paired.over_floor.get(row.name, UNKNOWN))


def linked_method(row: ResultRow | MethodRow, *, strong: bool = False) -> Cell:
    cell = method_cell(row, strong=strong)
    cell.href = method_path(row.result.identity.method)
    return cell


def floor_row(floors: Iterable[float | None]) -> list[Cell]:
    return [Cell(FLOOR), *map(number_cell, floors)]


def findings_grid(claim: PaperClaim) -> Grid:
    blocks: dict[str, list[list[Cell]]] = {}
    for each in claim.findings:
        blocks.setdefault(each.where, []).append([Cell(each.what), gap_cell(each.difference)])
    return Grid(claim.text, [FINDING, DIFFERENCE], blocks)


def tally(claim: PaperClaim) -> str:
    clear = [is_ahead(each.difference) for each in claim.findings if is_beyond_chance(each.difference)]
    counts = {"for": sum(clear), "against": len(clear) - sum(clear), "within chance": len(claim.findings) - len(clear)}
    return ", ".join(f"{count} {name}" for name, count in counts.items() if count)


def needs_value(cell: Cell) -> bool:
    """Whether its text does not do for sorting."""
    return cell.value is not None and not _PLAIN_NUMBER.fullmatch(cell.text)


def shade(cell: Cell, heat: tuple[float, float]) -> str:
    """As a style. A difference under 0 has a colour of its own."""
    share = ((cell.value or 0) - heat[0]) / (heat[1] - heat[0])
    under = share < 0 and isinstance(cell, GapCell)
    return f"--heat:{min(-share if under else max(share, 0), 1):.2f}" + ";--shade:var(--under)" * under


def made(ranking: Ranking) -> str:
    return f"{ranking.created:%Y-%m-%d %H:%M} UTC" if ranking.created else "not recorded"


def leaders_axis(grid: Grid) -> Axis | None:
    """The scale of a ranking's interval bars. It spans the upper half of the rows, so that the leaders differ."""
    ends: Sequence[tuple[float, float]] = [own for row in grid.blocks[""] if (own := row[2].interval)]
    if not (leaders := ends[: max(LEAST_LEADERS, len(ends) // 2)]):
        return None
    low, high = min(map(min, leaders)), max(map(max, leaders))
    ticks = Axis.around("", [low, high], least_step=max((high - low) / 5, 0.01)).ticks
    return Axis("", low, max(high, low + 0.01), {at: text for at, text in ticks.items() if low <= at <= high})


def heat_range(grids: Iterable[Grid]) -> tuple[float, float] | None:
    """The least and the greatest figure of the ranked rows. Differences are shaded from 0 up."""
    cells = [cell for grid in grids for row in grid.blocks[""] for cell in row]
    if not (values := [cell.value for cell in cells if cell.value is not None]):
        return None
    low = 0 if any(isinstance(cell, GapCell) for cell in cells) else min(values)
    return low, max(*map(abs, values), low + 0.001)
