"""Which ranking is the site's overall one, and what it says of who is best."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.metrics import Interval
from harness.report.comparing import MethodRow, Overall, OverallScore, counted_once, grouped, overalls
from harness.report.differences import is_ahead
from harness.report.ranking import Ranking
from harness.report.site.paired import Paired, Resampler

RULE = (
    "The overall ranking is that of the model with the most real data sets that count, and among equals the one "
    "with the most methods and then the most test questions. Synthetic sets are used only if there is no real one."
)


class Rival(NamedTuple):
    line: MethodRow
    gap: Interval
    """The best method minus this one."""


@dataclass(frozen=True)
class Standing:
    """An overall ranking, or a single table that stands for one, with its paired differences."""

    board: Overall
    paired: Paired

    @property
    def ranked(self) -> list[MethodRow]:
        scores = self.board.scores
        return [line for line in self.board.lines if line.name in scores and scores[line.name].rank]

    @property
    def methods(self) -> list[MethodRow]:
        return [line for line in self.ranked if line.result.role == "method"]

    @property
    def best(self) -> MethodRow | None:
        """Never a control."""
        return next(iter(self.methods), None)

    @property
    def has_winner(self) -> bool:
        return any(self.paired.beats_floor(line.name) for line in self.methods)

    @property
    def rivals(self) -> list[Rival]:
        """The other methods, best first. The best one's other settings are not among them."""
        if not (best := self.best):
            return []
        others = [line for line in self.methods if line.result.identity.method != best.result.identity.method]
        return [Rival(line, self.paired.gap(best.name, line.name)) for line in others]

    @property
    def verdict(self) -> str:
        if not (best := self.best) or not self.has_winner:
            return "No method beats the floor"
        if not (rivals := self.rivals):
            return f"{best.name} is the only method ranked"
        if not (tied := [*{each.line.result.identity.method for each in rivals if not is_ahead(each.gap)}]):
            return f"{best.name} is the best method"
        return f"{best.name} ranks first, tied with {f'{len(tied)} others' if tied[1:] else tied[0]}"

    def is_tied(self, line: MethodRow) -> bool:
        """Whether it is first, or cannot be told apart from the first, in a ranking that has a winner."""
        return self.has_winner and not is_ahead(self.paired.gap(self.ranked[0].name, line.name))


def standings(rankings: Sequence[Ranking], resampler: Resampler) -> list[Standing]:
    """The overall ranking first, and then the others. Empty if no table can be ranked."""
    if not (tables := _main_tables(rankings)):
        return []
    boards, titles = overalls(rankings), [each.title for each in tables]
    others = [board for board in boards if [each.title for each in board.rankings] != titles]
    main = next((board for board in boards if [each.title for each in board.rankings] == titles), _single(tables[0]))
    others.sort(key=lambda board: (board.rankings[0].first.synthetic, board.model is None))
    return [Standing(board, resampler.mean(board.rankings, board.lines)) for board in (main, *others)]


def _main_tables(rankings: Sequence[Ranking]) -> list[Ranking]:
    def size(tables: Sequence[Ranking]) -> tuple[bool, int, int, int]:
        methods, questions = sum(len(each.contenders) for each in tables), sum(each.n for each in tables)
        return not tables[0].first.synthetic, len(tables), methods, questions

    by_model = grouped(counted_once(rankings), lambda result: (result.identity.model, result.synthetic))
    return max(by_model.values(), key=size, default=[])


def _single(ranking: Ranking) -> Overall:
    lines = [MethodRow(row.name, row.result, [row]) for row in ranking.rows]
    scores = {row.name: OverallScore(row.result.metrics["a_acc"], row.rank, row.tie) for row in ranking.rows}
    return Overall(ranking.first.identity.model, [ranking], lines, scores, [])
