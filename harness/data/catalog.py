"""Finds tasks and groups by name or path, without loading their data or code."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from harness.core.errors import HarnessError, unknown_name
from harness.core.files import as_paths
from harness.core.progress import log
from harness.core.registry import plugin_folders
from harness.core.schema import Settings
from harness.data import lmms
from harness.data.sheets import READERS
from harness.data.tables import table_task
from harness.data.task import BUILT_IN_TASKS, Definition, Name, Names, Task, Texts, read_yaml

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


class Group(Settings):
    """The keys of a group file."""

    group: Name
    description: Annotated[str, AfterValidator(lambda text: " ".join(text.split()))] = ""
    task: Annotated[Texts, Field(min_length=1)]
    """Names, or paths relative to the group's file."""


def find_tasks(include_path: Iterable[Path | str] = ()) -> dict[str, TaskEntry]:
    """Every built-in or installed task, and every task under the given folders, by name."""
    catalog = Catalog(include_path)
    catalog.warn_of_broken()
    return catalog.tasks


def find_task(name_or_path: str | Path, include_path: Iterable[Path | str] = ()) -> Task:
    """The validated task of that name or alias, or in that YAML file or table."""
    found = _parse(Catalog(include_path).locate(str(name_or_path)))
    if isinstance(found, Group):
        raise HarnessError(f"{found.group} is a group; name one of its tasks: {', '.join(found.task)}")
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
        self._paths: dict[str, Path] = {}
        self._unlisted: dict[str, Path] = {}
        self._broken: list[HarnessError] = []
        self._twice: dict[str, Path] = {}
        entries = sorted(dict(pair for path in _task_files(include_path) for pair in self._add(path).items()).items())
        self.groups = {name: entry for name, entry in entries if isinstance(entry, Group)}
        self.tasks = {name: entry for name, entry in entries if isinstance(entry, TaskEntry) and name == entry.name}
        self.aliases = {name: entry for name, entry in entries if isinstance(entry, TaskEntry) and name != entry.name}

    def locate(self, name: str) -> Path:
        if _is_path(name):
            return Path(name).expanduser()
        if name in self._twice:
            raise HarnessError(
                f"two tasks are named {name!r}; give the path {self._twice[name]} or {self._paths[name]}"
            )
        if path := self._paths.get(name) or self._unlisted.get(name):  # an unlisted file says what is wrong with it
            return path
        if path := lmms.installed(name):
            return path
        if Path(name).suffix and os.path.isfile(name):  # noqa: PTH113, as Path's own raises for an overlong name
            raise HarnessError(f"{name} is neither a task file nor a table; save it as one of {' '.join(READERS)}")
        self.warn_of_broken()
        raise unknown_name("task", name, self._paths)

    def expand(self, names: Iterable[str]) -> Iterator[tuple[str, Task]]:
        """Each task with its own name or its path. A group is opened once, so a cycle of them ends."""
        pending, opened = list(names)[::-1], set()
        while pending:
            name = pending.pop()
            found = _parse(path := self.locate(name))
            if isinstance(found, Task):
                yield name if _is_path(name) else found.name, found
            elif (path := path.resolve()) not in opened:
                opened.add(path)
                members = (str(path.parent / Path(one).expanduser()) if _is_path(one) else one for one in found.task)
                pending += [*members][::-1]

    def warn_of_broken(self) -> None:
        for error in self._broken:
            log.warning("skipped a task file: %s", error)

    def _add(self, path: Path) -> Mapping[str, TaskEntry | Group]:
        try:
            entries = _entries(path)
        except HarnessError as error:
            self._broken.append(error)
            entries = {}
        if not entries:
            self._unlisted.setdefault(path.stem, path)
        for name in entries:
            if (other := self._paths.setdefault(name, path)) != path and (lmms.read(path) or lmms.package_of(path)):
                self._twice |= {} if other.is_relative_to(BUILT_IN_TASKS) else {name: other}
                self._paths[name] = path  # it may have the name of a built-in task, and then it is the one meant
            elif other != path:
                raise HarnessError(f"two tasks are named {name!r}, in {other} and {path}; rename one")
        return entries


def _is_path(name: str) -> bool:
    return Path(name).suffix.lower() in (*_SUFFIXES, *READERS)


def _parse(path: Path) -> Task | Group:
    if path.suffix.lower() in READERS:
        return table_task(path)
    if foreign := lmms.read(path):
        return lmms.task_of(path, foreign)
    values = read_yaml(path)
    return _group(path, values) or Task(path.resolve(), Definition.parse(_with_includes(path, values), str(path)))


def _entries(path: Path) -> Mapping[str, TaskEntry | Group]:
    """Under each name that the file gives. Only a task's names are validated."""
    if foreign := lmms.read(path):
        return {(name := lmms.task_of(path, foreign).name): TaskEntry(name, (), "From lmms-eval.", False, path)}
    values = read_yaml(path)
    if group := _group(path, values):
        return {group.group: group}
    if not isinstance(values.get("task"), str):
        return {}
    values = _with_includes(path, values)
    names = Names.parse({key: values[key] for key in values.keys() & Names.model_fields}, str(path))
    description = " ".join(str(values.get("description", "")).split())
    entry = TaskEntry(names.task, names.aliases, description, values.get("synthetic") is True, path)
    return dict.fromkeys((names.task, *names.aliases), entry)


def _group(path: Path, values: dict[str, Any]) -> Group | None:
    """In a task's own file, `group` is more likely a slip for `group_by`."""
    is_group = "group" in values and "task" in values and not any(str(key).startswith(_TASK_KEYS) for key in values)
    return (
        Group.parse({key: own for key, own in _filled(values).items() if key not in lmms.GROUP_KEYS}, str(path))
        if is_group
        else None
    )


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
    return _filled(values)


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
