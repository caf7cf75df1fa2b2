"""Rankings for programs to read: one record per result, as JSON or CSV."""

import csv
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from harness.metrics import Interval
from harness.report.escaping import for_spreadsheet
from harness.report.ranking import Ranking, Standing


def as_json(rankings: Sequence[Ranking]) -> str:
    return json.dumps(list(_records(rankings)), indent=2, allow_nan=False)


def as_csv(rankings: Sequence[Ranking]) -> str:
    rows = [_flat(record) for record in _records(rankings)]
    text = io.StringIO()
    columns = dict.fromkeys(column for row in rows for column in row)
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().removesuffix("\n")


def _records(rankings: Sequence[Ranking]) -> Iterator[dict[str, Any]]:
    return (_record(ranking, row) for ranking in rankings for row in ranking.standings)


def _record(ranking: Ranking, row: Standing) -> dict[str, Any]:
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
