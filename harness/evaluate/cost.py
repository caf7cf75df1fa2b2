"""What a method costs, from the measurements that were stored with its evidence."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean, variance
from typing import Any

from harness.core.cost import Measurement
from harness.core.evidence import Derived, Internal, Need
from harness.core.method import Method
from harness.core.result import Cost
from harness.evaluate.answer_set import AnswerSet
from harness.evaluate.fitting import Fitted

Measured = Mapping[Need[Any], Sequence[Measurement]]


def costed_needs(method: Method) -> list[Need[Any]]:
    """Those that take the model's time whenever the method scores."""
    return [need for need in method.needs() if not need.train_only and not isinstance(need, Derived)]


def cost_of(fits: Sequence[Fitted], answer_set: AnswerSet, scoring_seconds: float) -> Cost:
    method, collector = fits[0].method, answer_set.evidence.collector
    prompts = [example.prompt for example in answer_set.examples]
    measured = {need: collector.measurements(prompts, need) for need in costed_needs(method)}
    passes = _passes(measured)
    seconds = _total(passes, "seconds", fmean)
    spread = _total(passes, "seconds", variance, least=2)
    peaks = [_values(own, "peak_bytes") for own in measured.values()]
    return Cost(
        seconds=None if seconds is None else seconds + scoring_seconds / max(len(prompts), 1),
        seconds_spread=None if spread is None else math.sqrt(spread),
        flops=_total(passes, "flops", fmean),
        peak_bytes=max(map(max, peaks), default=0) if all(peaks) else None,
        timed=min(map(len, measured.values()), default=0),
        hardware=" and ".join(sorted({each["hardware"] for own in measured.values() for each in own})) or None,
        fit_seconds=fmean(each.seconds for each in fits),
        labels=round(fmean(method.labels_needed(each.fit.train, each.fit.validation) for each in fits)),
    )


def _passes(measured: Measured) -> list[Sequence[Measurement]]:
    """States and attention of every kind come from one pass, so only the dearest of those counts."""
    shared = [own for need, own in measured.items() if isinstance(need, Internal)]
    apart = [own for need, own in measured.items() if not isinstance(need, Internal)]
    return [*apart, max(shared, key=lambda own: fmean(_values(own, "seconds") or [math.inf]))] if shared else apart


def _total(
    passes: Iterable[Sequence[Measurement]], key: str, reduce: Callable[[list[Any]], float], least: int = 1
) -> float | None:
    columns = [_values(own, key) for own in passes]
    return float(sum(map(reduce, columns))) if all(len(column) >= least for column in columns) else None


def _values(measurements: Sequence[Mapping[str, Any]], key: str) -> list[Any]:
    return [each[key] for each in measurements if key in each]
