"""Finds what extends the harness by looking through modules, so that adding something means adding a file."""

import importlib
import importlib.util
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from harness.core.errors import HarnessError, located, one_line
from harness.core.files import as_paths
from harness.core.hashing import digest
from harness.core.method import Method

ENTRY_POINTS = "harness.plugins"
FILE_MODULES = "harness_plugin_"
LMMS_KEYS = re.compile(rb"^(metric_list|process_results|lmms_eval_specific_kwargs):", re.MULTILINE)
"""They mark a task file of lmms-eval, whose Python files are no plugins, and may be scripts."""

Item = TypeVar("Item")


def find_methods(include_path: Iterable[Path | str] = ()) -> dict[str, type[Method]]:
    """Every built-in, installed and included method, by name."""
    return named_subclasses(Method, "method", [*_modules_in("harness.methods"), *plugin_modules(include_path)])  # type: ignore[type-abstract]


def plugin_modules(include_path: Iterable[Path | str]) -> list[ModuleType]:
    """Those of other packages' entry points, and the Python files in the given folders."""
    installed = [module for name in _installed() for module in _modules_in(name)]
    return [*installed, *(module for folder in as_paths(include_path) for module in _folder_modules(folder))]


def plugin_folders() -> list[Path]:
    """The folders of the entry points that name a package, where task files may lie."""
    return [Path(folder) for name in _installed() for folder in getattr(_import(name), "__path__", ())]


def named_subclasses(
    base: type[Item], kind: str, modules: Iterable[ModuleType], attribute: str = "name"
) -> dict[str, type[Item]]:
    """A class counts if it sets its name itself."""
    found: dict[str, type[Item]] = {}
    for value in (value for module in modules for value in vars(module).values()):
        if isinstance(value, type) and issubclass(value, base) and (name := vars(value).get(attribute)):
            if (other := found.setdefault(name, value)) is not value:
                files = f"{inspect.getfile(other)} and {inspect.getfile(value)}"
                raise HarnessError(f"two {kind}s are named {name!r}, in {files}; rename one")
            if missing := sorted(getattr(value, "__abstractmethods__", ())):
                raise HarnessError(f"the {kind} {name!r} in {inspect.getfile(value)} must define `{missing[0]}`")
    return dict(sorted(found.items()))


def summary(item: type) -> str:
    """The first line of a class's docstring."""
    return inspect.cleandoc(item.__doc__ or "").partition("\n")[0]


def import_file(path: Path) -> ModuleType:
    """Run a user's Python file, once per process."""
    name = FILE_MODULES + digest(str(path.resolve()))[:12]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise HarnessError(f"{path} is not a Python file")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except Exception as error:
            del sys.modules[name]
            raise HarnessError(f"cannot import {path}: {located(error)}") from error
    return sys.modules[name]


def _installed() -> list[str]:
    return sorted({entry.module for entry in entry_points(group=ENTRY_POINTS)})


def _import(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except Exception as error:
        cause = f"{type(error).__name__}: {one_line(error)}"
        raise HarnessError(f"cannot import the plugin {name} ({cause}); repair or uninstall its package") from error


def _modules_in(name: str) -> Iterator[ModuleType]:
    """Modules named with a leading underscore are helpers: they may import torch, so they are left alone."""
    yield (package := _import(name))
    for module in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if not module.name.startswith("_"):
            yield _import(f"{name}.{module.name}")


def _folder_modules(folder: Path) -> Iterator[ModuleType]:
    if not folder.is_dir():
        raise HarnessError(f"--include_path {folder} is not a folder")
    paths = sorted(folder.glob("[!_.]*.py"))
    if any(LMMS_KEYS.search(path.read_bytes()) for path in folder.glob("*yaml") if path.is_file()):
        paths = [path for path in paths if b"import harness" in (code := path.read_bytes()) or b"from harness" in code]
    yield from map(import_file, paths)
