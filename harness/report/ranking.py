"""Which results are comparable, how they rank, and names that tell them apart. Nothing here knows how a table looks."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import compress
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError
from harness.core.progress import counted
from harness.core.result import CHOSEN, TRAIN_SIZE, Code, Result
from harness.metrics import RIGHT, Interval, Metric, Outcomes, find_metrics
from harness.metrics.bootstrap import estimate_plugins, resampled_a_acc
from harness.report.loading import outcomes_of, with_metrics

MIN_QUESTIONS = 30
MIN_GROUPS = 10
MIN_RARER_SHARE = 0.05
"""Of right and wrong answers, the rarer kind must make up this share, held within `MIN_RARER_COUNT`."""
MIN_RARER_COUNT = (5, 30)


@dataclass(frozen=True)
class ResultRow:
    """One row of a table."""

    result: Result
    name: str
    """Unique within its table."""
    outcomes: Outcomes = field(compare=False, repr=False)
    rank: int | None = None
    """By A-Acc. Equal values share a rank."""
    gap: Interval | None = None
    """Its A-Acc minus that of the first row, paired."""
    metric_errors: Sequence[str] = ()
    """Why a plugin's metric has no value here."""

    @property
    def tie(self) -> bool | None:
        """Whether it is the best, or cannot be told apart from it. `None` when it has no rank."""
        if self.gap is None or self.gap.low is None or self.gap.high is None:
            return None
        return self.gap.low <= 0 <= self.gap.high

    @property
    def worse_than_chance(self) -> bool:
        """Whether the whole interval of its AUROC is under 0.5."""
        return (high := self.result.metrics["auroc"].high) is not None and high < 0.5


@dataclass(frozen=True)
class Ranking:
    """Results on the very same answers."""

    title: str
    """Unique among the rankings that were made together."""
    contenders: Sequence[ResultRow]
    """Methods and controls: best first, or by name when there are no ranks."""
    own_answers: Sequence[ResultRow]
    bounds: Sequence[ResultRow]
    groups: int
    unranked_because: str | None
    metrics: Mapping[str, Metric]
    """The built-in ones and the plugins'. Every row's result holds them all."""
    set_aside: Sequence[Result] = ()
    """Results on these answers that an earlier code of their method made. They have no row."""

    @property
    def rows(self) -> list[ResultRow]:
        return [*self.contenders, *self.own_answers, *self.bounds]

    @property
    def first(self) -> Result:
        """A result that stands for what the whole table shares."""
        return self.rows[0].result

    @property
    def is_crossed(self) -> bool:
        return self.first.identity.fitted_on != self.first.identity.task

    @property
    def is_in_domain(self) -> bool:
        """Whether it was tested on the clean task that it was fitted on."""
        return not self.is_crossed and self.first.identity.perturbation is None

    @property
    def created(self) -> datetime | None:
        """When its newest result was made."""
        return max((row.result for row in self.rows), key=age_order).created

    @property
    def shared(self) -> Result | None:
        """A result on the shared answers, if there is one. All of them have the same accuracy."""
        return next((row.result for row in self.rows if not row.result.own_answers), None)

    @property
    def n(self) -> int:
        """Questions tested, under any seed."""
        own = self.first.questions
        return self.first.n if own.seed is None else len({*compress(own.id, (split == "test" for split in own.split))})

    @property
    def failures(self) -> int:
        return len({failure.id for row in self.rows for failure in row.result.failures})


def rank(results: Iterable[Result], include_path: Iterable[Path | str] = ()) -> list[Ranking]:
    """One ranking per set of comparable results, whatever their order, with the plugins' metrics added."""
    metrics = find_metrics(include_path)
    sets: dict[str, list[Result]] = defaultdict(list)
    for result in sorted(map(_with_sound_intervals, results), key=_listing_order):
        sets[conditions_of(result)].append(result)
    titles = table_titles([max(comparable, key=age_order) for comparable in sets.values()])
    tables = counted([*zip(titles, sets.values(), strict=True)], "Ranking", "table")
    return [_ranking(title, own, metrics) for title, own in tables]


def age_order(result: Result) -> tuple[float, int, str]:
    """Greater is newer. A result with no date is older than any with one."""
    code = result.code or Code(version=0)
    return result.created.timestamp() if result.created else -math.inf, code.version, code.hash or ""


def by_code(results: Sequence[Result]) -> tuple[list[Result], list[Result]]:
    """Those made by the code that each method last ran with, and the others."""
    newest = {result.identity.method: result.code for result in sorted(results, key=age_order)}
    current = [result for result in results if result.code == newest[result.identity.method]]
    return current, [result for result in results if result.code != newest[result.identity.method]]


def _with_sound_intervals(result: Result) -> Result:
    """Format 1 stored an interval of no width where every resample agreed, as for five right answers of five."""
    certain = [name for name, each in result.metrics.items() if each.low is not None and each.low == each.high]
    return with_metrics(result, again=certain if result.format == 1 else ())


def _without_repeats(results: Sequence[Result]) -> list[Result]:
    """Of a run's repeats, those with the fewest failures. Copies that differ in date and timings alone count once."""
    kept: list[Result] = []
    for result in sorted(results, key=lambda result: (-len(result.lost), age_order(result)), reverse=True):
        if not any(_stands_for(other, result) for other in kept):
            kept.append(result)
    return sorted(kept, key=_listing_order)


def _stands_for(one: Result, other: Result) -> bool:
    return one.identity == other.identity and (
        len(one.lost) < len(other.lost) or one == other.model_copy(update={"cost": one.cost, "created": one.created})
    )


def conditions_of(result: Result) -> str:
    """What the results of one table share."""
    identity = result.identity.model_dump(mode="json", exclude={"method", "parameters"})
    return json.dumps([identity, result.fingerprints.model_dump(), result.synthetic], sort_keys=True)


def _listing_order(result: Result) -> tuple[object, ...]:
    identity = result.identity
    table = (identity.task, identity.model, identity.perturbation or "", identity.fitted_on != identity.task)
    parameters = json.dumps(identity.parameters, sort_keys=True)
    return (*table, conditions_of(result), identity.method, parameters, *_merit(result))


def _merit(result: Result) -> tuple[float, float]:
    """Lower is better. AUROC only orders the rows within a rank."""
    a_acc, auroc = (result.metrics[name].value or 0 for name in ("a_acc", "auroc"))
    return -round(a_acc, 12), -auroc


def _ranking(title: str, comparable: list[Result], metrics: Mapping[str, Metric]) -> Ranking:
    current, outdated = by_code(comparable)
    results = _without_repeats(current)
    rows = [_row(result, name, metrics) for result, name in zip(results, row_names(results), strict=True)]
    _require_same_questions(title, rows)
    bounds = [row for row in rows if row.result.role == "bound"]
    own = [row for row in rows if row.result.role != "bound" and row.result.own_answers]
    contenders = [row for row in rows if row.result.role != "bound" and not row.result.own_answers]
    outcomes = min(rows, key=lambda row: row.result.own_answers).outcomes
    obstacle, groups = _obstacle(outcomes), len(set(outcomes.groups))
    if contenders and not obstacle:
        contenders = _ranked(contenders, groups)
    return Ranking(title, contenders, own, bounds, groups, obstacle, metrics, outdated)


def _row(result: Result, name: str, metrics: Mapping[str, Metric]) -> ResultRow:
    """A plugin's metric is computed afresh, so that no value outlives an edit of its code."""
    added, errors = estimate_plugins(outcomes := outcomes_of(result), metrics, result.identity.seed)
    result = result.model_copy(update={"metrics": result.metrics | added})
    return ResultRow(result, name, outcomes, metric_errors=errors)


def _require_same_questions(title: str, rows: list[ResultRow]) -> None:
    first, *others = rows
    expected = sorted(first.outcomes.groups)
    for row in others:
        if sorted(row.outcomes.groups) != expected:
            raise HarnessError(
                f"in {title!r}, {first.result.identity.method!r} and {row.result.identity.method!r} claim the "
                "same answers but hold different questions; run them again"
            )


def _obstacle(outcomes: Outcomes) -> str | None:
    """Why these questions cannot rank anything, if they cannot."""
    count = len(outcomes) // outcomes.repeats
    if count < MIN_QUESTIONS or len(set(outcomes.groups)) < MIN_GROUPS:
        return (
            f"the test split is too small (ranking needs {MIN_QUESTIONS} questions in {MIN_GROUPS} groups); "
            "test more with a larger --limit or with --folds"
        )
    right = sum(label >= RIGHT for label in outcomes.labels) // outcomes.repeats
    least, most = MIN_RARER_COUNT
    needed = min(max(math.ceil(MIN_RARER_SHARE * count), least), most)
    if min(right, count - right) >= needed:
        return None
    usual, rare = ("wrong", "right") if right < needed else ("right", "wrong")
    return (
        f"the answers are too nearly all {usual} "
        f"({min(right, count - right)} of {count} {rare}; ranking needs {needed})"
    )


def _ranked(rows: list[ResultRow], groups: int) -> list[ResultRow]:
    rows = sorted(rows, key=lambda row: _merit(row.result))
    scores = [_merit(row.result)[0] for row in rows]
    resampled = resampled_a_acc([row.outcomes for row in rows], rows[0].result.identity.seed)
    gaps = [own.minus(resampled[0], groups) for own in resampled]
    return [
        replace(row, rank=scores.index(score) + 1, gap=gap) for row, score, gap in zip(rows, scores, gaps, strict=True)
    ]


def table_titles(results: Sequence[Result]) -> list[str]:
    """A title for each table, given one result from each."""
    titles = [_title(result) for result in results]
    settings = [
        _flatten(result.identity.model_settings) | _flatten({"task": result.identity.task_settings})
        for result in results
    ]
    titles = _tell_apart(titles, settings)
    return _number_twins(_tell_apart(titles, [*map(_origin, results)]))


def row_names(results: Sequence[Result]) -> list[str]:
    """Each method's name, with the parameters that were changed or in which it differs from its namesakes."""
    names = [method_name(result) for result in results]
    return _number_twins(_tell_apart(names, [_flatten(result.identity.parameters) for result in results]))


def method_name(result: Result) -> str:
    method = result.identity.method
    changed = _flatten(result.config.get("method_args", {}).get(method, {}))
    changed |= dict.fromkeys(result.config.get("sweep", {}).get(method, ()), CHOSEN)
    changed |= {TRAIN_SIZE: str(sizes[0])} if (sizes := result.config.get(TRAIN_SIZE)) else {}
    return f"{method} ({', '.join(f'{key}={value}' for key, value in sorted(changed.items()))})" if changed else method


def _title(result: Result) -> str:
    identity = result.identity
    parts = [f"{identity.task}{' (synthetic)' if result.synthetic else ''}", identity.model]
    if identity.fitted_on != identity.task:
        parts.append(f"fitted on {identity.fitted_on}")
    if identity.perturbation is not None:
        parts.append(f"perturbed by {identity.perturbation}")
    if identity.folds > 1:
        parts.append(f"{identity.folds} folds")
    if identity.group_by is not None:
        parts.append(f"grouped by {identity.group_by}")
    if identity.limit is not None:
        parts.append(f"limit {identity.limit}")
    if identity.seeds:
        parts.append(f"seeds {','.join(map(str, identity.seeds))}")
    return ", ".join([*parts, *([f"seed {identity.seed}"] if identity.seed or not identity.seeds else [])])


def _origin(result: Result) -> dict[str, str]:
    made = {"made": f"{result.created:%Y-%m-%d %H:%M:%S}"} if result.created else {}
    return made | {name: fingerprint[:8] for name, fingerprint in result.fingerprints}


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return flat


def _tell_apart(names: list[str], details: list[dict[str, str]]) -> list[str]:
    """Adds to equal names the details on which they disagree."""
    told = list(names)
    for twins in _positions(names):
        keys = sorted({key for at in twins for key in details[at]})
        telling = [key for key in keys if len({details[at].get(key) for at in twins}) > 1]
        for at in twins:
            if shown := [f"{key}={details[at][key]}" for key in telling if key in details[at]]:
                told[at] += f" ({', '.join(shown)})"
    return told


def _number_twins(names: list[str]) -> list[str]:
    """The last resort, as for one run repeated into two folders with other library versions."""
    numbered = list(names)
    for twins in _positions(names):
        for number, at in enumerate(twins[1:], start=2):
            numbered[at] += f" #{number}"
    return numbered


def _positions(names: list[str]) -> list[list[int]]:
    positions = defaultdict(list)
    for at, name in enumerate(names):
        positions[name].append(at)
    return list(positions.values())
