"""Scores predictions that were made elsewhere: the scorer alone, with no extraction or refusal check."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, blaming
from harness.core.golds import DATE_ORDER, READS_CONVENTIONS, Gold, conventions, parse_date_order
from harness.core.tables import read_json_lines
from harness.scoring.scorers import Scorer, find_scorer

Row = dict[str, Any]


def grade(
    rows: Iterable[Mapping[str, Any]],
    scorer: str,
    include_path: Iterable[Path | str] = (),
    date_order: str | None = None,
) -> list[Row]:
    """A copy of each row, with its score as `correct`. A row holds `prediction` and `answers`."""
    placed = {f"row {number}": row for number, row in enumerate(rows, 1)}
    return _graded(placed, find_scorer(scorer, include_path), date_order)


def grade_file(
    path: Path, scorer: str, include_path: Iterable[Path | str] = (), date_order: str | None = None
) -> list[Row]:
    """`grade` for a JSON Lines file."""
    found = find_scorer(scorer, include_path)
    if not (placed := {f"{path}, line {number}": row for number, row in read_json_lines(path)}):
        raise HarnessError(f"{path} has no rows; write one JSON object per line")
    return _graded(placed, found, date_order)


def _graded(rows: Mapping[str, Mapping[str, Any]], scorer: Scorer, date_order: str | None) -> list[Row]:
    golds = [_gold(place, row) for place, row in rows.items()]
    declared = parse_date_order(date_order) if date_order else None
    settled = conventions(golds, declared) if scorer.name in READS_CONVENTIONS else [{}] * len(golds)
    graded = []
    for gold, row, columns in zip(golds, rows.values(), settled, strict=True):
        with blaming(gold.place):
            graded.append({**row, "correct": scorer.score(_prediction(row), gold.answers, {**row, **columns})})
    return graded


def _gold(place: str, row: Mapping[str, Any]) -> Gold:
    with blaming(place):
        if not isinstance(row, Mapping):
            raise HarnessError(f"expected one object with 'prediction' and 'answers', not {row!r:.40}")
        _prediction(row)
        order = parse_date_order(row[DATE_ORDER]) if row.get(DATE_ORDER) else ""
        return Gold(place, str(row.get("field") or row.get("question") or ""), _answers(row), order)


def _prediction(row: Mapping[str, Any]) -> str:
    prediction = _required(row, "prediction")
    if not isinstance(prediction, str):
        raise HarnessError(f"'prediction' must be text in quotes, not {prediction!r:.40}")
    return prediction


def _answers(row: Mapping[str, Any]) -> list[str]:
    given = _required(row, "answers")
    answers: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(answer, str) for answer in answers):
        raise HarnessError(f"'answers' must be a list of texts in quotes, not {given!r:.40}")
    return answers


def _required(row: Mapping[str, Any], key: str) -> object:
    if key not in row:
        raise HarnessError(f"the key {key!r} is missing; the row has {list(row)!r:.200}")
    return row[key]
