"""Rankings, tables and the leaderboard, from result files alone."""

from harness.report.formats import FORMATS, render, render_metrics, to_pandas
from harness.report.loading import load_results, read_confidences
from harness.report.plotting import plot
from harness.report.ranking import rank, row_names
from harness.report.significance import compare
from harness.report.site import build_leaderboard

__all__ = [
    "FORMATS",
    "build_leaderboard",
    "compare",
    "load_results",
    "plot",
    "rank",
    "read_confidences",
    "render",
    "render_metrics",
    "row_names",
    "to_pandas",
]
