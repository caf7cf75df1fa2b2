"""Metrics, thresholds and intervals, from a method's confidences and the labels."""

from harness.core.example import RIGHT
from harness.core.result import Interval
from harness.metrics.bootstrap import estimate, mean_estimate, paired_difference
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
from harness.metrics.outcomes import Outcomes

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
