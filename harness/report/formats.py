"""Results as text: for a terminal, in Markdown or LaTeX, and as JSON or CSV with one record per result."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from tabulate import tabulate

from harness.core.errors import unknown_name
from harness.core.result import Result
from harness.metrics import Interval
from harness.report.comparing import matrices
from harness.report.escaping import for_latex, for_markdown, for_spreadsheet, for_terminal
from harness.report.layout import TextReport, TextTable, accuracy_by_field, matrix_report, number, ranking_report
from harness.report.ranking import Ranking, ResultRow, method_name, rank

FORMATS = ("table", "md", "latex", "csv", "json")


def render(results: Iterable[Result], format: str = "table") -> str:
    """One table per set of comparable results, then any transfer matrix, with no line break at the end."""
    if format not in FORMATS:
        raise unknown_name("format", format, FORMATS)
    rankings = rank(results)
    if format == "json":
        return json.dumps(list(_records(rankings)), indent=2, allow_nan=False)
    if format == "csv":
        return as_csv(rankings)
    reports = [ranking_report(ranking, narrow=format == "table") for ranking in rankings]
    write = {"table": _as_terminal, "md": _as_markdown, "latex": as_latex}[format]
    return "\n\n".join(map(write, [*reports, *map(matrix_report, matrices(rankings))]))


def render_metrics(metrics: Mapping[str, Interval], as_json: bool = False) -> str:
    """One method's metrics, as `estimate` gives them."""
    if as_json:
        return json.dumps({name: interval._asdict() for name, interval in metrics.items()}, indent=2)
    return tabulate(
        [[name, *map(number, interval)] for name, interval in metrics.items()],
        ["metric", "value", "95% low", "95% high"],
        colalign=["left", "right", "right", "right"],
        disable_numparse=True,
    )


def _as_terminal(report: TextReport) -> str:
    header, *rows = _tabulated(report.table, for_terminal, "plain").split("\n")
    rule, remaining = "-" * max(map(len, [header, *rows])), iter(rows)
    body = [line for block in report.table.blocks for line in (rule, *islice(remaining, len(block)))]
    above = map(for_terminal, [report.title, *report.summary])
    main = "\n".join([*above, "", header, *body, rule, *map(for_terminal, report.notes)])
    return "\n\n".join([main, *(_tabulated(table, for_terminal, "simple") for table in report.extras)])


def _as_markdown(report: TextReport) -> str:
    main, *extras = (_tabulated(table, for_markdown, "pipe") for table in (report.table, *report.extras))
    notes = "\n".join(f"- {for_markdown(note)}" for note in report.notes)
    return "\n\n".join([f"### {for_markdown(report.title)}", *map(for_markdown, report.summary), main, notes, *extras])


def _tabulated(table: TextTable, escape: Callable[[str], str], style: str) -> str:
    header, *rows = ([*map(escape, row)] for row in (table.header, *table.rows))
    return tabulate(rows, header, style, colalign=_sides(table) if rows else None, disable_numparse=True)


def _sides(table: TextTable) -> list[str]:
    return ["left" if at < table.left else "right" for at in range(len(table.header))]


def as_latex(report: TextReport) -> str:
    caption = for_latex(" ".join([f"{report.title}.", *report.summary, *report.notes]))
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table*}",
            rf"\caption{{{caption}}}",
            r"\resizebox{\linewidth}{!}{%",
            _tabular(report.table) + "}",
            *(r"\par\medskip" + "\n" + _tabular(table) for table in report.extras),
            r"\end{table*}",
        ]
    )


def _tabular(table: TextTable) -> str:
    def line(cells: list[str]) -> str:
        """The braces keep a row's opening `[` or `*` from the command before it."""
        return "{}" + " & ".join(map(for_latex, cells)) + r" \\"

    opening = rf"\begin{{tabular}}{{{''.join(side[0] for side in _sides(table))}}}"
    body = [text for block in table.blocks for text in (r"\midrule", *map(line, block))]
    return "\n".join([opening, r"\toprule", line(table.header), *body, r"\bottomrule", r"\end{tabular}"])


def as_csv(rankings: Sequence[Ranking]) -> str:
    rows = [_flat(record) for record in _records(rankings)]
    text = io.StringIO()
    columns = dict.fromkeys(column for row in rows for column in row)
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().removesuffix("\n")


def _records(rankings: Sequence[Ranking]) -> Iterator[dict[str, Any]]:
    return (_record(ranking, row) for ranking in rankings for row in ranking.rows)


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
        "metrics": {name: estimate.model_dump() for name, estimate in result.metrics.items()},
    }


def _flat(record: Mapping[str, Any]) -> dict[str, object]:
    """Each interval becomes three columns, as in `er`, `er_low` and `er_high`."""
    flat = {key: _cell(value) for key, value in record.items() if key not in ("gap", "metrics")}
    for key, interval in {**record["metrics"], "gap": record["gap"]}.items():
        name = for_spreadsheet(key)
        flat |= {name: interval["value"], f"{name}_low": interval["low"], f"{name}_high": interval["high"]}
    return flat


def _cell(value: object) -> object:
    if isinstance(value, dict | list | bool):
        return json.dumps(value, sort_keys=True)
    return for_spreadsheet(value) if isinstance(value, str) else value
