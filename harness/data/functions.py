"""`!function module.name` in a task file: Python beside the file, imported only when the task is loaded."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.core.errors import HarnessError, unknown_name

BUILT_IN_TASKS = Path(str(files("harness.tasks"))).resolve()


@dataclass(frozen=True)
class Function:
    folder: Path
    module: str
    name: str

    def __str__(self) -> str:
        return f"!function {self.module}.{self.name}"

    def resolve(self) -> Callable[..., Any]:
        found = {name: value for name, value in vars(self._import()).items() if callable(value)}
        if self.name not in found:
            raise HarnessError(f"{self}: {unknown_name('function', self.name, found)}")
        return found[self.name]  # type: ignore[no-any-return]

    def _import(self) -> ModuleType:
        from harness.core.registry import import_file

        path = self.folder.joinpath(*self.module.split(".")).with_suffix(".py")
        if not path.is_file():
            raise HarnessError(f"{self}: there is no file {path}")
        if self.folder.is_relative_to(BUILT_IN_TASKS):
            package = self.folder.relative_to(BUILT_IN_TASKS).parts
            return importlib.import_module(".".join(("harness.tasks", *package, self.module)))
        return import_file(path)
