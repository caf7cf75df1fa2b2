"""Scores predictions that were made elsewhere: the scorer alone, with no extraction or refusal check."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, one_line
from harness.core.files import read_text
from harness.scoring.scorers import Scorer, find_scorer

Row = dict[str, Any]


def grade(rows: Iterable[Mapping[str, Any]], scorer: str, include_path: Iterable[Path | str] = ()) -> list[Row]:
    """A copy of each row, with its score as `correct`. A row holds `prediction` and `answers`."""
    found = find_scorer(scorer, include_path)
    return [_graded(row, found, f"row {number}") for number, row in enumerate(rows, 1)]


def grade_file(path: Path, scorer: str, include_path: Iterable[Path | str] = ()) -> list[Row]:
    """`grade` for a JSON Lines file. Blank lines are skipped."""
    found = find_scorer(scorer, include_path)
    rows = []
    # Not splitlines(), which also breaks at separators that a JSON string may hold.
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            where = f"{path}, line {number}"
            rows.append(_graded(_parsed(line, where), found, where))
    if not rows:
        raise HarnessError(f"{path} has no rows; write one JSON object per line")
    return rows


def _parsed(line: str, where: str) -> object:
    try:
        return json.loads(line, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise HarnessError(
            f"{where}: not JSON ({error.msg}, column {error.colno}); write one JSON object per line"
        ) from error
    except (ValueError, RecursionError) as error:
        raise HarnessError(f"{where}: {one_line(error)}") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> Row:
    row: Row = {}
    for key, value in pairs:
        if key in row:
            raise ValueError(f"the key {key!r} appears twice; keep one")
        row[key] = value
    return row


def _graded(row: object, scorer: Scorer, where: str) -> Row:
    if not isinstance(row, Mapping):
        raise HarnessError(f"{where}: expected one object with 'prediction' and 'answers', not {row!r:.40}")
    try:
        return {**row, "correct": scorer.score(_prediction(row), _answers(row), row)}
    except HarnessError as error:
        raise HarnessError(f"{where}: {error}") from error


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
