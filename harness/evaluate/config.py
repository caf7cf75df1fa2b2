"""Every setting of a run, from flags, a YAML file or Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from harness.core.errors import HarnessError
from harness.core.files import shareable_path
from harness.core.schema import Settings
from harness.data import Selection
from harness.data.selection import Folder
from harness.data.task import read_yaml
from harness.models import ModelChoice

MAX_FOLDS = 20
MACHINE_SETTINGS = {
    "output_path",
    "cache_dir",
    "device",
    "batch_size",
    "log_samples",
    "workers",
    "ray_address",
    "export",
}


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


class RunConfig(Selection, ModelChoice):
    tasks: Annotated[list[str], BeforeValidator(listed)] = []
    methods: Annotated[list[MethodEntry], BeforeValidator(_entries), Field(min_length=1)] = [MethodEntry(method="all")]
    method_args: dict[str, dict[str, Any]] = {}
    sweep: dict[str, Sweep] = {}
    """Both are by method, and apply to each of its entries."""
    folds: int = Field(1, ge=1, le=MAX_FOLDS)
    cross: bool = False
    perturb: Annotated[list[str], BeforeValidator(listed)] = []
    include_path: Annotated[list[Folder], BeforeValidator(listed)] = []
    output_path: Folder = Path("runs")
    log_samples: bool = False
    bundle: Folder | None = None
    export: Folder | None = None

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any], file: Path | None = None) -> Self:
        """Flags win over the file, key by key within `model_args` and the like."""
        values = {key: value for key, value in read_yaml(file).items() if value is not None} if file else {}
        return cls.parse(_merged(values, flags), f"{file} with the flags" if file else "flags")

    def require_tasks(self) -> None:
        if not self.tasks:
            raise HarnessError("name a task with --tasks; `harness ls tasks` lists them")

    def shareable(self) -> dict[str, Any]:
        """The settings that decide the answers, less the model's, which its backend gives in a safe form."""
        per_result = {"model", "model_args", "sampler", "methods", "method_args", "sweep", "cross", "perturb", "bundle"}
        values = self.model_dump(mode="json", exclude=MACHINE_SETTINGS | per_result, exclude_defaults=True)
        return values | {
            key: _shareable(values[key]) for key in values.keys() & {"tasks", "include_path", "data_dir", "questions"}
        }


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    both = {key for key, value in changes.items() if isinstance(value, dict) and isinstance(base.get(key), dict)}
    return {**base, **changes, **{key: _merged(base[key], changes[key]) for key in both}}


def _shareable(paths: Any) -> Any:
    if isinstance(paths, dict):
        return {name: shareable_path(path) for name, path in paths.items()}
    return [*map(shareable_path, paths)] if isinstance(paths, list) else shareable_path(paths)
