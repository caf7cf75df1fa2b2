"""The part of some results that a table, a comparison or a figure is about."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator

from harness.core.errors import unknown_name
from harness.core.result import Result
from harness.core.schema import Settings
from harness.metrics import Metric
from harness.report.ranking import method_name


def _names(given: Any) -> Any:
    """A comma within brackets is part of a row's name."""
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        return given
    return [*dict.fromkeys(name.strip() for text in texts for name in re.split(r",(?![^()]*\))", text) if name.strip())]


Names = Annotated[list[str], BeforeValidator(_names)]


class Chosen(Settings):
    """An empty list chooses all."""

    methods: Names = []
    tasks: Names = []

    def among(self, results: Iterable[Result]) -> list[Result]:
        """A method's name stands for all its rows, and a task's for all its copies."""
        kept = _kept("task", self.tasks, [(each, _task_names(each)) for each in results])
        return _kept("method", self.methods, [(each, {each.identity.method, method_name(each)}) for each in kept])


def chosen_metrics(names: Sequence[str], known: Mapping[str, Metric]) -> list[Metric]:
    """By name or by heading, in any case."""
    spelt = {text.casefold(): each for each in known.values() for text in (each.heading, each.name)}
    if stray := [name for name in names if name.casefold() not in spelt]:
        raise unknown_name("metric", stray[0], known)
    return [spelt[name.casefold()] for name in names]


def _task_names(result: Result) -> set[str]:
    return {result.identity.task, result.identity.task.partition("@")[0]}


def _kept(kind: str, wanted: Sequence[str], named: Sequence[tuple[Result, set[str]]]) -> list[Result]:
    known = set[str]().union(*(names for _, names in named))
    if stray := [name for name in wanted if name not in known]:
        raise unknown_name(kind, stray[0], known)
    return [result for result, names in named if not wanted or names.intersection(wanted)]
