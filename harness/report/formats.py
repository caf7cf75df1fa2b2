"""Results as text: for a terminal, in Markdown or LaTeX, and as JSON or CSV with one record per result."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tabulate import tabulate

from harness.core.errors import unknown_name
from harness.core.progress import log
from harness.core.result import Result
from harness.metrics import Interval, Outcomes, estimate, find_metrics
from harness.metrics.bootstrap import estimate_plugins
from harness.report.comparing import matrices
from harness.report.escaping import for_latex, for_markdown, for_spreadsheet, for_terminal
from harness.report.ranking import Ranking, ResultRow, method_name, rank
from harness.report.tables import (
    Grid,
    TextReport,
    accuracy_by_field,
    matrix_report,
    metric_errors,
    number,
    ranking_report,
)

FORMATS = ("table", "md", "latex", "csv", "json")


def render(results: Iterable[Result], format: str = "table", include_path: Iterable[Path | str] = ()) -> str:
    """One table per set of comparable results, then any transfer matrix, with no line break at the end."""
    if format not in FORMATS:
        raise unknown_name("format", format, FORMATS)
    rankings = rank(results, include_path)
    if format in ("json", "csv"):
        log_metric_errors(rankings)
        return as_csv(rankings) if format == "csv" else json.dumps(_records(rankings), indent=2, allow_nan=False)
    reports = [ranking_report(ranking, narrow=format == "table") for ranking in rankings]
    write = {"table": _as_terminal, "md": _as_markdown, "latex": as_latex}[format]
    return "\n\n".join(map(write, [*reports, *map(matrix_report, matrices(rankings))]))


def render_metrics(outcomes: Outcomes, as_json: bool = False, include_path: Iterable[Path | str] = ()) -> str:
    """Every metric of one set of outcomes."""
    plugins, errors = estimate_plugins(outcomes, find_metrics(include_path))
    metrics = estimate(outcomes) | plugins
    for error in errors:
        log.warning("%s", for_terminal(error))
    if as_json:
        return json.dumps({name: interval._asdict() for name, interval in metrics.items()}, indent=2)
    rows = [[name, *map(number, interval)] for name, interval in metrics.items()]
    header = ["metric", "value", "95% low", "95% high"]
    return tabulate(rows, header, colalign=["left", "right", "right", "right"], disable_numparse=True)


def log_metric_errors(rankings: Iterable[Ranking]) -> None:
    for note in dict.fromkeys(note for ranking in rankings for note in metric_errors(ranking)):
        log.warning("%s", for_terminal(note))


def _as_terminal(report: TextReport) -> str:
    header, *rows = _tabulated(report.grid, for_terminal, "plain").split("\n")
    rule, remaining = "-" * max(map(len, [header, *rows])), iter(rows)
    body = [line for block in report.grid.blocks.values() if block for line in (rule, *islice(remaining, len(block)))]
    above = map(for_terminal, [report.title, *report.summary])
    main = "\n".join([*above, "", header, *body, rule, *map(for_terminal, report.notes)])
    return "\n\n".join([main, *(_tabulated(table, for_terminal, "simple") for table in report.extras)])


def _as_markdown(report: TextReport) -> str:
    main, *extras = (_tabulated(table, for_markdown, "pipe") for table in (report.grid, *report.extras))
    notes = "\n".join(f"- {for_markdown(note)}" for note in report.notes)
    return "\n\n".join([f"### {for_markdown(report.title)}", *map(for_markdown, report.summary), main, notes, *extras])


def _tabulated(grid: Grid, escape: Callable[[str], str], style: str) -> str:
    rows = [[escape(str(cell)) for cell in row] for row in grid.rows]
    header = [escape(column.label) for column in grid.columns]
    return tabulate(rows, header, style, colalign=_sides(grid) if rows else None, disable_numparse=True)


def _sides(grid: Grid) -> list[str]:
    """Names and figures with an interval stand on the left."""
    left = {*range(grid.named_by + 1), *(at for row in grid.rows for at, cell in enumerate(row) if cell.interval)}
    return ["left" if at in left else "right" for at in range(len(grid.columns))]


def as_latex(report: TextReport) -> str:
    caption = for_latex(" ".join([f"{report.title}.", *report.summary, *report.notes]))
    opening = [r"% Needs \usepackage{booktabs,graphicx}", r"\begin{table*}", rf"\caption{{{caption}}}"]
    main = [r"\resizebox{\linewidth}{!}{%", _tabular(report.grid) + "}"]
    extras = (line for grid in report.extras for line in (r"\par\medskip", _tabular(grid)))
    return "\n".join([*opening, *main, *extras, r"\end{table*}"])


def _tabular(grid: Grid) -> str:
    def line(cells: Iterable[object]) -> str:
        """The braces keep a row's opening `[` or `*` from the command before it."""
        return "{}" + " & ".join(for_latex(str(cell)) for cell in cells) + r" \\"

    opening = rf"\begin{{tabular}}{{{''.join(side[0] for side in _sides(grid))}}}"
    header = line(column.label for column in grid.columns)
    body = [text for block in grid.blocks.values() if block for text in (r"\midrule", *map(line, block))]
    return "\n".join([opening, r"\toprule", header, *body, r"\bottomrule", r"\end{tabular}"])


def grids_as_latex(title: str, grids: Iterable[Grid], notes: Sequence[str]) -> str:
    return "\n\n".join(as_latex(TextReport(title, [f"{grid.caption}."], grid, notes)) for grid in grids)


def grids_as_csv(grids: Iterable[Grid]) -> str:
    """One line per figure, since the grids' columns may differ."""
    rows = [
        [grid.caption, name.text, name.tag, column.label, cell.value, *(cell.interval or (None, None))]
        for grid in grids
        for row in grid.rows
        for column, cell in zip(grid.columns, row, strict=True)
        if cell is not (name := row[grid.named_by])
    ]
    return _csv(rows, ["table", "row", "kind", "column", "value", "low", "high"])


def as_csv(rankings: Sequence[Ranking]) -> str:
    records = [*map(_flat, _records(rankings))]
    columns = [*dict.fromkeys(chain(*records))]
    return _csv((map(record.get, columns) for record in records), columns)


def _csv(rows: Iterable[Iterable[object]], columns: Sequence[str]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in (columns, *rows))
    return text.getvalue().removesuffix("\n")


def _records(rankings: Sequence[Ranking]) -> list[dict[str, Any]]:
    return [_record(ranking, row) for ranking in rankings for row in ranking.rows]


def _record(ranking: Ranking, row: ResultRow) -> dict[str, Any]:
    result = row.result
    return {
        "table": ranking.title,
        "name": row.name,
        "rank": row.rank,
        "tie": row.tie,
        "unranked_because": ranking.unranked_because,
        "role": result.role,
        "own_answers": result.own_answers,
        "synthetic": result.synthetic,
        "n": result.n,
        "groups": ranking.groups,
        "failures": ranking.failures,
        "left_out": result.left_out,
        **result.identity.model_dump(mode="json"),
        "provenance": "; ".join(result.provenance),
        **result.model_dump(include={"breakdown", "cost", "quality", "layers"}),
        "fingerprints": result.fingerprints.model_dump(),
        **result.model_dump(mode="json", include={"created", "code"}),
        "set_aside": [
            method_name(each) for each in ranking.set_aside if each.identity.method == result.identity.method
        ],
        "worse_than_chance": row.worse_than_chance,
        "accuracy_by_field": {field: part.mean for field, part in accuracy_by_field(result).items()} or None,
        "gap": (row.gap or Interval(None, None, None))._asdict(),
        "metrics": {name: interval._asdict() for name, interval in result.metrics.items()},
        **({"metric_errors": row.metric_errors} if row.metric_errors else {}),
    }


def _flat(record: Mapping[str, Any]) -> dict[str, object]:
    """Each interval becomes three columns, as in `er`, `er_low` and `er_high`. A metric named `cost` gets a prefix."""
    flat = {key: value for key, value in record.items() if key not in ("gap", "metrics")}
    metrics = {f"metric_{name}" if name in record else name: each for name, each in record["metrics"].items()}
    for name, interval in (metrics | {"gap": record["gap"]}).items():
        flat |= {name: interval["value"], f"{name}_low": interval["low"], f"{name}_high": interval["high"]}
    return flat


def _csv_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, (dict, list, bool)):
        return json.dumps(value, sort_keys=True)
    return for_spreadsheet(value) if isinstance(value, str) else str(value)
