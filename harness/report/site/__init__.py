"""The static leaderboard, from result files alone."""

from harness.report.site.build import build_leaderboard

__all__ = ["build_leaderboard"]
