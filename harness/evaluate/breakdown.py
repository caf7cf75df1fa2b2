"""A result per kind of question, as each benchmark reports its own."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from harness.core.example import Split
from harness.core.result import Part
from harness.evaluate.trial import Trial


def break_down(values: Sequence[str], splits: Sequence[Split], trial: Trial) -> dict[str, Part]:
    """`values` holds each question's value of one tag."""
    rows_of = defaultdict(list)
    for row, value in enumerate(values):
        rows_of[value].append(row)
    rightly_decided = np.where(trial.answered, trial.labels, 1 - trial.labels)
    parts = {}
    for value, rows in sorted(rows_of.items()):
        tested = [row for row in rows if splits[row] == "test"]
        a_acc = float(rightly_decided[tested].mean()) if tested else None
        parts[value] = Part(questions=len(rows), accuracy=trial.labels[rows].mean(), tested=len(tested), a_acc=a_acc)
    return parts
