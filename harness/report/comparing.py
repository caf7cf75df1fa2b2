"""The same methods across several tables."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

from harness.core.result import Result
from harness.report.naming import row_names
from harness.report.ranking import Ranking, Standing

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Line:
    """One method, with one set of parameters, in each of several tables."""

    name: str
    result: Result
    """Any one of its results."""
    cells: Sequence[Standing | None]

    def mean(self, metric: str, columns: Iterable[int]) -> float | None:
        """`None` if any is missing, so that no method gains by skipping a hard task."""
        values = [cell.result.metrics[metric].value if (cell := self.cells[at]) else None for at in columns]
        known = [value for value in values if value is not None]
        return fmean(known) if known and len(known) == len(values) else None


def first(ranking: Ranking) -> Result:
    """A result that stands for what the whole table shares."""
    return ranking.standings[0].result


def is_crossed(ranking: Ranking) -> bool:
    return (identity := first(ranking).identity).fitted_on != identity.task


def is_home(ranking: Ranking) -> bool:
    """Whether it was tested on the clean task that it was fitted on."""
    return not is_crossed(ranking) and first(ranking).identity.perturbation is None


def kind(result: Result) -> str:
    """What sets a row apart from an ordinary method, if anything."""
    return "own answers" if result.own_answers else "" if result.role == "method" else result.role


def grouped(rankings: Iterable[Ranking], key: Callable[[Result], Key]) -> dict[Key, list[Ranking]]:
    groups = defaultdict(list)
    for ranking in rankings:
        groups[key(first(ranking))].append(ranking)
    return dict(groups)


def fullest(rankings: Iterable[Ranking], key: Callable[[Result], Key]) -> dict[Key, Ranking]:
    """Tables are never merged. Of those that compete for one place, take the most rows, then the most questions."""
    groups = grouped(rankings, key).items()
    return {name: max(own, key=lambda each: (len(each.standings), each.n)) for name, own in groups}


def set_aside(count: int) -> list[str]:
    """The note on the tables that `fullest` passed over."""
    return [f"Tables passed over for a fuller one of the same model and task: {count}."] if count else []


def side_by_side(rankings: Sequence[Ranking]) -> list[Line]:
    """A method that a table holds twice counts with its later, weaker row."""
    cells: dict[tuple[str, str], list[Standing | None]] = defaultdict(lambda: [None] * len(rankings))
    results = {}
    for at, ranking in enumerate(rankings):
        for row in ranking.standings:
            key = (row.result.identity.method, json.dumps(row.result.identity.parameters, sort_keys=True))
            cells[key][at], results[key] = row, row.result
    names = row_names(list(results.values()))
    return [Line(name, results[key], cells[key]) for name, key in zip(names, results, strict=True)]


def protocol(result: Result) -> str:
    """The model and the way of testing, which all the tables of one study share."""
    shared = result.identity.model_dump(mode="json", include={"model", "model_settings", "folds", "seed", "limit"})
    return json.dumps([shared, result.config.get("group_by")], sort_keys=True)
