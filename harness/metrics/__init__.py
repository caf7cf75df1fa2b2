"""Metrics, thresholds and intervals: pure functions on arrays."""

from harness.metrics.bootstrap import Interval, estimate, mean_estimate, paired_difference
from harness.metrics.definitions import METRICS, auroc, grounding_iou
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
    "grounding_iou",
    "mean_estimate",
    "paired_difference",
    "tune_threshold",
]
