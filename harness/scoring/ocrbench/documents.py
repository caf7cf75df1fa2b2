"""Document parsing: how alike two outlines of headings and lines are. The words are never compared."""

import re

import numpy as np

from harness.core.errors import QuestionError
from harness.scoring.ocrbench.row import Row
from harness.scoring.ocrbench.trees import Costs, Tree, edit_distance

MAX_OUTLINE_DEPTH = 100

Position = tuple[int, ...]
"""A node's ancestors and itself, by the line that made each. Positions sort in document order."""

_ROOT: Position = ()
_TITLE: Position = (0,)
_TIDYING = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"<(?:bos|eos|pad|unk)>", ""),
        (r"\s##(?=\S)", ""),
        (r"(?<=\\)\s", ""),
        (r"\s\*\s\*\s", "**"),
        (r"(?<=\{)\s|\s{1,2}(?=\})|(?<=\\begin)\s|(?<=\\end)\s", ""),
        (r"[*_]", " "),
    )
]


def document(prediction: str, row: Row) -> float:
    reply, gold = outline(prediction), outline(row.gold)
    return 1 - edit_distance(reply, gold, _rename_costs) / max(len(reply), len(gold))


def outline(text: str) -> Tree[str]:
    """Headings hang under the root. A line hangs under the first node that reads like the latest heading."""
    labels = {_ROOT: "ROOT", _TITLE: "TITLE"}
    first = {label: position for position, label in labels.items()}
    heading = ""
    for number, line in enumerate(map(_tidied, text.split("\n")), 1):
        if line.startswith("#"):
            parent = _ROOT
            label = heading = line.replace("#", "")
        else:
            parent, label = first[heading] if heading else _TITLE, line
        if len(parent) >= MAX_OUTLINE_DEPTH:
            raise QuestionError(f"a document's outline is over the limit of {MAX_OUTLINE_DEPTH} levels")
        position = (*parent, number)
        labels[position] = label
        first[label] = min(first.get(label, position), position)
    return Tree([(len(position), labels[position]) for position in sorted(labels)])


def _tidied(line: str) -> str:
    for pattern, replacement in _TIDYING:
        line = pattern.sub(replacement, line)
    return line


def _rename_costs(rows: list[str], columns: list[str]) -> Costs:
    """A blank line costs 1 against anything, even another."""
    either_blank = np.logical_or.outer([not line.strip() for line in rows], [not line.strip() for line in columns])
    return np.asarray(either_blank, dtype=np.float64)
