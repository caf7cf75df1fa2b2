"""What a run works on: a model, its store, and the tasks with their labellers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from harness.core.errors import HarnessError
from harness.core.example import Split
from harness.core.files import check_writable
from harness.data import TaskData, assign_splits, find_selected, load_task
from harness.evaluate.answer_set import Sitting
from harness.evaluate.config import RunConfig
from harness.evaluate.lineup import Entrant, line_up, sort_out
from harness.evidence import Collector, OnRay, Store
from harness.models import find_backend
from harness.scoring import Labeller, find_scorer


@dataclass(frozen=True)
class Study:
    config: RunConfig
    collector: Collector
    sittings: Mapping[str, Sitting]
    """By the name or path that selects each task."""
    entrants: list[Entrant]
    refused: Mapping[str, str]
    """Why the backend cannot serve the other methods, by name."""


def open_study(config: RunConfig) -> Study:
    """Every name, setting and dataset is checked, and no model loads."""
    entrants = line_up(config)
    config.require_tasks()
    tasks = find_selected(config.tasks, config.include_path)
    config.check_data_dirs(tasks.values())
    if config.cross and len(tasks) < 2:
        raise HarnessError("--cross needs at least two tasks")
    for task in tasks.values():
        find_scorer(config.scorer_of(task), config.include_path)
    check_writable(config.cache_dir)
    backend = find_backend(config, config.cache_dir)
    if config.distributed:
        backend = OnRay(backend, config, config.cache_dir)
    served, refused = sort_out(entrants, backend)
    data = {name: load_task(task, config) for name, task in tasks.items()}
    sittings = {name: Sitting(task, _labeller(task, config), _splits(task, config)) for name, task in data.items()}
    return Study(config, Collector(backend, Store(config.cache_dir), config.seed), sittings, served, refused)


def _splits(task: TaskData, config: RunConfig) -> list[dict[str, Split]]:
    return assign_splits([example.group for example in task.examples], config.seed, config.folds)


def _labeller(task: TaskData, config: RunConfig) -> Labeller:
    client = partial(config.gemini_for, public=task.public, cache_dir=config.cache_dir)
    return Labeller(find_scorer(task.scorer, config.include_path), extractor=client("extract"), judge=client("judge"))
