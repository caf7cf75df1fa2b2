"""Results and metrics as text, in the format that was asked for."""

import json
from collections.abc import Iterable, Mapping

from tabulate import tabulate

from harness.core.errors import unknown_name
from harness.core.result import Result
from harness.metrics import Interval
from harness.report import documents, records, transfer
from harness.report.layout import Layout
from harness.report.numbers import number
from harness.report.ranking import rank

_DOCUMENTS = {"table": documents.terminal, "md": documents.markdown, "latex": documents.latex}
_RECORDS = {"csv": records.as_csv, "json": records.as_json}

FORMATS = (*_DOCUMENTS, *_RECORDS)


def render(results: Iterable[Result], format: str = "table") -> str:
    """One table per set of comparable results, then any transfer matrix, with no line break at the end."""
    if format not in FORMATS:
        raise unknown_name("format", format, FORMATS)
    rankings = rank(results)
    if format in _RECORDS:
        return _RECORDS[format](rankings)
    tables = [_DOCUMENTS[format](Layout.of(ranking)) for ranking in rankings]
    return "\n\n".join([*tables, *(transfer.as_text(matrix, format) for matrix in transfer.matrices(rankings))])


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
