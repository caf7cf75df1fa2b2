"""Finds task files by name or path, without loading their data or code."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, unknown_name
from harness.core.progress import log
from harness.data.functions import BUILT_IN_TASKS
from harness.data.task import Definition, Task
from harness.data.yaml_file import read_yaml

MAX_INCLUDES = 20
_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class TaskEntry:
    name: str
    description: str
    synthetic: bool
    path: Path


def find_tasks(include_path: Iterable[Path | str] = ()) -> dict[str, TaskEntry]:
    """Every built-in task and every task under the given folders, by name."""
    entries, broken = _scan(_task_files(include_path))
    _warn_of(broken)
    return entries


def find_task(name_or_path: str | Path, include_path: Iterable[Path | str] = ()) -> Task:
    """The validated task of that name, or in that YAML file."""
    name = str(name_or_path)
    if name.lower().endswith(_SUFFIXES):
        return _parse(Path(name).expanduser())
    paths = _task_files(include_path)
    entries, broken = _scan(paths)
    if name in entries:
        return _parse(entries[name].path)
    listed = {entry.path for entry in entries.values()}
    for path in paths:
        if path.stem == name and path not in listed:  # the file is at fault, not the name
            return _parse(path)
    _warn_of(broken)
    raise unknown_name("task", name, entries)


def _parse(path: Path) -> Task:
    values = _with_includes(path, read_yaml(path))
    filled = {key: value for key, value in values.items() if value is not None}
    return Task(path.resolve(), Definition.parse(filled, str(path)))


def _with_includes(path: Path, values: dict[str, Any]) -> dict[str, Any]:
    """A file's own keys replace those of the file that it includes."""
    chain = [path.resolve()]
    while (included := values.pop("include", None)) is not None:
        if not isinstance(included, str):
            raise HarnessError(f"{chain[-1]}: include takes one file or built-in task")
        built_in = BUILT_IN_TASKS / included / f"{included}.yaml"
        target = (built_in if built_in.is_file() else chain[-1].parent / included).resolve()
        if target in chain:
            cycle = " -> ".join(link.name for link in (*chain, target))
            raise HarnessError(f"{path}: the includes form a cycle ({cycle}); remove one")
        if len(chain) > MAX_INCLUDES:
            raise HarnessError(f"{path}: over the limit of {MAX_INCLUDES} nested includes")
        chain.append(target)
        values = read_yaml(target) | values
    return values


def _scan(paths: Iterable[Path]) -> tuple[dict[str, TaskEntry], list[HarnessError]]:
    """The tasks, and the errors of files that cannot be read. One such file does not block the others."""
    entries: dict[str, TaskEntry] = {}
    broken = []
    for path in paths:
        try:
            entry = _entry(path)
        except HarnessError as error:
            broken.append(error)
            continue
        if entry and (other := entries.setdefault(entry.name, entry)) is not entry:
            raise HarnessError(f"two tasks are named {entry.name!r}, in {other.path} and {path}; rename one")
    return dict(sorted(entries.items())), broken


def _entry(path: Path) -> TaskEntry | None:
    values = read_yaml(path)
    if not isinstance(values.get("task"), str):
        return None
    values = _with_includes(path, values)
    description = " ".join(str(values.get("description") or "").split())
    return TaskEntry(values["task"], description, values.get("synthetic") is True, path)


def _warn_of(broken: Iterable[HarnessError]) -> None:
    for error in broken:
        log.warning("skipped a task file: %s", error)


def _task_files(include_path: Iterable[Path | str]) -> list[Path]:
    folders = [BUILT_IN_TASKS, *(Path(folder).expanduser() for folder in include_path)]
    return list(dict.fromkeys(path.resolve() for folder in folders for path in _yaml_files(folder)))


def _yaml_files(folder: Path) -> Iterator[Path]:
    """Names that start with `_` are for including, and hidden ones are not ours."""
    if not folder.is_dir():
        raise HarnessError(f"--include_path {folder} is not a folder")
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(("_", ".")))
        for name in sorted(names):
            if name.lower().endswith(_SUFFIXES) and not name.startswith(("_", ".")):
                yield Path(parent, name)
