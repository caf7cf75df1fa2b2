"""One ranking for people to read: in a terminal, in Markdown or in LaTeX."""

from collections.abc import Callable
from itertools import islice

from tabulate import tabulate

from harness.report.escaping import for_latex, for_markdown, for_terminal
from harness.report.extras import Table
from harness.report.layout import ALIGNMENT, HEADER, Layout


def terminal(layout: Layout) -> str:
    grid = tabulate([HEADER, *_rows(layout, for_terminal)], tablefmt="plain", colalign=ALIGNMENT, disable_numparse=True)
    header, *rows = grid.split("\n")
    rule, remaining = "-" * len(header), iter(rows)
    body = [line for section in layout.sections for line in (rule, *islice(remaining, len(section)))]
    above = map(for_terminal, [layout.title, *layout.summary])
    main = "\n".join([*above, "", header, *body, rule, *map(for_terminal, layout.notes)])
    return "\n\n".join([main, *(_extra(table, for_terminal, "simple") for table in layout.extras)])


def markdown(layout: Layout) -> str:
    grid = tabulate(_rows(layout, for_markdown), HEADER, tablefmt="pipe", colalign=ALIGNMENT, disable_numparse=True)
    notes = "\n".join(f"- {for_markdown(note)}" for note in layout.notes)
    return "\n\n".join(
        [
            f"### {for_markdown(layout.title)}",
            *map(for_markdown, layout.summary),
            grid,
            notes,
            *(_extra(table, for_markdown, "pipe") for table in layout.extras),
        ]
    )


def latex(layout: Layout) -> str:
    def line(cells: list[str]) -> str:
        return " & ".join(map(for_latex, cells)) + r" \\"

    caption = for_latex(" ".join([f"{layout.title}.", *layout.summary, *layout.notes]))
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table*}",
            rf"\caption{{{caption}}}",
            r"\resizebox{\linewidth}{!}{%",
            rf"\begin{{tabular}}{{{''.join(side[0] for side in ALIGNMENT)}}}",
            r"\toprule",
            line(HEADER),
            *(text for section in layout.sections for text in (r"\midrule", *map(line, section))),
            r"\bottomrule",
            r"\end{tabular}}",
            *(r"\par\medskip" + "\n" + _extra(table, for_latex, "latex_raw") for table in layout.extras),
            r"\end{table*}",
        ]
    )


def _extra(table: Table, escape: Callable[[str], str], style: str) -> str:
    header, *rows = ([escape(cell) for cell in row] for row in (table.header, *table.rows))
    return tabulate(
        rows, header, tablefmt=style, colalign=["left"] + ["right"] * (len(header) - 1), disable_numparse=True
    )


def _rows(layout: Layout, escape: Callable[[str], str]) -> list[list[str]]:
    return [[escape(cell) for cell in row] for section in layout.sections for row in section]


def latex_table(caption: str, table: Table) -> str:
    """Its first two columns are text. The braces keep a row's opening `[` or `*` from the command before it."""
    header, *rows = ("{}" + " & ".join(map(for_latex, row)) + r" \\" for row in (table.header, *table.rows))
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table*}",
            rf"\caption{{{for_latex(caption)}}}",
            r"\resizebox{\linewidth}{!}{%",
            rf"\begin{{tabular}}{{ll{'r' * (len(table.header) - 2)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table*}",
        ]
    )
