"""Confidences that were made elsewhere, from a table with `confidence`, `correct` and optionally `group`."""

import math
import re
import unicodedata
from decimal import Decimal
from pathlib import Path

from harness.core.errors import HarnessError
from harness.core.progress import log
from harness.core.tables import Row, read_table
from harness.metrics import Outcomes

_VERDICTS = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}
_NUMBER = re.compile(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d{1,3})?)\s*(%?)")


def read_confidences(path: Path | str, threshold: float) -> Outcomes:
    """A row is answered when its confidence is at least `threshold`."""
    if not math.isfinite(threshold):
        raise HarnessError(f"the threshold must be a number such as 0.5, not {threshold}")
    path = Path(path)
    table = read_table(path, required=("confidence", "correct"))
    if not table.rows:
        raise HarnessError(f"{path} has a header but no rows; add one row per question")
    pairs = [(_unit(row, "confidence", path), _unit(row, "correct", path)) for row in table.rows]
    if "group" in table.columns:
        groups = [_group(row, path) for row in table.rows]
    else:
        log.info("%s has no 'group' column, so the intervals take every row as independent", path)
        pairs.sort()  # the groups' names then owe nothing to the order of the rows
        groups = [str(number) for number in range(len(pairs))]
    if not 0 <= threshold <= 1:
        log.warning("the threshold %g is outside [0, 1], so every row gets the same decision", threshold)
    confidence, labels = zip(*pairs, strict=True)
    return Outcomes(confidence, labels, [value >= threshold for value in confidence], groups)


def _unit(row: Row, column: str, path: Path) -> float:
    """No number in [0, 1] has a thousands separator, so a comma can only be a decimal one."""
    cell = row.cells[column]
    text = _plain(cell).casefold().replace(",", ".")
    if column == "correct" and text in _VERDICTS:
        return _VERDICTS[text]
    if number := _NUMBER.fullmatch(text):
        value = float(Decimal(number[1]) / 100 if number[2] else number[1])
        if 0 <= value <= 1:
            return value
    expected = "a number from 0 to 1" + (", or true or false" if column == "correct" else "")
    found = repr(cell[:40]) if cell else "empty"
    raise HarnessError(f"{path}, line {row.line}: {column} is {found}; write {expected}, or remove the row")


def _group(row: Row, path: Path) -> str:
    if not row.cells["group"]:
        raise HarnessError(f"{path}, line {row.line}: group is empty; fill it in, or remove the column")
    return _plain(row.cells["group"])


def _plain(cell: str) -> str:
    """Cells that look alike are alike, whatever their kind of space, accent or digit."""
    return " ".join(unicodedata.normalize("NFKC", cell).split())
