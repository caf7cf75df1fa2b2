"""Rankings, tables and the leaderboard, from result files alone."""

from harness.report.formats import FORMATS, render, render_metrics
from harness.report.loading import load_results, read_confidences
from harness.report.ranking import rank, row_names
from harness.report.site import build_leaderboard

__all__ = [
    "FORMATS",
    "build_leaderboard",
    "load_results",
    "rank",
    "read_confidences",
    "render",
    "render_metrics",
    "row_names",
]
