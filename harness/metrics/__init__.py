"""Metrics, thresholds and intervals: pure functions on arrays."""

from harness.metrics.bootstrap import Interval, estimate, paired_difference
from harness.metrics.definitions import METRICS, auroc
from harness.metrics.outcomes import RIGHT, Outcomes
from harness.metrics.thresholds import abstention_accuracy, tune_threshold

__all__ = [
    "METRICS",
    "RIGHT",
    "Interval",
    "Outcomes",
    "abstention_accuracy",
    "auroc",
    "estimate",
    "paired_difference",
    "tune_threshold",
]
