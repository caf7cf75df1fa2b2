"""Rankings, tables and the leaderboard, from result files alone."""

from harness.report.confidences import read_confidences
from harness.report.formats import FORMATS, render, render_metrics
from harness.report.loading import load_results
from harness.report.ranking import Ranking, Standing, rank
from harness.report.site import build_leaderboard

__all__ = [
    "FORMATS",
    "Ranking",
    "Standing",
    "build_leaderboard",
    "load_results",
    "rank",
    "read_confidences",
    "render",
    "render_metrics",
]
