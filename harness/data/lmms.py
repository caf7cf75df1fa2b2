"""The task files of lmms-eval: finding and reading them, and all that would keep one from running here."""

import importlib
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, one_line
from harness.core.example import MAX_NEW_TOKENS
from harness.data.task import BUILT_IN_TASKS, OWN_SCORER, Definition, Function, Task, read_yaml

PACKAGE = "lmms_eval"
OWN_KEYS = {"metric_list", "process_results", "lmms_eval_specific_kwargs", "doc_to_messages", "filter_list"}
GROUP_KEYS = ("aggregate_metric_list", "metadata", "group_alias")
"""Of its group files. They say only how to print."""
PLAIN_METRICS = ("anls", "exact_match")
"""Those that are computed here, for a task with no `process_results`."""
UNSCORED = ("submission", "bypass")
MAX_INCLUDES = 20

Config = Mapping[str, Any]


def read(path: Path) -> Config | None:
    """The keys of such a task file, with those that it includes. `None` for any other file, even a broken one."""
    if path.is_relative_to(BUILT_IN_TASKS):
        return None
    try:
        config = _merged(path, MAX_INCLUDES)
    except HarnessError:
        return None
    is_theirs = config.keys() & OWN_KEYS or package_of(path)
    return config if is_theirs and isinstance(config.get("task"), str) and "scorer" not in config else None


def _merged(path: Path, depth: int) -> dict[str, Any]:
    own, merged = read_yaml(path, may_repeat=True), dict[str, Any]()
    included = own.pop("include", None) or []
    for name in included if isinstance(included, list) else [included]:
        if not depth:
            raise HarnessError(f"{path}: too many includes")
        merged |= _merged(path.parent / str(name), (depth - 1) // (len(included) if isinstance(included, list) else 1))
    return merged | own


def task_of(path: Path, config: Config) -> Task:
    name = re.sub(r"[^\w.-]+", "_", config["task"]).strip("_.-")
    keys = {"task": name, "scorer": OWN_SCORER} | dict.fromkeys(("doc_to_visual", "doc_to_text", "doc_to_target"), "")
    return Task(path.resolve(), Definition.parse(keys, str(path)), lmms=config)


def installed(name: str) -> Path | None:
    """The file of that task or group in lmms-eval's package, if that is installed."""
    named = re.compile(
        rb"^(task|group) *: *([\"']?)" + re.escape(name.encode(errors="replace")) + rb"\2\s*$", re.MULTILINE
    )
    files = sorted((package / "tasks").rglob("*.yaml")) if (package := _installed_package()) else []
    return next((path for path in files if named.search(path.read_bytes())), None)


def package_of(path: Path) -> Path | None:
    """The folder of lmms-eval's package, if the file lies in one."""
    return next((each for each in path.resolve().parents if each.name == PACKAGE), None)


def _installed_package() -> Path | None:
    spec = find_spec(PACKAGE)
    return Path(next(iter(spec.submodule_search_locations))) if spec and spec.submodule_search_locations else None


@contextmanager
def importable(path: Path) -> Iterator[None]:
    """Lets a task's code import lmms-eval's helpers, without the many libraries that its `tasks` would load."""
    package, added = package_of(path) or _installed_package(), []
    for name, folder in {PACKAGE: package, f"{PACKAGE}.tasks": package / "tasks"}.items() if package else ():
        if name not in sys.modules:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [str(folder)]
            sys.modules[name] = module_from_spec(spec)
            added.append(name)
    try:
        yield
    finally:
        for name in added:
            del sys.modules[name]


def resolve(function: Function) -> Callable[..., Any]:
    """A module is a file beside the task's, or else one that can be imported. Call it where that is `importable`."""
    if function.folder.joinpath(*function.module.split(".")).with_suffix(".py").is_file():
        return function.resolve()
    try:
        return getattr(importlib.import_module(function.module), function.name)  # type: ignore[no-any-return]
    except Exception as error:
        raise HarnessError(f"{function}: {type(error).__name__}: {one_line(error)}") from error


def metrics_of(config: Config) -> list[Config]:
    """Those that may say how right one answer is, in their order."""
    listed = (each for each in config.get("metric_list") or () if isinstance(each, dict))
    return [each for each in listed if each.get("metric") not in UNSCORED and each.get("higher_is_better") is not False]


def decoding(config: Config) -> dict[str, Any]:
    given = _generation(config)
    until = given.get("until") or given.get("stop_sequences") or []
    length = given.get("max_new_tokens") or given.get("max_gen_toks")
    found = {"until": [*filter(None, [until] if isinstance(until, str) else until)]}
    found["max_new_tokens"] = length and min(int(length), MAX_NEW_TOKENS)  # type: ignore[assignment]
    return {name: value for name, value in found.items() if value}


def _generation(config: Config) -> Config:
    by_model = config.get("model_specific_generation_kwargs") or {}
    return {**(config.get("generation_kwargs") or {}), **(by_model.get("default") or {})}


def obstacles(task: Task, config: Config, *, scored: bool) -> list[str]:
    """All that can be told before its data is read. Unless it is `scored` by its own code, that plays no part."""
    generation, kind = _generation(config), config.get("output_type") or "generate_until"
    is_sampled = float(generation.get("temperature") or 0) > 0 and generation.get("do_sample") is not False
    faults = {
        f"its output_type is {kind}, and only generate_until has an answer to judge": kind != "generate_until",
        "it has no doc_to_visual, so no image": not config.get("doc_to_visual"),
        "it is about videos": (config.get("dataset_kwargs") or {}).get("video"),
        "it is a Python class": config.get("class"),
        "it puts examples before each question (num_fewshot)": config.get("num_fewshot"),
        "it asks each question several times (repeats)": (config.get("repeats") or 1) > 1,
        "it samples its answers, and here they are greedy": is_sampled,
        "it uses beam search": (generation.get("num_beams") or 1) > 1,
        "it sets a repetition_penalty": (generation.get("repetition_penalty") or 1) != 1,
    }
    if scored:
        plain = any(each.get("metric") in PLAIN_METRICS for each in metrics_of(config))
        hint = "add --scorer NAME or --predict_only"
        faults[f"it scores no single answer, and only writes a submission; {hint}"] = config.get(
            "metric_list"
        ) and not metrics_of(config)
        faults[f"it has no process_results, and no metric among {' and '.join(PLAIN_METRICS)}; {hint}"] = not (
            config.get("process_results") or plain
        )
        faults[f"it scores each answer against the whole dataset (full_docs); {hint}"] = config.get("full_docs")
    return [fault for fault, holds in faults.items() if holds] + _import_faults(task, config)


def _import_faults(task: Task, config: Config) -> list[str]:
    names = ("doc_to_visual", "doc_to_text", "doc_to_target", "process_docs", "process_results")
    functions = {(own.folder, own.module): own for name in names if isinstance(own := config.get(name), Function)}
    faults = []
    for function in functions.values():
        try:
            with importable(task.path):
                resolve(function)
        except HarnessError as error:
            missing = error.__cause__.name if isinstance(error.__cause__, ModuleNotFoundError) else None
            package = (missing or "").partition(".")[0].replace(PACKAGE, "lmms-eval (`pip install --no-deps` will do)")
            faults.append(f"its code needs {package}, which is not installed" if missing else str(error))
    return list(dict.fromkeys(faults))
