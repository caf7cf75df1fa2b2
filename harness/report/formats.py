"""Results as text: for a terminal, in Markdown or LaTeX, and as JSON or CSV with one record per result."""

import csv
import io
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from tabulate import tabulate

from harness.core.errors import HarnessError, unknown_name
from harness.core.progress import log
from harness.core.result import Result
from harness.metrics import METRICS, Interval, Metric, Outcomes, estimate, find_metrics, tune_threshold
from harness.metrics.bootstrap import estimate_plugins
from harness.report.by_task import task_reports
from harness.report.choosing import Chosen, Names, chosen_metrics
from harness.report.comparing import matrices
from harness.report.escaping import for_markdown, for_spreadsheet, for_terminal
from harness.report.latex import as_latex
from harness.report.ranking import Ranking, ResultRow, method_name, rank
from harness.report.tables import (
    Grid,
    TextReport,
    accuracy_by_field,
    chosen_report,
    matrix_report,
    metric_errors,
    number,
    ranking_report,
)

if TYPE_CHECKING:
    from pandas import DataFrame

FORMATS = ("table", "md", "latex", "csv", "json")
CONFIDENCES = "confidences"
"""A format for a single row."""


class _Reported(Chosen):
    metrics: Names = []
    layout: Literal["metrics", "tasks"] = "metrics"
    label: str | None = Field(None, pattern=r"^[A-Za-z0-9:._-]+$")


def render(
    results: Iterable[Result], format: str = "table", include_path: Iterable[Path | str] = (), **chosen: Any
) -> str:
    """One table per set of comparable results, then any transfer matrix, with no line break at the end.

    `chosen` takes `methods`, `tasks`, `metrics`, `layout` and `label`.
    """
    if format not in (*FORMATS, CONFIDENCES):
        raise unknown_name("format", format, (*FORMATS, CONFIDENCES))
    asked = _Reported.parse(chosen, "report")
    rankings = rank(asked.among(results), include_path)
    metrics = chosen_metrics(asked.metrics, find_metrics(include_path))
    if format in ("table", "md", "latex"):
        reports = _reports(rankings, metrics, asked.layout, narrow=format == "table")
        if format == "latex":
            return as_latex(reports, asked.label)
        return "\n\n".join(map(_as_terminal if format == "table" else _as_markdown, reports))
    if asked.layout == "tasks":
        raise HarnessError(f"--format {format} has no layouts; leave out --layout, or use table, md or latex")
    if format == CONFIDENCES:
        return _confidences(rankings, asked.methods)
    log_metric_errors(rankings)
    if format == "csv":
        return as_csv(rankings, metrics)
    return json.dumps(_records(rankings, metrics), indent=2, allow_nan=False)


def to_pandas(results: Iterable[Result], include_path: Iterable[Path | str] = ()) -> "DataFrame":
    """A row for each result, with the columns of the CSV."""
    from pandas import DataFrame

    log_metric_errors(rankings := rank(results, include_path))
    return DataFrame([*map(_flat, _records(rankings))])


def _reports(rankings: Sequence[Ranking], metrics: Sequence[Metric], layout: str, *, narrow: bool) -> list[TextReport]:
    if layout == "tasks":
        return task_reports(rankings, metrics or [METRICS["a_acc"]])
    own = [chosen_report(each, metrics) if metrics else ranking_report(each, narrow=narrow) for each in rankings]
    return [*own, *map(matrix_report, matrices(rankings))]


def _confidences(rankings: Sequence[Ranking], names: Sequence[str]) -> str:
    """Of one row, as `--confidences` takes them. Its decisions come too, unless tuning a threshold makes them again."""
    rows = {f"{row.name} in {each.title}": row for each in rankings for row in each.rows}
    rows = {name: row for name, row in rows.items() if row.name in names} or rows
    if len(rows) != 1:
        raise HarnessError(f"choose one row, with --methods and --tasks, of: {for_terminal('; '.join(rows)):.400}")
    result = next(iter(rows.values())).result
    own = result.questions
    columns = {
        "id": own.id,
        "confidence": own.confidence,
        **({} if _is_retuned(result) else {"answered": own.answered}),
    }
    if len(found := dict.fromkeys(zip(*columns.values(), strict=True))) != len(set(own.id)):
        raise HarnessError("each seed gave this method other confidences; run it without --seeds to export them")
    return _csv(found, [*columns])


def _is_retuned(result: Result) -> bool:
    """Whether a threshold that is tuned on each fold's other questions makes the same decisions."""
    own = result.questions
    confidence, labels, answered, folds = map(np.array, (own.confidence, own.label, own.answered, own.fold))
    seeds, tested = np.array(own.seed or [0] * len(folds)), np.array(own.split) == "test"

    def agrees(rows: NDArray[np.bool_]) -> bool:
        others = (seeds == seeds[rows][0]) & ~(rows & tested)
        threshold = tune_threshold(confidence[others], labels[others]) if others.any() else math.nan
        return bool(others.any() and np.array_equal(confidence[rows] >= threshold, answered[rows]))

    return all(agrees(folds == fold) for fold in np.unique(folds))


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
    return tabulate(rows, header, style, colalign=grid.sides if rows else None, disable_numparse=True)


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


def as_csv(rankings: Sequence[Ranking], metrics: Sequence[Metric] = ()) -> str:
    records = [*map(_flat, _records(rankings, metrics))]
    columns = [*dict.fromkeys(chain(*records))]
    return _csv((map(record.get, columns) for record in records), columns)


def _csv(rows: Iterable[Iterable[object]], columns: Sequence[str]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in (columns, *rows))
    return text.getvalue().removesuffix("\n")


def _records(rankings: Sequence[Ranking], metrics: Sequence[Metric] = ()) -> list[dict[str, Any]]:
    records = [_record(ranking, row) for ranking in rankings for row in ranking.rows]
    for record in records if metrics else ():
        record["metrics"] = {each.name: record["metrics"][each.name] for each in metrics}
    return records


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
