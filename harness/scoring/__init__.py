"""Takes the answer out of a reply, and says how right it is."""

from harness.scoring.extraction import extract_answer
from harness.scoring.grading import grade
from harness.scoring.labeller import Labeller
from harness.scoring.scorers import SCORERS, Scorer, find_scorer

__all__ = ["SCORERS", "Labeller", "Scorer", "extract_answer", "find_scorer", "grade"]
