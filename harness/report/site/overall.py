"""Ranks methods by their mean over several tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.core.hashing import derive_seed
from harness.core.result import Result
from harness.metrics import Interval
from harness.metrics.bootstrap import RESAMPLES
from harness.metrics.outcomes import Floats
from harness.report.comparing import Line, first, fullest, grouped, is_home, side_by_side
from harness.report.ranking import Ranking


@dataclass(frozen=True)
class Score:
    a_acc: Interval
    rank: int | None = None
    tie: bool | None = None


@dataclass(frozen=True)
class Overall:
    model: str | None
    """`None` for all models."""
    rankings: Sequence[Ranking]
    lines: Sequence[Line]
    """Best first."""
    scores: dict[str, Score]
    """By name, for the methods that are in every table."""


def overalls(rankings: Sequence[Ranking]) -> list[Overall]:
    """Over all models and for each, with real and synthetic data apart. A model and task count once."""
    ranked = (each for each in rankings if is_home(each) and each.contenders and not each.unranked_because)
    counted = fullest(ranked, lambda result: (result.identity.model, result.identity.task, result.synthetic)).values()
    draws = {each.title: _resampled(each) for each in counted} if len(counted) > 1 else {}
    found = []
    for _, tables in sorted(grouped(counted, lambda result: result.synthetic).items()):
        models = dict(sorted(grouped(tables, lambda result: result.identity.model).items()))
        found += [_overall(None, tables, draws)] if len(models) > 1 else []
        found += [_overall(model, own, draws) for model, own in models.items() if len(own) > 1]
    return found


def _overall(model: str | None, rankings: Sequence[Ranking], draws: dict[str, dict[str, Floats]]) -> Overall:
    lines = side_by_side(rankings)
    means = {
        line.name: np.mean([draws[table.title][row.name] for table, row in zip(rankings, rows, strict=True)], axis=0)
        for line in lines
        if len(rows := [row for row in line.cells if row]) == len(rankings)
    }
    contenders = {line.name for line in lines if all(row and row.rank for row in line.cells)}
    values = {name: round(float(own[0]), 12) for name, own in means.items()}
    lines.sort(key=lambda line: (-values.get(line.name, -1), line.name))
    order = [line.name for line in lines if line.name in contenders]
    scores = {name: Score(_interval(own)) for name, own in means.items()}
    for name in order:
        _, low, high = _interval((means[name] - means[order[0]]).round(12))
        rank = 1 + sum(values[other] > values[name] for other in order)
        scores[name] = Score(scores[name].a_acc, rank, low is not None and high is not None and low <= 0 <= high)
    return Overall(model, rankings, lines, scores)


def _resampled(ranking: Ranking) -> dict[str, Floats]:
    """Each row's A-Acc, then that on each resample. Tables on the same groups draw alike, as two models' do."""
    questions = first(ranking).questions
    names = sorted({group for group, split in zip(questions.group, questions.split, strict=True) if split == "test"})
    numbers, random = {name: at for at, name in enumerate(names)}, np.random.default_rng(derive_seed(names))
    drawn = random.multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
    counts = np.vstack([np.ones(len(names)), drawn])
    totals = {row.name: counts @ _by_group(row.result, numbers) for row in ranking.standings}
    return {name: own[:, 0] / own[:, 1] for name, own in totals.items()}


def _by_group(result: Result, numbers: dict[str, int]) -> Floats:
    """What each group earns, and its size."""
    questions = result.questions
    tested = [row for row, split in enumerate(questions.split) if split == "test"]
    groups, labels = [numbers[questions.group[row]] for row in tested], np.array(questions.label)
    earned = np.where(questions.answered, labels, 1 - labels)[tested]
    return np.column_stack([np.bincount(groups, earned), np.bincount(groups)])


def _interval(values: Floats) -> Interval:
    low, high = np.quantile(values[1:], [0.025, 0.975]).tolist()
    return Interval(float(values[0]), min(low, float(values[0])), max(high, float(values[0])))
