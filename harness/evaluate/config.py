"""A run's settings, from flags, a YAML file or Python, and the methods, tasks and backend that they select."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field

from harness.core.errors import HarnessError, unknown_name
from harness.core.files import check_writable, shareable_path
from harness.core.method import Method
from harness.core.progress import log
from harness.core.registry import find_methods
from harness.core.schema import Settings
from harness.core.tuning import tuned_among
from harness.data import Selection, Task, TaskData, assign_splits, find_selected, load_task
from harness.data.selection import Folder
from harness.data.task import read_yaml
from harness.evaluate.dataset import TaskVariant
from harness.evaluate.fit import BOUNDS
from harness.evidence import Backends, Collector, Store
from harness.models import ModelConfig, find_backend
from harness.scoring import Labeller, find_scorer

GROUPS = ("all", "fast")
LEAVE_ONE_OUT = "leave_one_out"
MAX_FOLDS = 20
MAX_SETTINGS = 1000
_PATH_FLAGS = ("tasks", "include_path", "data_dir", "questions")


def listed(value: Any) -> Any:
    """One name, or names with commas between them, may stand for a list."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    value = [value] if isinstance(value, Path) else value
    return [str(part) if isinstance(part, Path) else part for part in value] if isinstance(value, list) else value


def _entries(value: Any) -> Any:
    value = listed(value)
    return [{"method": each} if isinstance(each, str) else each for each in value] if isinstance(value, list) else value


Sweep = dict[str, Annotated[list[Any], Field(min_length=1)]]


class MethodEntry(Settings):
    """A name, or one setting of a method, or every combination of some values."""

    method: str
    args: dict[str, Any] = {}
    sweep: Sweep = {}


class DataConfig(Selection):
    """The questions, and who labels their answers."""

    tasks: Annotated[list[str], BeforeValidator(listed)] = []


class PluginConfig(Settings):
    """Where more methods and the like are found, and the parameters of any."""

    include_path: Annotated[list[Folder], BeforeValidator(listed)] = []
    method_args: dict[str, dict[str, Any]] = {}
    """By method, for each of its entries."""


class MethodsConfig(PluginConfig):
    """The methods that are compared, and where their results go. A bundle leaves these open."""

    methods: Annotated[list[MethodEntry], BeforeValidator(_entries), Field(min_length=1)] = [MethodEntry(method="all")]
    sweep: dict[str, Sweep] = {}
    output_path: Folder = Path("runs")
    log_samples: bool = False
    bundle: Folder | None = None


class RunConfig(DataConfig, ModelConfig, MethodsConfig):
    folds: int = Field(1, ge=1, le=MAX_FOLDS)
    cross: bool | Literal["leave_one_out"] = False
    perturb: Annotated[list[str], BeforeValidator(listed)] = []
    export: Folder | None = None

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any], file: Path | None = None) -> Self:
        """Flags win over the file, key by key within `model_args` and the like."""
        values = {key: value for key, value in read_yaml(file).items() if value is not None} if file else {}
        return cls.parse(_merged(values, flags), f"{file} with the flags" if file else "flags")

    def shareable(self) -> dict[str, Any]:
        """The settings that decide the questions and their splits, with no path of this machine."""
        shown = {*DataConfig.model_fields, "folds", "include_path"} - {"cache_dir"}
        return with_paths(self.model_dump(mode="json", include=shown, exclude_defaults=True), shareable_path)


def with_paths(flags: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """The flags, with `change` applied to each path in them."""

    def changed(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: change(path) for name, path in value.items()}
        return [*map(change, value)] if isinstance(value, list) else value and change(value)

    return {key: changed(value) if key in _PATH_FLAGS else value for key, value in flags.items()}


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    both = {key for key, value in changes.items() if isinstance(value, dict) and isinstance(base.get(key), dict)}
    return {**base, **changes, **{key: _merged(base[key], changes[key]) for key in both}}


class MethodSpec(NamedTuple):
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
    methods, tasks = select_methods(config), _select_tasks(config)
    if config.cross and len(tasks) < 2:
        raise HarnessError("--cross needs at least two tasks")
    backend = find_backend(config, config.cache_dir, config.include_path)
    backends = Backends(backend, config, config.cache_dir, config.include_path)
    collector = Collector(backends, Store(config.cache_dir), config.seed)
    served, refused = split_by_refusal(methods, collector)
    variants = {name: _variant(load_task(task, config), config) for name, task in tasks.items()}
    return RunContext(config, collector, variants, served, refused)


def _select_tasks(config: RunConfig) -> dict[str, Task]:
    if not config.tasks:
        raise HarnessError("name a task with --tasks; `harness ls tasks` lists them")
    tasks = find_selected(config.tasks, config.include_path)
    config.check_data_dirs(tasks.values())
    for task in tasks.values():
        find_scorer(config.scorer_of(task), config.include_path)
    check_writable(config.cache_dir)
    return tasks


def _variant(task: TaskData, config: RunConfig) -> TaskVariant:
    client = partial(config.gemini_for, public=task.public, cache_dir=config.cache_dir)
    labeller = Labeller(
        find_scorer(task.scorer, config.include_path), extractor=client("extract"), judge=client("judge")
    )
    splits = assign_splits([example.group for example in task.examples], config.seed, config.folds)
    return TaskVariant(task, labeller, splits)


def select_methods(config: RunConfig) -> list[MethodSpec]:
    """Those that fine-tune come last, so that the others' results are written first."""
    known = find_methods(config.include_path)
    entries = list(_expanded(config, known))
    for name in sorted({*config.method_args, *config.sweep} - {entry.method for entry, _ in entries}):
        fault = f"{name} is not among --methods" if name in known else unknown_name("method", name, known)
        raise HarnessError(f"--method_args or --sweep: {fault}")
    specs: dict[tuple[str, str], MethodSpec] = {}
    for entry, by_name in entries:
        for method in _settings(known[entry.method], entry, config):
            if unset := method.unset():
                raise HarnessError(f"{method.name} needs its {unset}; add --method_args {method.name}.{unset}=…")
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
            served.append(spec._replace(method=method))
        elif spec.by_name:
            raise HarnessError(f"{method.name} cannot run on this backend: {reason}")
        else:
            refused[method.name] = reason
    return served, refused


def _expanded(config: RunConfig, known: Mapping[str, type[Method]]) -> Iterator[tuple[MethodEntry, bool]]:
    for entry in config.methods:
        if entry.method in known:
            yield entry, True
        elif entry.method not in (*BOUNDS, *GROUPS):
            raise unknown_name("method", entry.method, (*known, *BOUNDS, *GROUPS))
        elif entry.args or entry.sweep:
            raise HarnessError(f"{entry.method} takes no parameters; name a method")
        elif entry.method in GROUPS:
            for name, method in known.items():
                if _in_group(entry.method, next(_settings(method, MethodEntry(method=name), config))):
                    yield MethodEntry(method=name), False


def _in_group(group: str, method: Method) -> bool:
    if method.unset():
        return False
    return group == "all" or not (fine_tunes(method) or any(need.reads_again for need in method.needs()))


def _settings(method: type[Method], entry: MethodEntry, config: RunConfig) -> Iterator[Method]:
    fixed = config.method_args.get(method.name, {}) | entry.args
    sweep = config.sweep.get(method.name, {}) | entry.sweep
    if twice := config.sweep.get(method.name, {}).keys() & (entry.args | entry.sweep):
        raise HarnessError(f"{method.name}.{min(twice)} is swept, and also set by an entry in methods; keep one")
    if "seed" in fixed | sweep:
        raise HarnessError(f"{method.name}: the seed is the run's; set it with --seed")
    if math.prod(map(len, sweep.values())) > MAX_SETTINGS:
        raise HarnessError(f"the sweep of {method.name} is over the limit of {MAX_SETTINGS:,} settings")
    for values in product(*sweep.values()):
        yield method.parse(fixed | dict(zip(sweep, values, strict=True)) | {"seed": config.seed}, method.name)
