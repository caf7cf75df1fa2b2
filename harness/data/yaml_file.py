"""Reads YAML that a user wrote, with its `!function`s, refusing duplicate keys and anything huge."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Any

import yaml

from harness.core.errors import HarnessError, one_line, unknown_name
from harness.core.files import read_text

BUILT_IN_TASKS = Path(str(files("harness.tasks"))).resolve()

MAX_BYTES = 100_000
MAX_DEPTH = 20
MAX_VALUES = 10_000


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


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's keys and values. `!function` gives a `Function`, and runs nothing."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise HarnessError(f"{path} is over the limit of {MAX_BYTES:,} bytes")
    try:
        values = _Loader(read_text(path), path.resolve().parent).get_single_data()
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise HarnessError(f"{path}{line}: {_explain(error)}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise HarnessError(f"{path}: {one_line(error)}") from error
    except RecursionError as error:
        raise HarnessError(f"{path}: nested deeper than the limit of {MAX_DEPTH} levels") from error
    if not isinstance(values, dict):
        raise HarnessError(f"{path} must hold `key: value` lines")
    return values


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str, folder: Path) -> None:
        super().__init__(text)
        self.folder = folder

    def construct_document(self, node: yaml.Node) -> Any:
        _check_tree(node)
        return super().construct_document(node)


def _construct_function(loader: _Loader, node: yaml.Node) -> Function:
    *module, name = str(node.value).split(".")
    if not module or not all(part.replace("-", "_").isidentifier() for part in (*module, name)):
        raise _problem("write a function as `!function module.name`", node)
    return Function(loader.folder, ".".join(module), name)


_Loader.add_constructor("!function", _construct_function)


def _check_tree(root: yaml.Node) -> None:
    """Aliases are followed, so a small file that expands into a huge one is refused too."""
    pending, values = [(root, 0)], 1
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise _problem(f"nested deeper than the limit of {MAX_DEPTH} levels", node)
        children = _children(node)
        if (values := values + len(children)) > MAX_VALUES:
            raise _problem(f"over the limit of {MAX_VALUES:,} values", node)
        pending += [(child, depth + 1) for child in children]


def _children(node: yaml.Node) -> list[yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        return list(node.value) if isinstance(node, yaml.SequenceNode) else []
    seen = set()
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _problem("a key must be plain text; put quotes around a value that starts with {{", key)
        if key.value in seen:
            raise _problem(f"the key {key.value!r} is given twice; remove one", key)
        seen.add(key.value)
    return [value for _, value in node.value]


def _problem(message: str, node: yaml.Node) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=message, problem_mark=node.start_mark)


def _explain(error: yaml.MarkedYAMLError) -> str:
    if "'\\t'" in str(error.problem):
        return "YAML allows no tab here; use spaces"
    if "mapping values are not allowed" in str(error.problem):
        return "check the indent, put a plain space after each key's colon, and quote text that holds ': '"
    return ", ".join(filter(None, (error.context, error.problem)))
