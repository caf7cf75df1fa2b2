"""Figures as people read them."""

from harness.core.result import Estimate


def number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:z.3f}"


def with_interval(estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None:
        return number(estimate.value)
    low, high = (f"{end:.2f}".removeprefix("0")[:3] for end in (estimate.low, estimate.high))
    return f"{number(estimate.value)} ({low}-{high})"


def scaled(value: float | None, unit: str = "") -> str:
    """As in `1.2 G` or `340 kB`."""
    if not value:
        return "n/a" if value is None else "0"
    power = min(sum(value >= 999.5 * 1000**step for step in range(5)), 5)
    return f"{value / 1000**power:.3g} {' kMGTP'[power].strip()}{unit}".strip()
