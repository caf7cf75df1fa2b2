"""The site's tables of rankings, and its lists of tables."""

from collections.abc import Sequence

from harness.metrics import METRICS
from harness.report import tables
from harness.report.comparing import MethodRow
from harness.report.differences import FLOOR
from harness.report.ranking import Ranking
from harness.report.site import cells
from harness.report.site.addresses import pair_path, table_path
from harness.report.site.cells import gap_cell, linked_method, over_floor_cell
from harness.report.site.datasets import DataSets
from harness.report.site.paired import Resampler, floor_of
from harness.report.site.standing import Standing
from harness.report.tables import (
    METHOD,
    RANK,
    TIME,
    Cell,
    Column,
    Grid,
    in_blocks,
    interval_cell,
    metric_column,
    number_cell,
)

NO_WINNER = "none beats the floor"


class RankingGrids:
    def __init__(self, sets: DataSets, resampler: Resampler) -> None:
        self.sets, self.resampler = sets, resampler

    def table(self, ranking: Ranking) -> Grid:
        ranking, metrics = self.resampler.as_shown(ranking), tables.metrics_in(ranking, "interval", "main")
        grid, paired = tables.ranking_grid(ranking, metrics, whole=True), self.resampler.table(ranking)
        plain = dict(zip((row.name for row in ranking.rows), grid.rows, strict=True))
        blocks = in_blocks(
            ranking.rows,
            lambda row: [
                plain[row.name][0],
                linked_method(row, strong=bool(row.tie)),
                plain[row.name][2],
                over_floor_cell(row, paired),
                *plain[row.name][3:],
            ],
        )
        columns = [*grid.columns[:3], cells.OVER_FLOOR, *grid.columns[3:]]
        return Grid(f"Methods on {self.sets.of(ranking).name}", columns, blocks, named_by=1)

    def overall(self, standing: Standing) -> Grid:
        board, places = standing.board, range(len(standing.board.rankings))
        metrics = [each for each in tables.metrics_in(board.rankings[0], "interval", "main") if each.name != "a_acc"]
        won = [at for at in places if self.resampler.winner(board.rankings[at])]

        def row(line: MethodRow) -> list[Cell]:
            score = board.scores[line.name]
            tie, wins = bool(score.rank) and standing.is_tied(line), sum(_is_tied(line, at) for at in won)
            return [
                tables.rank_cell(score.rank, tie, any(own.worse_than_chance for own in line.cells if own)),
                linked_method(line, strong=tie),
                interval_cell(score.a_acc),
                over_floor_cell(line, standing.paired),
                *(number_cell(line.mean(metric.name, places)) for metric in metrics),
                Cell(f"{wins} of {len(won)}", wins) if score.rank and won else Cell(""),
                tables.time_cell([own.result.cost if own else None for own in line.cells]),
            ]

        time = TIME._replace(hint=f"{TIME.hint} Only where all were timed on the same hardware.")
        columns = [RANK, METHOD, metric_column(METRICS["a_acc"]), cells.OVER_FLOOR, *map(metric_column, metrics)]
        blocks = in_blocks((line for line in board.lines if line.name in board.scores), row)
        floor = [Cell(""), Cell(FLOOR), interval_cell(standing.paired.score(FLOOR))]
        blocks[tables.BOUNDS].insert(0, floor + [Cell("")] * (len(metrics) + 3))
        return Grid(overall_title(standing), [*columns, cells.WINS, time], blocks, named_by=1)

    def by_set(self, standing: Standing) -> Grid:
        """Each method over the floor of each table, those that are missing from some included."""
        board = standing.board
        shown = [(self.resampler.table(each), bool(self.resampler.winner(each))) for each in board.rankings]

        def cell(line: MethodRow, at: int) -> Cell:
            own = over_floor_cell(line.cells[at], shown[at][0])
            own.strong = shown[at][1] and _is_tied(line, at)
            return own

        def row(line: MethodRow) -> list[Cell]:
            return [linked_method(line), *(cell(line, at) for at in range(len(shown)))]

        lines = [line for line in board.lines if line.result.role != "bound" and not line.result.own_answers]
        columns = [METHOD, *(self._set_column(each, with_model=board.model is None) for each in board.rankings)]
        return Grid("A-Acc over the floor, by data set", columns, {"": [*map(row, lines)]})

    def _set_column(self, ranking: Ranking, *, with_model: bool) -> Column:
        notes = [ranking.first.identity.model] * with_model + [f"floor {tables.number(floor_of(ranking))}"]
        notes += [] if self.resampler.winner(ranking) else ["no winner"]
        name, title = self.sets.of(ranking).name, self.sets.title(ranking)
        return Column(name, title, href=table_path(ranking), note="\n".join(notes))

    def against_best(self, standing: Standing) -> Grid:
        best, paired = standing.methods[0], standing.paired
        rows = [
            [
                Cell(name, href=pair_path(best.name, name)),
                interval_cell(paired.score(name)),
                gap_cell(paired.gap(name, best.name)),
            ]
            for name in (*(line.name for line in standing.ranked if line is not best), FLOOR)
        ]
        return Grid(f"Against {best.name}", [METHOD, metric_column(METRICS["a_acc"]), cells.BEHIND], {"": rows})

    def listing(self, caption: str, rankings: Sequence[Ranking]) -> Grid:
        columns = [cells.DATA, cells.BEST, metric_column(METRICS["a_acc"])]
        columns += [cells.OVER_FLOOR, metric_column(METRICS["accuracy"]), cells.QUESTIONS]
        blocks: dict[str, list[list[Cell]]] = {}
        for ranking in rankings:
            blocks.setdefault(self.sets.conditions(ranking), []).append(self._entry(ranking))
        return Grid(caption, columns, dict(sorted(blocks.items(), key=lambda block: (-len(block[1]), block[0]))))

    def _entry(self, ranking: Ranking) -> list[Cell]:
        accuracy = ranking.shared.metrics["accuracy"].value if ranking.shared else None
        return [
            Cell(self.sets.of(ranking).name, href=table_path(ranking)),
            *self._winner(ranking),
            number_cell(accuracy),
            Cell(f"{ranking.n:,}", ranking.n, tag=f"{ranking.failures:,} failed" if ranking.failures else ""),
        ]

    def _winner(self, ranking: Ranking) -> list[Cell]:
        if not (best := self.resampler.winner(ranking)):
            return [Cell(NO_WINNER if has_ranked_method(ranking) else "not ranked"), Cell(""), Cell("")]
        tied = sum(bool(row.tie) and row.result.role == "method" for row in ranking.contenders if row is not best)
        name = linked_method(best)
        name.tag = f"{tied} tied" if tied else ""
        score = number_cell(best.result.metrics["a_acc"].value)
        return [name, score, over_floor_cell(best, self.resampler.table(ranking))]


def has_ranked_method(ranking: Ranking) -> bool:
    return any(row.rank and row.result.role == "method" for row in ranking.contenders)


def overall_title(standing: Standing) -> str:
    board = standing.board
    return f"Overall, {board.model or 'all models'}" + (" (synthetic)" if board.rankings[0].first.synthetic else "")


def _is_tied(line: MethodRow, at: int) -> bool:
    return bool((row := line.cells[at]) and row.tie)
