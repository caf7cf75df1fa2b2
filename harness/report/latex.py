"""Tables for a paper. Each is a float of its own, which fits the page in one column and in two."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from harness.report.escaping import for_latex
from harness.report.tables import Cell, Grid, TextReport

MOST_ROWS = 28
"""In one float. A longer table goes on in the next."""
MOST_NOTE = 400
"""Characters. Only a long list of fields has more, and the other formats hold that."""
PACKAGES = r"% Needs \usepackage{booktabs,graphicx}"


def as_latex(reports: Iterable[TextReport], label: str | None = None) -> str:
    """Labels are `label`, or else made from each title. A repeat gets a number, as in `tab:main-2`."""
    floats, used = [], Counter[str]()
    for report in reports:
        for caption, grid, notes in _parts(report):
            used[name := label or "tab:" + re.sub(r"[^a-z0-9]+", "-", report.title.lower()).strip("-")] += 1
            floats.append(_float(caption, name + (f"-{used[name]}" if used[name] > 1 else ""), grid, notes))
    return "\n".join([PACKAGES, "\n\n".join(floats)])


def grids_as_latex(title: str, grids: Iterable[Grid], notes: Sequence[str]) -> str:
    return as_latex(TextReport(title, [f"{grid.caption}."], grid, notes) for grid in grids)


def _parts(report: TextReport) -> Iterator[tuple[str, list[str], Sequence[str]]]:
    """Each float's caption, tabular and notes."""
    tables = [(" ".join([f"{report.title}.", *report.summary]), report.grid, report.notes)]
    tables += [(f"{grid.caption}: {report.title}.", grid, ()) for grid in report.extras]
    for caption, grid, notes in tables:
        rows = list(_rows(grid))
        for start in range(0, max(len(rows), 1), MOST_ROWS):
            tabular = _tabular(grid, rows[start : start + MOST_ROWS])
            yield f"{report.title}, continued." if start else caption, tabular, () if start else notes


def _float(caption: str, label: str, tabular: Sequence[str], notes: Sequence[str]) -> str:
    opening = [r"\begin{table*}[tp]", r"\centering\small\sloppy", rf"\caption{{{_prose(caption)}}}\label{{{label}}}"]
    fitted = [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%", *tabular[:-1], tabular[-1] + "}"]
    said = _prose(" ".join(note for note in notes if len(note) <= MOST_NOTE))
    below = [rf"\par\smallskip{{\raggedright\footnotesize {said}\par}}"] if said else []
    return "\n".join([*opening, *fitted, *below, r"\end{table*}"])


def _prose(text: str) -> str:
    """A long name, such as a model's, may be broken."""
    pieces = re.findall(r"\S{20}(?=\S{5})|.", text, re.DOTALL)
    return "".join(for_latex(own) + (r"\allowbreak{}" if len(own) > 1 else "") for own in pieces).replace("--", "-{}-")


def _tabular(grid: Grid, rows: Sequence[tuple[bool, str]]) -> list[str]:
    body = [line for at, (is_first, row) in enumerate(rows) for line in [r"\midrule"] * (is_first or not at) + [row]]
    opening = rf"\begin{{tabular}}{{{''.join(side[0] for side in grid.sides)}}}"
    header = _line(for_latex(column.label) for column in grid.columns)
    return [opening, r"\toprule", header, *body, r"\bottomrule", r"\end{tabular}"]


def _rows(grid: Grid) -> Iterator[tuple[bool, str]]:
    """Each with whether it opens a block. Only the first block competes for the best figure."""
    best = [_best(grid, at) for at in range(len(grid.columns))]
    for name, block in grid.blocks.items():
        for place, row in enumerate(block):
            yield not place, _line(_cell(own, not name and own.text == top) for own, top in zip(row, best, strict=True))


def _best(grid: Grid, at: int) -> str | None:
    """As it is printed, so that figures which look equal are all bold."""
    cells = [row[at] for row in grid.blocks.get("", ()) if row[at].value is not None]
    pick = {"higher": max, "lower": min}.get(grid.columns[at].better)
    return pick(cells, key=lambda cell: cell.value or 0).text if pick and len(cells) > 1 else None


def _cell(cell: Cell, is_best: bool) -> str:
    rest = for_latex(str(cell).removeprefix(cell.text))
    return rf"\textbf{{{for_latex(cell.text)}}}{rest}" if is_best else for_latex(str(cell))


def _line(cells: Iterable[str]) -> str:
    """The braces keep a row's opening `[` or `*` from the command before it."""
    return "{}" + " & ".join(cells) + r" \\"
