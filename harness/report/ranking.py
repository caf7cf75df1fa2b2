"""Which results are comparable, and how they rank. Nothing here knows how a table looks."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from harness.core.errors import HarnessError
from harness.core.result import Result
from harness.metrics import RIGHT, Interval, Outcomes, paired_gaps
from harness.report.loading import outcomes_of
from harness.report.naming import row_names, table_titles

MIN_QUESTIONS = 30
MIN_GROUPS = 10
MIN_RARER_SHARE = 0.05
"""Of right and wrong answers, the rarer kind must make up this share, held within `MIN_RARER_COUNT`."""
MIN_RARER_COUNT = (5, 30)


@dataclass(frozen=True)
class Standing:
    """One row of a table."""

    result: Result
    name: str
    """Unique within its table."""
    rank: int | None = None
    """By A-Acc. Equal values share a rank."""
    gap: Interval | None = None
    """Its A-Acc minus that of the first row, paired."""

    @property
    def tie(self) -> bool | None:
        """Whether it is the best, or cannot be told apart from it. `None` when it has no rank."""
        if self.gap is None or self.gap.low is None or self.gap.high is None:
            return None
        return self.gap.low <= 0 <= self.gap.high


@dataclass(frozen=True)
class Ranking:
    """Results on the very same answers."""

    title: str
    """Unique among the rankings that were made together."""
    contenders: Sequence[Standing]
    """Methods and controls: best first, or by name when there are no ranks."""
    own_answers: Sequence[Standing]
    bounds: Sequence[Standing]
    groups: int
    unranked_because: str | None

    @property
    def standings(self) -> list[Standing]:
        return [*self.contenders, *self.own_answers, *self.bounds]

    @property
    def shared(self) -> Result | None:
        """A result on the shared answers, if there is one. All of them have the same accuracy."""
        return next((row.result for row in self.standings if not row.result.own_answers), None)

    @property
    def n(self) -> int:
        return self.standings[0].result.n

    @property
    def failures(self) -> int:
        return len({failure.id for row in self.standings for failure in row.result.failures})


def rank(results: Iterable[Result]) -> list[Ranking]:
    """One ranking per set of comparable results, whatever their order. Exact copies count once."""
    sets: dict[str, list[Result]] = defaultdict(list)
    for result in sorted(results, key=_listing_order):
        comparable = sets[_conditions(result)]
        if not any(_same(result, other) for other in comparable):
            comparable.append(result)
    titles = table_titles([comparable[0] for comparable in sets.values()])
    return [_ranking(title, comparable) for title, comparable in zip(titles, sets.values(), strict=True)]


def _same(one: Result, other: Result) -> bool:
    """A repeated run differs in its timings."""
    return one.identity == other.identity and one == other.model_copy(update={"cost": one.cost})


def _conditions(result: Result) -> str:
    identity = result.identity.model_dump(mode="json", exclude={"method", "parameters"})
    return json.dumps([identity, result.fingerprints.model_dump(), result.synthetic], sort_keys=True)


def _listing_order(result: Result) -> tuple[object, ...]:
    identity = result.identity
    table = (identity.task, identity.model, identity.perturbation or "", identity.fitted_on != identity.task)
    parameters = json.dumps(identity.parameters, sort_keys=True)
    return (*table, _conditions(result), identity.method, parameters, *_merit(result))


def _merit(result: Result) -> tuple[float, float]:
    """Lower is better. AUROC only orders the rows within a rank."""
    a_acc, auroc = (result.metrics[name].value or 0 for name in ("a_acc", "auroc"))
    return -round(a_acc, 12), -auroc


def _ranking(title: str, results: list[Result]) -> Ranking:
    _require_same_questions(title, results)
    rows = [Standing(result, name) for result, name in zip(results, row_names(results), strict=True)]
    bounds = [row for row in rows if row.result.role == "bound"]
    own = [row for row in rows if row.result.role != "bound" and row.result.own_answers]
    contenders = [row for row in rows if row.result.role != "bound" and not row.result.own_answers]
    outcomes = outcomes_of(min(results, key=lambda result: result.own_answers))
    obstacle = _obstacle(outcomes)
    if contenders and not obstacle:
        contenders = _ranked(contenders)
    return Ranking(title, contenders, own, bounds, len(set(outcomes.groups)), obstacle)


def _require_same_questions(title: str, results: list[Result]) -> None:
    expected = sorted(outcomes_of(results[0]).groups)
    for result in results[1:]:
        if sorted(outcomes_of(result).groups) != expected:
            raise HarnessError(
                f"in {title!r}, {results[0].identity.method!r} and {result.identity.method!r} claim the same "
                "answers but hold different questions; run them again"
            )


def _obstacle(outcomes: Outcomes) -> str | None:
    """Why these questions cannot rank anything, if they cannot."""
    count = len(outcomes)
    if count < MIN_QUESTIONS or len(set(outcomes.groups)) < MIN_GROUPS:
        return (
            f"the test split is too small (ranking needs {MIN_QUESTIONS} questions in {MIN_GROUPS} groups); "
            "test more with a larger --limit or with --folds"
        )
    right = sum(label >= RIGHT for label in outcomes.labels)
    least, most = MIN_RARER_COUNT
    needed = min(max(math.ceil(MIN_RARER_SHARE * count), least), most)
    if min(right, count - right) >= needed:
        return None
    usual, rare = ("wrong", "right") if right < needed else ("right", "wrong")
    return (
        f"the answers are too nearly all {usual} "
        f"({min(right, count - right)} of {count} {rare}; ranking needs {needed})"
    )


def _ranked(rows: list[Standing]) -> list[Standing]:
    rows = sorted(rows, key=lambda row: _merit(row.result))
    scores = [_merit(row.result)[0] for row in rows]
    gaps = paired_gaps([outcomes_of(row.result) for row in rows], rows[0].result.identity.seed)
    return [
        replace(row, rank=scores.index(score) + 1, gap=gap) for row, score, gap in zip(rows, scores, gaps, strict=True)
    ]
