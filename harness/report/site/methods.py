"""What a method's own page holds: all its settings, their cost, and their results on every table."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.core.result import Result
from harness.metrics import METRICS
from harness.report import tables
from harness.report.ranking import Ranking, ResultRow, age_order
from harness.report.site import cells
from harness.report.site.addresses import method_path, table_path
from harness.report.site.datasets import DataSets
from harness.report.site.paired import Resampler
from harness.report.site.standing import Standing
from harness.report.tables import METHOD, RANK, Cell, Column, Grid, interval_cell, metric_column, number_cell


class Placed(NamedTuple):
    ranking: Ranking
    row: ResultRow


@dataclass(frozen=True)
class MethodPage:
    name: str
    placed: Sequence[Placed]

    @property
    def results(self) -> list[Result]:
        return [each.row.result for each in self.placed]

    @property
    def newest(self) -> Result:
        return max(self.results, key=age_order)

    @property
    def description(self) -> str:
        lines = map(tables.describe_method, sorted(self.results, key=age_order, reverse=True))
        return next(filter(None, lines), "Its results hold no description.")

    @property
    def kind(self) -> str:
        result = self.newest
        return "own answers" if result.own_answers else "" if result.role == "method" else result.role

    @property
    def parameters(self) -> str:
        own = self.newest.identity.parameters
        return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in sorted(own.items()))

    @property
    def has_settings(self) -> bool:
        return any(each.row.name != self.name for each in self.placed)


def method_pages(rankings: Sequence[Ranking]) -> list[MethodPage]:
    placed = defaultdict(list)
    for ranking in rankings:
        for row in ranking.rows:
            placed[row.result.identity.method].append(Placed(ranking, row))
    return [MethodPage(name, own) for name, own in sorted(placed.items())]


def directory(pages: Sequence[MethodPage], main: Standing | None) -> Grid:
    """Each method with the overall rank of its best setting."""
    scores = main.board.scores if main else {}
    ranks = {line.result.identity.method: scores[line.name].rank for line in reversed(main.ranked if main else [])}

    def row(page: MethodPage) -> list[Cell]:
        rank, count = ranks.get(page.name), len({each.ranking.title for each in page.placed})
        name = Cell(page.name, tag=page.kind, href=method_path(page.name))
        return [name, Cell(page.description), Cell(str(rank or ""), rank), Cell(str(count), count)]

    ordered = sorted(pages, key=lambda page: (page.kind == "bound", page.name not in ranks, ranks.get(page.name)))
    return Grid(
        "Methods",
        [METHOD, cells.DOES, RANK._replace(hint="In the overall ranking."), cells.TABLES],
        {"": [*map(row, ordered)]},
    )


class MethodGrids:
    def __init__(self, sets: DataSets, resampler: Resampler) -> None:
        self.sets, self.resampler = sets, resampler

    def results(self, page: MethodPage, *, in_domain: bool) -> Grid:
        placed = [each for each in page.placed if each.ranking.is_in_domain == in_domain]
        metrics = ("auroc", "auroc_within")
        columns = [RANK, metric_column(METRICS["a_acc"]), cells.OVER_FLOOR]
        columns += [metric_column(METRICS[name]) for name in metrics]
        blocks: dict[str, list[list[Cell]]] = defaultdict(list)
        for ranking, row in placed:
            tie = bool(row.tie and self.resampler.winner(ranking))
            figures = [
                tables.rank_cell(row.rank, tie, row.worse_than_chance),
                interval_cell(row.result.metrics["a_acc"]),
                cells.over_floor_cell(row, self.resampler.table(ranking)),
                *(number_cell(row.result.metrics[name].value) for name in metrics),
            ]
            blocks[self.sets.conditions(ranking)].append([*self._where(page, ranking, row), *figures])
        caption = f"{page.name}, {'in-domain' if in_domain else 'transferred and perturbed'}"
        return Grid(caption, [*_where_columns(page), *columns], blocks)

    def costs(self, page: MethodPage) -> Grid:
        blocks: dict[str, list[list[Cell]]] = defaultdict(list)
        for ranking, row in page.placed:
            if cost := row.result.cost:
                timed_on = f", timed on {' and '.join(cost.devices)}" if cost.devices else ""
                label = self.sets.conditions(ranking) + timed_on
                blocks[label].append([*self._where(page, ranking, row), *tables.cost_cells(cost)])
        return Grid(f"Cost of {page.name}", [*_where_columns(page), *tables.COSTS], blocks)

    def _where(self, page: MethodPage, ranking: Ranking, row: ResultRow) -> list[Cell]:
        return [Cell(self.sets.of(ranking).name, href=table_path(ranking))] + [Cell(row.name)] * page.has_settings


def _where_columns(page: MethodPage) -> list[Column]:
    return [cells.DATA] + [METHOD] * page.has_settings
