"""The cross-dataset matrix."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from tabulate import tabulate

from harness.core.result import Result
from harness.report.comparing import (
    Line,
    first,
    fullest,
    grouped,
    is_crossed,
    kind,
    protocol,
    set_aside,
    side_by_side,
)
from harness.report.documents import latex_table
from harness.report.escaping import for_markdown, for_terminal
from harness.report.extras import Table
from harness.report.naming import table_titles
from harness.report.numbers import number
from harness.report.ranking import Ranking

TaskKey = tuple[str, str]
"""A task's name, and its settings with the fingerprint of its examples."""

MEANS = {"a_acc": "A-Acc", "auroc": "AUROC", "detection_f1": "Det-F1"}
MEAN_RULE = (
    "A mean is unweighted, over the unseen tasks that have test questions, and only for a method that has them all. "
    "Synthetic tasks count only where no real one does."
)


@dataclass(frozen=True)
class Source:
    """The methods that were fitted on one task, on every task where they were tested."""

    name: str
    targets: list[str]
    rankings: list[Ranking]
    averaged: list[int]
    """The places of the targets that the mean is over."""
    lines: list[Line]


@dataclass(frozen=True)
class Matrix:
    title: str
    sources: list[Source]
    notes: list[str]


def matrices(rankings: Sequence[Ranking]) -> list[Matrix]:
    """One for each model and protocol that has results across tasks."""
    clean = (each for each in rankings if first(each).identity.perturbation is None)
    studies = [own for own in grouped(clean, protocol).values() if any(map(is_crossed, own))]
    titles = table_titles([_without_task(first(own[0])) for own in studies])
    return [_matrix(title, own) for title, own in zip(titles, studies, strict=True)]


def as_text(matrix: Matrix, format: str) -> str:
    """For a terminal (`table`), Markdown (`md`) or LaTeX (`latex`)."""
    table = _table(matrix)
    notes = ["A-Acc on each task. In brackets: the task that the method was fitted on.", *matrix.notes]
    if format == "latex":
        return latex_table(" ".join([f"{matrix.title}.", *notes]), table)
    escape, style = (for_markdown, "pipe") if format == "md" else (for_terminal, "simple")
    header, *rows = ([escape(cell) for cell in row] for row in (table.header, *table.rows))
    grid = tabulate(rows, header, style, colalign=["left"] * 2 + ["right"] * (len(header) - 2), disable_numparse=True)
    if format == "md":
        return "\n\n".join([f"### {escape(matrix.title)}", grid, "\n".join(f"- {escape(note)}" for note in notes)])
    return "\n".join([escape(matrix.title), "", grid, *map(escape, notes)])


def _without_task(result: Result) -> Result:
    name = "Transfer between tasks"
    changes: dict[str, object] = {"task": name, "fitted_on": name, "task_settings": {}}
    changes["group_by"] = result.config.get("group_by")
    return result.model_copy(update={"identity": result.identity.model_copy(update=changes), "synthetic": False})


def _pair(result: Result) -> tuple[TaskKey, TaskKey]:
    """The source and the target."""
    identity = result.identity
    settings = identity.task_settings | {"examples": result.fingerprints.examples}
    target = (identity.task, json.dumps(settings, sort_keys=True))
    source = (identity.fitted_on, json.dumps(identity.source_settings, sort_keys=True))
    return (target if identity.fitted_on == identity.task else source), target


def _matrix(title: str, rankings: list[Ranking]) -> Matrix:
    cells = fullest(rankings, _pair)
    tasks = sorted({task for pair in cells if pair[0] != pair[1] for task in pair})
    synthetic = {target for (_, target), ranking in cells.items() if first(ranking).synthetic}
    names = {}
    for task in tasks:
        namesakes = [other for other in tasks if other[0] == task[0]]
        version = f" #{namesakes.index(task) + 1}" if len(namesakes) > 1 else ""
        names[task] = task[0] + version + (" (synthetic)" if task in synthetic else "")
    rows = {source: {names[task]: cells[source, task] for task in tasks if (source, task) in cells} for source in tasks}
    sources = [_source(names[source], own) for source, own in rows.items() if any(map(is_crossed, own.values()))]
    return Matrix(title, sources, [MEAN_RULE, *set_aside(len(rankings) - len(cells))])


def _source(name: str, tested: dict[str, Ranking]) -> Source:
    rankings = list(tested.values())
    unseen = [at for at, ranking in enumerate(rankings) if is_crossed(ranking) and ranking.n]
    averaged = [at for at in unseen if not first(rankings[at]).synthetic] or unseen
    lines = sorted(
        (line for line in side_by_side(rankings) if line.result.identity.method != "oracle"),
        key=lambda line: (line.result.role == "bound", line.result.own_answers, -(line.mean("a_acc", averaged) or 0)),
    )
    return Source(name, list(tested), rankings, averaged, lines)


def _table(matrix: Matrix) -> Table:
    targets = sorted({target for source in matrix.sources for target in source.targets})
    rows = []
    for source in matrix.sources:
        for line in source.lines:
            scores = {target: number(line.mean("a_acc", [at])) for at, target in enumerate(source.targets)}
            scores |= {source.name: f"({scores[source.name]})"} if source.name in scores else {}
            name = f"{line.name} ({kind(line.result)})" if kind(line.result) else line.name
            means = [number(line.mean(metric, source.averaged)) for metric in MEANS]
            rows.append([source.name, name, *(scores.get(target, "n/a") for target in targets), *means])
    return Table(["Fitted on", "Method", *targets, *(f"Mean {name}" for name in MEANS.values())], rows)
