"""Finds tasks and groups by name or path, without loading their data or code."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, unknown_name
from harness.core.files import as_paths
from harness.core.progress import log
from harness.core.registry import plugin_folders
from harness.data.sheets import READERS
from harness.data.tables import table_task
from harness.data.task import BUILT_IN_TASKS, Definition, Group, Names, Task, read_yaml

MAX_INCLUDES = 20
_SUFFIXES = (".yaml", ".yml")
_TASK_KEYS = ("doc_to_", "include")


@dataclass(frozen=True)
class TaskEntry:
    name: str
    aliases: tuple[str, ...]
    description: str
    synthetic: bool
    path: Path


@dataclass(frozen=True)
class GroupEntry:
    name: str
    description: str
    tasks: tuple[str, ...]
    """Names, or paths relative to the group's file."""
    path: Path


def find_tasks(include_path: Iterable[Path | str] = ()) -> dict[str, TaskEntry]:
    """Every built-in or installed task, and every task under the given folders, by name."""
    catalog = Catalog(include_path)
    catalog.warn_of_broken()
    return catalog.tasks


def find_task(name_or_path: str | Path, include_path: Iterable[Path | str] = ()) -> Task:
    """The validated task of that name or alias, or in that YAML file or table."""
    found = Catalog(include_path).find(str(name_or_path))
    if isinstance(found, GroupEntry):
        raise HarnessError(f"{found.name} is a group; name one of its tasks: {', '.join(found.tasks)}")
    return found


def find_selected(names: Iterable[str | Path], include_path: Iterable[Path | str] = ()) -> dict[str, Task]:
    """The tasks that `--tasks` names, each once. A key is a name or path that selects that one task again."""
    selected: dict[str, tuple[str, Task]] = {}
    for key, task in Catalog(include_path).expand(map(str, names)):
        other_key, other = selected.setdefault(task.name, (key, task))
        if other.path != task.path:
            raise HarnessError(f"{other_key} and {key} are both named {task.name!r}; rename one")
    return dict(selected.values())


class Catalog:
    """The built-in files and those under the given folders. One that cannot be read does not block the others."""

    def __init__(self, include_path: Iterable[Path | str] = ()) -> None:
        self._entries: dict[str, TaskEntry | GroupEntry] = {}
        self._unlisted: dict[str, Path] = {}
        self._broken: list[HarnessError] = []
        for path in _task_files(include_path):
            self._add(path)
        entries = sorted(self._entries.items())
        self.groups = {name: entry for name, entry in entries if isinstance(entry, GroupEntry)}
        self.tasks = {name: entry for name, entry in entries if isinstance(entry, TaskEntry) and name == entry.name}
        self.aliases = {name: entry for name, entry in entries if isinstance(entry, TaskEntry) and name != entry.name}

    def find(self, name: str) -> Task | GroupEntry:
        if _is_path(name):
            return _parse(Path(name).expanduser())
        if name in self._entries:
            return _parse(self._entries[name].path)
        if name in self._unlisted:  # the file is at fault, not the name
            return _parse(self._unlisted[name])
        if Path(name).suffix and os.path.isfile(name):  # noqa: PTH113, as Path's own raises for an overlong name
            raise HarnessError(f"{name} is neither a task file nor a table; save it as one of {' '.join(READERS)}")
        self.warn_of_broken()
        raise unknown_name("task", name, self._entries)

    def expand(self, names: Iterable[str]) -> Iterator[tuple[str, Task]]:
        """Each task with its own name or its path. A group is opened once, so a cycle of them ends."""
        pending, opened = list(names)[::-1], set()
        while pending:
            name = pending.pop()
            found = self.find(name)
            if isinstance(found, Task):
                yield name if _is_path(name) else found.name, found
            elif found.path not in opened:
                opened.add(found.path)
                folder = found.path.parent
                pending += [str(folder / Path(one).expanduser()) if _is_path(one) else one for one in found.tasks[::-1]]

    def warn_of_broken(self) -> None:
        for error in self._broken:
            log.warning("skipped a task file: %s", error)

    def _add(self, path: Path) -> None:
        entry = None
        try:
            entry = _entry(path)
        except HarnessError as error:
            self._broken.append(error)
        if entry is None:
            self._unlisted.setdefault(path.stem, path)
            return
        for name in (entry.name, *(entry.aliases if isinstance(entry, TaskEntry) else ())):
            if (other := self._entries.setdefault(name, entry)) is not entry:
                raise HarnessError(f"two tasks are named {name!r}, in {other.path} and {path}; rename one")


def _is_path(name: str) -> bool:
    return Path(name).suffix.lower() in (*_SUFFIXES, *READERS)


def _parse(path: Path) -> Task | GroupEntry:
    if path.suffix.lower() in READERS:
        return table_task(path)
    values = read_yaml(path)
    if _is_group(values):
        return _group(path, values)
    return Task(path.resolve(), Definition.parse(_filled(_with_includes(path, values)), str(path)))


def _entry(path: Path) -> TaskEntry | GroupEntry | None:
    values = read_yaml(path)
    if _is_group(values):
        return _group(path, values)
    if not isinstance(values.get("task"), str):
        return None
    values = _filled(_with_includes(path, values))
    names = Names.parse({key: values[key] for key in values.keys() & Names.model_fields}, str(path))
    description = " ".join(str(values.get("description", "")).split())
    return TaskEntry(names.task, names.aliases, description, values.get("synthetic") is True, path)


def _is_group(values: dict[str, Any]) -> bool:
    """In a task's own file, `group` is more likely a slip for `group_by`."""
    return "group" in values and "task" in values and not any(str(key).startswith(_TASK_KEYS) for key in values)


def _group(path: Path, values: dict[str, Any]) -> GroupEntry:
    group = Group.parse(_filled(values), str(path))
    return GroupEntry(group.group, " ".join(group.description.split()), group.task, path.resolve())


def _filled(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _with_includes(path: Path, values: dict[str, Any]) -> dict[str, Any]:
    """A file's own keys replace those of the file that it includes, whose aliases stay with it."""
    chain = [path.resolve()]
    while (included := values.pop("include", None)) is not None:
        if not isinstance(included, str):
            raise HarnessError(f"{chain[-1]}: include takes one file or built-in task")
        built_in = (file for file in _yaml_files(BUILT_IN_TASKS) if file.stem == included)
        target = next(built_in, chain[-1].parent / included).resolve()
        if target in chain:
            cycle = " -> ".join(link.name for link in (*chain, target))
            raise HarnessError(f"{path}: the includes form a cycle ({cycle}); remove one")
        if len(chain) > MAX_INCLUDES:
            raise HarnessError(f"{path}: over the limit of {MAX_INCLUDES} nested includes")
        chain.append(target)
        values = read_yaml(target) | {"aliases": None} | values
    return values


def _task_files(include_path: Iterable[Path | str]) -> list[Path]:
    folders = [BUILT_IN_TASKS, *plugin_folders(), *as_paths(include_path)]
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
