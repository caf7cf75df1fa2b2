"""Metrics, thresholds and intervals, from a method's confidences and the labels."""

from harness.metrics.bootstrap import Interval, estimate, mean_estimate, paired_difference
from harness.metrics.definitions import (
    METRICS,
    Metric,
    MetricError,
    abstention_accuracy,
    auroc,
    find_metrics,
    grounding_iou,
    metric,
    tune_threshold,
)
from harness.metrics.outcomes import RIGHT, Outcomes

__all__ = [
    "METRICS",
    "RIGHT",
    "Interval",
    "Metric",
    "MetricError",
    "Outcomes",
    "abstention_accuracy",
    "auroc",
    "estimate",
    "find_metrics",
    "grounding_iou",
    "mean_estimate",
    "metric",
    "paired_difference",
    "tune_threshold",
]
