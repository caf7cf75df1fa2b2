"""The same methods across several tables: overall rankings, transfer matrices and perturbation studies."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

from harness.core.result import Result
from harness.metrics import Interval
from harness.metrics.bootstrap import Resampled, interval, resampled_a_acc
from harness.report.differences import count_groups, is_beyond_chance, seed_in_mean
from harness.report.ranking import Ranking, ResultRow, by_code, conditions_of, method_name, row_names, table_titles

Key = TypeVar("Key", bound=Hashable)
TaskKey = tuple[str, str]
"""A task's name, and its settings with the fingerprint of its examples."""

MEANS = ("a_acc", "auroc", "auroc_within", "detection_f1")
MEAN_RULE = (
    "A mean is unweighted, over the unseen tasks that have test questions, and only for a method that has them all. "
    "Synthetic tasks count only where no real one does."
)


@dataclass(frozen=True)
class MethodRow:
    """One method, with one set of parameters, in each of several tables."""

    name: str
    result: Result
    """Any one of its results."""
    cells: Sequence[ResultRow | None]

    def mean(self, metric: str, columns: Iterable[int]) -> float | None:
        """`None` if any is missing, so that no method gains by skipping a hard task."""
        found = [cell.result.metrics.get(metric) if (cell := self.cells[at]) else None for at in columns]
        known = [each.value for each in found if each and each.value is not None]
        return fmean(known) if known and len(known) == len(found) else None


@dataclass(frozen=True)
class OverallScore:
    a_acc: Interval
    rank: int | None = None
    tie: bool | None = None


@dataclass(frozen=True)
class Overall:
    model: str | None
    """`None` for all models."""
    rankings: Sequence[Ranking]
    lines: Sequence[MethodRow]
    """Best first."""
    scores: dict[str, OverallScore]
    """By name, for the methods that are in every table."""
    notes: list[str]


@dataclass(frozen=True)
class Source:
    """The methods that were fitted on one task, on every task where they were tested."""

    name: str
    targets: list[str]
    rankings: list[Ranking]
    averaged: list[int]
    """The places of the targets that the mean is over."""
    lines: list[MethodRow]


@dataclass(frozen=True)
class Matrix:
    title: str
    sources: list[Source]
    notes: list[str]


@dataclass(frozen=True)
class PerturbationStudy:
    title: str
    rankings: dict[str, Ranking]
    """By perturbation. The clean table, if there is one, has no name and comes first."""
    lines: list[MethodRow]
    """Of the methods that were tested under a perturbation."""
    notes: list[str]


def grouped(rankings: Iterable[Ranking], key: Callable[[Result], Key]) -> dict[Key, list[Ranking]]:
    groups = defaultdict(list)
    for ranking in rankings:
        groups[key(ranking.first)].append(ranking)
    return dict(groups)


def protocol(result: Result) -> str:
    """The model and the way of testing, which all the tables of one study share."""
    names = {"model", "model_settings", "folds", "seed", "seeds", "limit"}
    shared = result.identity.model_dump(mode="json", include=names)
    return json.dumps([shared, result.config.get("group_by")], sort_keys=True)


def newest(rankings: Iterable[Ranking], key: Callable[[Result], Key]) -> dict[Key, Ranking]:
    """Tables are never merged, so one is chosen for each key."""
    return {name: max(_most_complete(own), key=_preference) for name, own in grouped(rankings, key).items()}


def _most_complete(rankings: Sequence[Ranking]) -> list[Ranking]:
    whole = [each for each in rankings if not any(_is_part_of(each, other) for other in rankings)]
    most = {run: max(map(_count_methods, own)) for run, own in grouped(whole, _run_of).items()}
    return [each for each in whole if _count_methods(each) == most[_run_of(each.first)]]


def _run_of(result: Result) -> str:
    """What tables share if only their answers differ, as they may by rounding when they are collected again."""
    any_answers = result.fingerprints.model_copy(update={"answers": ""})
    return conditions_of(result.model_copy(update={"fingerprints": any_answers}))


def _count_methods(ranking: Ranking) -> int:
    return len({row.result.identity.method for row in ranking.rows})


def _is_part_of(ranking: Ranking, other: Ranking) -> bool:
    """Whether it lost more of the same questions to failures. A missing file changes the fingerprint too."""
    if ranking.failures <= other.failures:
        return False
    if ranking.first.fingerprints.examples == other.first.fingerprints.examples:
        return True
    own, theirs = (Counter(each.first.questions.label) for each in (ranking, other))
    return own <= theirs and own.total() + ranking.failures == theirs.total() + other.failures


def _preference(ranking: Ranking) -> tuple[float, int, int]:
    return ranking.created.timestamp() if ranking.created else -math.inf, ranking.n, len(ranking.rows)


def side_by_side(rankings: Sequence[Ranking]) -> list[MethodRow]:
    """Only a method's newest code counts. A method that a table holds twice counts with its later, weaker row."""
    current = set(map(id, by_code(_results(rankings))[0]))
    cells: dict[tuple[str, str], list[ResultRow | None]] = defaultdict(lambda: [None] * len(rankings))
    results = {}
    for at, ranking in enumerate(rankings):
        for row in (row for row in ranking.rows if id(row.result) in current):
            key = (row.result.identity.method, json.dumps(row.result.identity.parameters, sort_keys=True))
            cells[key][at], results[key] = row, row.result
    names = row_names(list(results.values()))
    return [MethodRow(name, results[key], cells[key]) for name, key in zip(names, results, strict=True)]


def passed_over(counted: Sequence[Ranking], candidates: int) -> list[str]:
    """Notes on the tables that `newest` did not choose, and on the results that `side_by_side` left out."""
    others = candidates - len(counted)
    notes = [f"Tables passed over for another of the same model and task: {others}."]
    outdated = [*by_code(_results(counted))[1], *(result for each in counted for result in each.set_aside)]
    return [*(notes if others else []), *outdated_note(outdated)]


def outdated_note(results: Iterable[Result]) -> list[str]:
    names = ", ".join(sorted({f"{method_name(result)} [{describe_code(result)}]" for result in results}))
    return [f"Set aside, since their method has run with other code since: {names}. Run them again."] if names else []


def describe_code(result: Result) -> str:
    if result.code is None:
        return "version not recorded"
    return f"version {result.code.version}" + (f", code {result.code.hash[:8]}" if result.code.hash else "")


def _results(rankings: Iterable[Ranking]) -> list[Result]:
    return [row.result for ranking in rankings for row in ranking.rows]


def overalls(rankings: Sequence[Ranking]) -> list[Overall]:
    """Over all models and for each, with real and synthetic data apart. A model and task count once."""
    ranked, counted = [*filter(_may_count, rankings)], counted_once(rankings)
    draws = {each.title: _resampled(each) for each in counted} if len(counted) > 1 else {}
    scopes: list[tuple[str | None, list[Ranking]]] = []
    for _, tables in sorted(grouped(counted, lambda result: result.synthetic).items()):
        models = dict(sorted(grouped(tables, lambda result: result.identity.model).items()))
        scopes += [(None, tables)] if len(models) > 1 else []
        scopes += [(model, own) for model, own in models.items() if len(own) > 1]
    rivals, found = grouped(ranked, _model_and_task), []
    for model, own in scopes:
        notes = passed_over(own, sum(len(rivals[_model_and_task(each.first)]) for each in own))
        found.append(Overall(model, own, *_overall_scores(own, draws), notes))
    return found


def counted_once(rankings: Sequence[Ranking]) -> list[Ranking]:
    """The table that stands for each model and task."""
    in_domain = [each for each in rankings if each.is_in_domain]
    current = [each for each in in_domain if _may_count(each) and not _is_corrected(each, in_domain)]
    return [*newest(_in_widest_protocol(current), _model_and_task).values()]


def _in_widest_protocol(rankings: Sequence[Ranking]) -> list[Ranking]:
    """Of each task's tables, those whose protocol covers the most tasks. A later side study thus replaces none."""
    studies = grouped(rankings, protocol).values()
    tasks = {each.title: len(grouped(own, _model_and_task)) for own in studies for each in own}
    most = {key: max(tasks[each.title] for each in own) for key, own in grouped(rankings, _model_and_task).items()}
    return [each for each in rankings if tasks[each.title] == most[_model_and_task(each.first)]]


def _may_count(ranking: Ranking) -> bool:
    return ranking.is_in_domain and bool(ranking.contenders) and not ranking.unranked_because


def _is_corrected(ranking: Ranking, others: Iterable[Ranking]) -> bool:
    """Whether the same run was since made on other examples or labels, even if too few are left to rank."""
    own = ranking.first
    return any(
        _model_and_task(other.first) == _model_and_task(own)
        and other.first.fingerprints.examples != own.fingerprints.examples
        and _preference(other)[0] > _preference(ranking)[0]
        and protocol(other.first) == protocol(own)
        for other in others
    )


def _model_and_task(result: Result) -> tuple[str, str, bool]:
    return result.identity.model, result.identity.task, result.synthetic


def _overall_scores(
    rankings: Sequence[Ranking], draws: dict[str, dict[str, Resampled]]
) -> tuple[list[MethodRow], dict[str, OverallScore]]:
    lines = side_by_side(rankings)
    means = {
        line.name: Resampled.mean([draws[table.title][row.name] for table, row in zip(rankings, rows, strict=True)])
        for line in lines
        if len(rows := [row for row in line.cells if row]) == len(rankings)
    }
    values = {name: round(float(own.values[0]), 12) for name, own in means.items()}
    lines.sort(key=lambda line: (-values.get(line.name, -1), line.name))
    order = [line.name for line in lines if all(row and row.rank for row in line.cells)]
    groups = count_groups(rankings)
    scores = {name: OverallScore(interval(own.values, groups)) for name, own in means.items()}
    for name in order:
        gap = means[name].minus(means[order[0]], groups)
        rank = 1 + sum(values[other] > values[name] for other in order)
        scores[name] = OverallScore(scores[name].a_acc, rank, gap.low is not None and not is_beyond_chance(gap))
    return lines, scores


def _resampled(ranking: Ranking) -> dict[str, Resampled]:
    """By the row's name."""
    draws = resampled_a_acc([row.outcomes for row in ranking.rows], seed_in_mean(ranking))
    return {row.name: own for row, own in zip(ranking.rows, draws, strict=True)}


def matrices(rankings: Sequence[Ranking]) -> list[Matrix]:
    """One for each model and protocol that has results across tasks."""
    clean = (each for each in rankings if each.first.identity.perturbation is None)
    studies = [own for own in grouped(clean, protocol).values() if any(each.is_crossed for each in own)]
    titles = table_titles([without_task(own[0].first, "Transfer between tasks") for own in studies])
    return [_matrix(title, own) for title, own in zip(titles, studies, strict=True)]


def without_task(result: Result, name: str) -> Result:
    """For the title of a table of several tasks."""
    group_by = result.config.get("group_by")
    retitled = _with_identity(result, task=name, fitted_on=name, task_settings={}, group_by=group_by)
    return retitled.model_copy(update={"synthetic": False})


def _with_identity(result: Result, **changes: object) -> Result:
    return result.model_copy(update={"identity": result.identity.model_copy(update=changes)})


def _pair(result: Result) -> tuple[TaskKey, TaskKey]:
    """The source and the target."""
    identity = result.identity
    settings = identity.task_settings | {"examples": result.fingerprints.examples}
    target = (identity.task, json.dumps(settings, sort_keys=True))
    source = (identity.fitted_on, json.dumps(identity.source_settings, sort_keys=True))
    return (target if identity.fitted_on == identity.task else source), target


def _matrix(title: str, rankings: list[Ranking]) -> Matrix:
    cells = newest(rankings, _pair)
    targets = {target for _, target in cells}  # leave-one-out's source is none, and comes last
    crossed = {task for pair in cells if pair[0] != pair[1] for task in pair}
    tasks = [*sorted(crossed & targets), *sorted(crossed - targets)]
    synthetic = {target for (_, target), ranking in cells.items() if ranking.first.synthetic}
    names = {}
    for task in tasks:
        namesakes = [other for other in tasks if other[0] == task[0]]
        version = f" #{namesakes.index(task) + 1}" if len(namesakes) > 1 else ""
        names[task] = task[0] + version + (" (synthetic)" if task in synthetic else "")
    rows = {source: {names[task]: cells[source, task] for task in tasks if (source, task) in cells} for source in tasks}
    sources = [
        _source(names[source], own) for source, own in rows.items() if any(each.is_crossed for each in own.values())
    ]
    return Matrix(title, sources, [MEAN_RULE, *passed_over(list(cells.values()), len(rankings))])


def _source(name: str, tested: dict[str, Ranking]) -> Source:
    rankings = list(tested.values())
    unseen = [at for at, ranking in enumerate(rankings) if ranking.is_crossed and ranking.n]
    averaged = [at for at in unseen if not rankings[at].first.synthetic] or unseen
    lines = sorted(
        _without_oracle(rankings),
        key=lambda line: (line.result.role == "bound", line.result.own_answers, -(line.mean("a_acc", averaged) or 0)),
    )
    return Source(name, list(tested), rankings, averaged, lines)


def _without_oracle(rankings: Sequence[Ranking]) -> list[MethodRow]:
    return [line for line in side_by_side(rankings) if line.result.identity.method != "oracle"]


def perturbation_studies(rankings: Sequence[Ranking]) -> list[PerturbationStudy]:
    """One for each model, task and protocol that has perturbed results."""
    groups = grouped((each for each in rankings if not each.is_crossed), _clean_conditions).values()
    perturbed = [own for own in groups if any(each.first.identity.perturbation for each in own)]
    titles, studies = (
        table_titles([_with_identity(own[0].first, perturbation=None, source_settings=None) for own in perturbed]),
        [],
    )
    for title, own in zip(titles, perturbed, strict=True):
        chosen = dict(sorted(newest(own, lambda result: result.identity.perturbation or "").items()))
        chosen = {name: each for name, each in chosen.items() if "" not in chosen or _perturbs(each, chosen[""])}
        tables = list(chosen.values())
        lines = [line for line in _without_oracle(tables) if any(line.cells[1:] if "" in chosen else line.cells)]
        studies.append(PerturbationStudy(title, chosen, lines, passed_over(tables, len(own))))
    return studies


def _perturbs(ranking: Ranking, clean: Ranking) -> bool:
    """Not once the clean examples or labels have changed. Format 1 did not record them."""
    source = ranking.first.identity.source_settings
    return source is None or source["examples"] == clean.first.fingerprints.examples


def _clean_conditions(result: Result) -> str:
    identity = result.identity
    return json.dumps([protocol(result), identity.task, identity.task_settings, identity.group_by], sort_keys=True)
