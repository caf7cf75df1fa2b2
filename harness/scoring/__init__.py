"""Takes the answer out of a reply, and says how right it is."""

from harness.scoring.extraction import extract_answer
from harness.scoring.labeller import Labeller, Labels, grade
from harness.scoring.scorers import SCORERS, Scorer, find_scorer, find_scorers, token_f1

__all__ = [
    "SCORERS",
    "Labeller",
    "Labels",
    "Scorer",
    "extract_answer",
    "find_scorer",
    "find_scorers",
    "grade",
    "token_f1",
]
