"""`harness compare`: the paired difference between two methods, on each table and over all of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from pydantic import Field
from tabulate import tabulate

from harness.core.errors import HarnessError, unknown_name
from harness.core.result import Result
from harness.metrics import Interval, Metric
from harness.metrics.bootstrap import TAIL, Difference
from harness.report.choosing import Chosen, Names, chosen_metrics
from harness.report.comparing import counted_once
from harness.report.differences import count_groups, seed_in_mean
from harness.report.escaping import for_terminal
from harness.report.ranking import Ranking, ResultRow, rank
from harness.report.tables import number

LEVEL = 2 * TAIL


@dataclass(frozen=True)
class Comparison:
    table: str
    metric: str
    a: float | None
    b: float | None
    difference: Interval
    """`a` minus `b`, with a 95% interval that is not corrected."""
    p: float | None
    p_holm: float | None
    """Corrected for all the comparisons that were made together."""
    verdict: str


class _Compared(Chosen):
    metrics: Names = Field(["a_acc"], min_length=1)


class _Pair(NamedTuple):
    ranking: Ranking
    a: ResultRow
    b: ResultRow

    def difference(self, metric: Metric, seed: int) -> Difference:
        return Difference.of(self.a.outcomes, self.b.outcomes, metric, seed)


def compare(
    results: Iterable[Result], a: str, b: str, *, include_path: Iterable[Path | str] = (), **chosen: Sequence[str] | str
) -> list[Comparison]:
    """Of two rows, on each table that has both. `chosen` takes `metrics` and `tasks`."""
    asked = _Compared.parse(chosen, "compare")
    pairs = _pairs(rank(asked.among(results), include_path), a, b)
    metrics = chosen_metrics(asked.metrics, pairs[0].ranking.metrics)
    tests = [(metric, own) for metric in metrics for own in _comparisons(pairs, metric)]
    corrected = holm([own.p for _, own in tests])
    return [
        replace(own, p_holm=p, verdict=_verdict(own, p, metric, (a, b)))
        for (metric, own), p in zip(tests, corrected, strict=True)
    ]


def holm(values: Sequence[float | None]) -> list[float | None]:
    """Adjusted p-values, which hold whatever the dependence between the tests."""
    known = sorted((p, at) for at, p in enumerate(values) if p is not None)
    adjusted, highest = {}, 0.0
    for place, (p, at) in enumerate(known):
        adjusted[at] = highest = max(highest, min(1.0, p * (len(known) - place)))
    return [*map(adjusted.get, range(len(values)))]


def describe_comparisons(found: Sequence[Comparison], a: str, b: str) -> str:
    def p(value: float | None) -> str:
        return "<0.001" if value is not None and value < 0.001 else number(value)

    rows = [
        [own.table, own.metric, *map(number, (own.a, own.b, *own.difference)), p(own.p), p(own.p_holm), own.verdict]
        for own in found
    ]
    header = ["Table", "Metric", "A", "B", "A - B", "95% low", "95% high", "p", "p (Holm)", "Verdict"]
    table = tabulate([map(for_terminal, row) for row in rows], header, disable_numparse=True)
    count = sum(own.p is not None for own in found)
    return (
        f"{for_terminal(f'A is {a}, and B is {b}.')}\n\n{table}\n\n"
        f"A verdict needs p (Holm) under {LEVEL:g}. That is corrected for these {count} comparisons; no interval is.\n"
        "Only a table with several --seeds also covers the luck of a method's fitting."
    )


def _pairs(rankings: Sequence[Ranking], a: str, b: str) -> list[_Pair]:
    names = {name for each in rankings for row in each.rows for name in (row.name, row.result.identity.method)}
    if stray := [name for name in (a, b) if name not in names]:
        raise unknown_name("method", stray[0], names)
    found = ((each, _row(each, a), _row(each, b)) for each in rankings)
    if not (pairs := [_Pair(each, one, other) for each, one, other in found if one and other]):
        raise HarnessError(f"no table holds both {a} and {b}; run them with the same model, task and settings")
    return pairs


def _row(ranking: Ranking, name: str) -> ResultRow | None:
    """A method's name will do where it has one row."""
    rows = [row for row in ranking.rows if row.name == name]
    if len(rows := rows or [row for row in ranking.rows if row.result.identity.method == name]) > 1:
        raise HarnessError(f"{name} has several rows; name one of: {', '.join(repr(row.name) for row in rows)}")
    return rows[0] if rows else None


def _comparisons(pairs: Sequence[_Pair], metric: Metric) -> Iterator[Comparison]:
    """The mean is over the tables that count on the leaderboard, and is resampled as it is there."""

    def over(title: str, own: Sequence[_Pair], difference: Difference) -> Comparison:
        a, b = (
            _mean([row.result.metrics[metric.name].value for row in rows]) for rows in [*zip(*own, strict=True)][1:]
        )
        return Comparison(title, metric.name, a, b, difference.interval(), difference.p_value(), None, "")

    for pair in pairs:
        yield over(pair.ranking.title, [pair], pair.difference(metric, pair.ranking.first.identity.seed))
    counted = counted_once([pair.ranking for pair in pairs])
    titles = {each.title for each in [each for each in counted if not each.first.synthetic] or counted}
    if len(own := [pair for pair in pairs if pair.ranking.title in titles]) > 1:
        parts = [pair.difference(metric, seed_in_mean(pair.ranking)) for pair in own]
        mean = Difference.mean(parts, count_groups(pair.ranking for pair in own))
        yield over(f"overall, the mean of {len(own)} tables", own, mean)


def _mean(values: Sequence[float | None]) -> float | None:
    return None if None in values else sum(filter(None, values)) / len(values)


def _verdict(found: Comparison, p: float | None, metric: Metric, names: tuple[str, str]) -> str:
    if p is None or p >= LEVEL:
        return "cannot be tested" if p is None else "no clear difference"
    is_first = ((found.difference.value or 0) > 0) == (metric.higher_is_better is not False)
    return f"{names[not is_first]} is {'higher' if metric.higher_is_better is None else 'better'}"
