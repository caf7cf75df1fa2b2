"""What a run works on: its methods in their settings, its tasks, and the collector. No model loads for this."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

from harness.core.errors import HarnessError, unknown_name
from harness.core.files import check_writable
from harness.core.method import Method
from harness.core.progress import log
from harness.core.registry import find_methods
from harness.core.tuning import tuned_among
from harness.data import Task, TaskData, assign_splits, find_selected, load_task
from harness.evaluate.config import DataConfig, MethodEntry, MethodsConfig, RunConfig
from harness.evaluate.dataset import TaskVariant
from harness.evaluate.results import BOUNDS
from harness.evidence import Backends, Collector, Store
from harness.models import find_backend
from harness.scoring import Labeller, find_scorer

GROUPS = ("all", "fast")
MAX_SETTINGS = 1000


@dataclass(frozen=True, eq=False)
class MethodSpec:
    method: Method
    by_name: bool
    """Asked for by name, so leaving it out is a failure."""


@dataclass(frozen=True)
class RunContext:
    config: RunConfig
    collector: Collector
    tasks: Mapping[str, TaskVariant]
    """By the name or path that selects each."""
    methods: list[MethodSpec]
    refused: Mapping[str, str]
    """Why the other methods' evidence cannot be had, by name."""


def open_run(config: RunConfig) -> RunContext:
    """The quickest checks come first."""
    methods, tasks = select_methods(config, config.seed), select_tasks(config, config.include_path)
    if config.cross and len(tasks) < 2:
        raise HarnessError("--cross needs at least two tasks")
    backend = find_backend(config, config.cache_dir, config.include_path)
    backends = Backends(backend, config, config.cache_dir, config.include_path)
    collector = Collector(backends, Store(config.cache_dir), config.seed)
    served, refused = split_by_refusal(methods, collector)
    variants = {}
    for name, task in ((name, load_task(task, config)) for name, task in tasks.items()):
        splits = assign_splits([example.group for example in task.examples], config.seed, config.folds)
        variants[name] = TaskVariant(task, labeller_of(task, config, config.include_path), splits)
    return RunContext(config, collector, variants, served, refused)


def select_tasks(config: DataConfig, include_path: Sequence[Path]) -> dict[str, Task]:
    config.require_tasks()
    tasks = find_selected(config.tasks, include_path)
    config.check_data_dirs(tasks.values())
    for task in tasks.values():
        find_scorer(config.scorer_of(task), include_path)
    check_writable(config.cache_dir)
    return tasks


def labeller_of(task: TaskData, config: DataConfig, include_path: Sequence[Path]) -> Labeller:
    client = partial(config.gemini_for, public=task.public, cache_dir=config.cache_dir)
    return Labeller(find_scorer(task.scorer, include_path), extractor=client("extract"), judge=client("judge"))


def select_methods(config: MethodsConfig, seed: int = 0) -> list[MethodSpec]:
    """Those that fine-tune come last, so that the others' results are written first."""
    known = find_methods(config.include_path)
    entries = list(_entries(config, known))
    for name in sorted({*config.method_args, *config.sweep} - {entry.method for entry, _ in entries}):
        fault = f"{name} is not among --methods" if name in known else unknown_name("method", name, known)
        raise HarnessError(f"--method_args or --sweep: {fault}")
    specs: dict[tuple[str, str], MethodSpec] = {}
    for entry, by_name in entries:
        for method in _settings(known[entry.method], entry, config, seed):
            if (key := (method.name, method.model_dump_json())) not in specs or by_name:
                specs[key] = MethodSpec(method, by_name)
    return sorted(specs.values(), key=lambda spec: (fine_tunes(spec.method), spec.method.name))


def fine_tunes(method: Method) -> bool:
    return bool(tuned_among(method.needs()))


def split_by_refusal(specs: Sequence[MethodSpec], collector: Collector) -> tuple[list[MethodSpec], dict[str, str]]:
    """Those that can be served, and by name why not the others. It is an error if one was asked for by name."""

    def refusal(method: Method) -> str | None:
        return next(filter(None, map(collector.refusal, method.needs())), None)

    served, refused = [], {}
    for spec in specs:
        method = spec.method
        while (reason := refusal(method)) and (reduced := method.reduced()) is not None:
            log.warning("%s runs with %s here: %s", method.name, reduced.changed_parameters(), reason)
            method = reduced
        if reason is None:
            served.append(replace(spec, method=method))
        elif spec.by_name:
            raise HarnessError(f"{method.name} cannot run on this backend: {reason}")
        else:
            refused[method.name] = reason
    return served, refused


def _entries(config: MethodsConfig, known: Mapping[str, type[Method]]) -> Iterator[tuple[MethodEntry, bool]]:
    for entry in config.methods:
        if entry.method in known:
            yield entry, True
        elif entry.method not in (*BOUNDS, *GROUPS):
            raise unknown_name("method", entry.method, (*known, *BOUNDS, *GROUPS))
        elif entry.args or entry.sweep:
            raise HarnessError(f"{entry.method} takes no parameters; name a method")
        elif entry.method in GROUPS:
            for name, method in known.items():
                if entry.method == "all" or not fine_tunes(method.parse(config.method_args.get(name, {}), name)):
                    yield MethodEntry(method=name), False


def _settings(method: type[Method], entry: MethodEntry, config: MethodsConfig, seed: int) -> Iterator[Method]:
    fixed = config.method_args.get(method.name, {}) | entry.args
    sweep = config.sweep.get(method.name, {}) | entry.sweep
    if twice := config.sweep.get(method.name, {}).keys() & (entry.args | entry.sweep):
        raise HarnessError(f"{method.name}.{min(twice)} is swept, and also set by an entry in methods; keep one")
    if "seed" in fixed | sweep:
        raise HarnessError(f"{method.name}: the seed is the run's; set it with --seed")
    if math.prod(map(len, sweep.values())) > MAX_SETTINGS:
        raise HarnessError(f"the sweep of {method.name} is over the limit of {MAX_SETTINGS:,} settings")
    for values in product(*sweep.values()):
        yield method.parse(fixed | dict(zip(sweep, values, strict=True)) | {"seed": seed}, method.name)
