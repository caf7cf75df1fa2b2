"""Finds methods by looking through modules, so that adding one means adding a file."""

import importlib
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from harness.core.errors import HarnessError, one_line
from harness.core.hashing import digest
from harness.core.method import Method


def find_methods(include_path: Iterable[Path] = ()) -> dict[str, type[Method]]:
    """Every method in `methods/` and in the Python files of the given folders, by name."""
    found: dict[str, type[Method]] = {}
    for module in (*_package_modules("harness.methods"), *_folder_modules(include_path)):
        for method in filter(_is_method, vars(module).values()):
            if (other := found.setdefault(method.name, method)) is not method:
                raise HarnessError(
                    f"two methods are named {method.name!r}, in {inspect.getfile(other)} and "
                    f"{inspect.getfile(method)}; rename one"
                )
    return dict(sorted(found.items()))


def import_file(path: Path) -> ModuleType:
    """Run a user's Python file, once per process."""
    name = f"harness_plugin_{digest(str(path.resolve()))[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise HarnessError(f"{path} is not a Python file")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except Exception as error:
            del sys.modules[name]
            raise HarnessError(f"cannot import {path}: {type(error).__name__}: {one_line(error)}") from error
    return sys.modules[name]


def _is_method(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Method) and "name" in vars(value)


def _package_modules(package: str) -> Iterator[ModuleType]:
    """Modules named with a leading underscore are helpers: they may import torch, so they are left alone."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        if not module.name.startswith("_"):
            yield importlib.import_module(f"{package}.{module.name}")


def _folder_modules(folders: Iterable[Path]) -> Iterator[ModuleType]:
    for folder in folders:
        if not folder.is_dir():
            raise HarnessError(f"--include_path {folder} is not a folder")
        yield from (import_file(path) for path in sorted(folder.glob("[!_.]*.py")))
