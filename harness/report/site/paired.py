"""Paired differences in A-Acc between any two rows, and over the floor. They are those of `harness compare`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from harness.metrics import Interval
from harness.metrics.bootstrap import Resampled, interval, resampled_a_acc
from harness.report.comparing import MethodRow
from harness.report.differences import FLOOR, count_groups, is_ahead, seed_in_mean
from harness.report.ranking import Ranking, ResultRow

UNKNOWN = Interval(None, None, None)


@dataclass(frozen=True)
class Paired:
    """The rows of one table, or their means over several."""

    draws: Mapping[str, Resampled]
    groups: int

    def score(self, name: str) -> Interval:
        return interval(self.draws[name].values, self.groups) if name in self.draws else UNKNOWN

    def gap(self, a: str, b: str) -> Interval:
        """`a` minus `b`."""
        return self.draws[a].minus(self.draws[b], self.groups) if {a, b} <= self.draws.keys() else UNKNOWN

    @cached_property
    def over_floor(self) -> dict[str, Interval]:
        return {name: self.gap(name, FLOOR) for name in self.draws}

    def beats_floor(self, name: str) -> bool:
        return is_ahead(self.over_floor.get(name, UNKNOWN))


class Resampler:
    """Resamples each table once for a whole build."""

    def __init__(self) -> None:
        self._tables: dict[tuple[str, int], Paired] = {}

    def table(self, ranking: Ranking) -> Paired:
        """By the names of its rows."""
        return self._paired(ranking, ranking.first.identity.seed)

    def mean(self, rankings: Sequence[Ranking], lines: Sequence[MethodRow], places: Sequence[int] = ()) -> Paired:
        """By the names of the lines that are in all the tables at `places`, or else in all."""
        places = places or range(len(rankings))
        chosen = [rankings[at] for at in places]
        tables = [self._paired(each, seed_in_mean(each)) if len(chosen) > 1 else self.table(each) for each in chosen]
        names = {line.name: [row.name if (row := line.cells[at]) else "" for at in places] for line in lines}
        draws = {}
        for name, rows in (names | {FLOOR: [FLOOR] * len(places)}).items():
            own = [table.draws[row] for table, row in zip(tables, rows, strict=True) if row in table.draws]
            if len(own) == len(places):
                draws[name] = Resampled.mean(own)
        return Paired(draws, count_groups(chosen))

    def winner(self, ranking: Ranking) -> ResultRow | None:
        """The first method, unless no method beats the floor. A control never wins."""
        methods = [row for row in ranking.contenders if row.rank and row.result.role == "method"]
        return methods[0] if any(self.table(ranking).beats_floor(row.name) for row in methods) else None

    def as_shown(self, ranking: Ranking) -> Ranking:
        """With no row marked as the best if the table has no winner."""
        if self.winner(ranking):
            return ranking
        return replace(ranking, contenders=[replace(row, gap=None) for row in ranking.contenders])

    def _paired(self, ranking: Ranking, seed: int) -> Paired:
        if (key := (ranking.title, seed)) not in self._tables:
            self._tables[key] = Paired(_draws(ranking, seed) if ranking.n else {}, ranking.groups)
        return self._tables[key]


def floor_of(ranking: Ranking) -> float | None:
    accuracy = ranking.shared.metrics["accuracy"].value if ranking.shared else None
    return None if accuracy is None else max(accuracy, 1 - accuracy)


def _draws(ranking: Ranking, seed: int) -> dict[str, Resampled]:
    outcomes = {row.name: row.outcomes for row in ranking.rows}
    if shared := next((row.outcomes for row in ranking.rows if not row.result.own_answers), None):
        outcomes[FLOOR] = replace(shared, answered=np.full(len(shared), np.mean(shared.labels) >= 0.5))
    return dict(zip(outcomes, resampled_a_acc([*outcomes.values()], seed), strict=True))
