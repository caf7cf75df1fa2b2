"""A benchmark's own scores: accuracy by kind of question."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

from harness.core.result import Part


def totals(parts: Mapping[str, Part]) -> dict[str, tuple[float, int]]:
    """For values such as `en/parsing`: the unweighted mean under each prefix, and how many values it covers."""
    scores = defaultdict(list)
    for value, part in parts.items():
        if "/" in value:
            scores[value.partition("/")[0]].append(part.accuracy)
    return {prefix: (fmean(own), len(own)) for prefix, own in scores.items()}


def describe(tag: str, parts: Mapping[str, Part]) -> str:
    scores = [f"{value} {part.accuracy:.3f} (n={part.questions:,})" for value, part in parts.items()]
    count = sum(part.questions for part in parts.values())
    overall = sum(part.accuracy * part.questions for part in parts.values()) / count
    means = [f"{prefix} {mean:.3f} (over {values})" for prefix, (mean, values) in totals(parts).items()]
    total = f"Unweighted means: {', '.join(means)}." if means else f"Overall: {overall:.3f}."
    return f"Accuracy by {tag}, in all splits: {', '.join(scores)}. {total}"
