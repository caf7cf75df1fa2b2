"""The script that holds the paired difference of every two methods, since a page on disk cannot fetch data."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from harness.metrics import Interval
from harness.report import tables
from harness.report.comparing import MethodRow
from harness.report.differences import FLOOR, is_beyond_chance
from harness.report.ranking import ResultRow
from harness.report.site.addresses import method_path, table_path
from harness.report.site.paired import Paired
from harness.report.site.ranking_grids import overall_title
from harness.report.site.standing import Standing
from harness.report.site.study import Study

MAX_PAIRED = 60
"""Rows of one table that are all paired with each other. Any further row is paired with the first and the floor."""


class Scope(NamedTuple):
    """A table, or a mean over tables."""

    block: str
    label: str
    href: str
    rows: Sequence[ResultRow | MethodRow]
    """Best first."""
    paired: Paired
    places: Sequence[int] = ()
    """The tables that a mean is over."""


def pairs_script(study: Study) -> str:
    main, scopes = study.main, [*_scopes(study)]
    first = [main.best.name, main.rivals[0].line.name if main.rivals else FLOOR] if main and main.best else []
    results = {row.name: row.result for scope in reversed(scopes) for row in scope.rows}
    methods = [
        [name, tables.describe_method(result), method_path(result.identity.method)]
        for name, result in sorted(results.items())
    ]
    floor = [FLOOR, "The better of always answering and always abstaining, on each table.", "definitions.html"]
    data = {"first": first, "methods": [*methods, floor], "scopes": [*map(_scope, scopes)]}
    return f"const PAIRS = {json.dumps(data, separators=(',', ':'))};"


def _scopes(study: Study) -> Iterator[Scope]:
    """The overall ranking and its tables come first."""
    counted = {each.title for each in study.main.board.rankings} if study.main else set()
    yield from _means(study.standings[:1], "index.html")
    uncrossed = (each for each in study.rankings if not each.is_crossed)
    for each in sorted(uncrossed, key=lambda each: (each.title not in counted, not each.is_in_domain)):
        block = study.sets.conditions(each)
        yield Scope(block, study.sets.of(each).name, table_path(each), each.rows, study.resampler.table(each))
    yield from _means(study.standings[1:], "overall.html")
    for matrix in study.matrices:
        for source in matrix.sources:
            label, means = f"Fitted on {study.sets.name(source.name)}", study.shift_grids.unseen(source)
            yield Scope(matrix.title, label, "transfer.html", source.lines, means, source.averaged)


def _means(standings: Sequence[Standing], href: str) -> Iterator[Scope]:
    for each in standings:
        if (count := len(each.board.rankings)) > 1:
            yield Scope(overall_title(each), f"The mean of {count} tables", href, each.board.lines, each.paired)


def _scope(scope: Scope) -> dict[str, Any]:
    """`gaps[i][j]`, for j under i, is row i minus row j."""
    rows = {row.name: row for row in _each_method_first(scope.rows) if row.name in scope.paired.draws}
    names = [FLOOR] * (FLOOR in scope.paired.draws) + [*rows]
    gaps = [
        [_packed(scope.paired.gap(name, other)) for other in names[: at if at <= MAX_PAIRED else 2]]
        for at, name in enumerate(names)
    ]
    figures = [[tables.number(scope.paired.draws[name].values[0]), *_figures(rows.get(name), scope)] for name in names]
    where = {"block": scope.block, "label": scope.label, "href": scope.href}
    return {**where, "names": names, "figures": figures, "gaps": gaps}


def _each_method_first(rows: Sequence[ResultRow | MethodRow]) -> list[ResultRow | MethodRow]:
    """The best setting of every method, and then the other settings."""
    best = {row.result.identity.method: row.name for row in reversed(rows)}
    return sorted(rows, key=lambda row: best[row.result.identity.method] != row.name)


def _figures(row: ResultRow | MethodRow | None, scope: Scope) -> list[str]:
    """AUROC-within, and milliseconds."""
    if row is None:
        return ["n/a", "n/a"]
    line = row if isinstance(row, MethodRow) else MethodRow(row.name, row.result, [row])
    places = scope.places or range(len(line.cells))
    costs = [own.result.cost if (own := line.cells[at]) else None for at in places]
    return [tables.number(line.mean("auroc_within", places)), tables.time_cell(costs).text]


def _packed(gap: Interval) -> list[int]:
    """In thousandths, and then 1 if it is beyond chance."""
    known = [round(round(each, 3) * 1000) for each in gap if each is not None]
    return [*known, int(is_beyond_chance(gap))] if len(known) == len(gap) else known
