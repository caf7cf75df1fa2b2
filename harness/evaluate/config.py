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
from harness.models import ModelConfig

MAX_FOLDS = 20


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

    def require_tasks(self) -> None:
        if not self.tasks:
            raise HarnessError("name a task with --tasks; `harness ls tasks` lists them")


class PluginConfig(Settings):
    """Where more methods and the like are found, and the parameters of any."""

    include_path: Annotated[list[Folder], BeforeValidator(listed)] = []
    method_args: dict[str, dict[str, Any]] = {}
    """By method, for each of its entries."""


class ProtocolConfig(Settings):
    folds: int = Field(1, ge=1, le=MAX_FOLDS)
    cross: bool = False
    perturb: Annotated[list[str], BeforeValidator(listed)] = []


class MethodsConfig(PluginConfig):
    """The methods that are compared, and where their results go. A bundle leaves these open."""

    methods: Annotated[list[MethodEntry], BeforeValidator(_entries), Field(min_length=1)] = [MethodEntry(method="all")]
    sweep: dict[str, Sweep] = {}
    output_path: Folder = Path("runs")
    log_samples: bool = False
    bundle: Folder | None = None


class RunConfig(DataConfig, ModelConfig, ProtocolConfig, MethodsConfig):
    export: Folder | None = None

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any], file: Path | None = None) -> Self:
        """Flags win over the file, key by key within `model_args` and the like."""
        values = {key: value for key, value in read_yaml(file).items() if value is not None} if file else {}
        return cls.parse(_merged(values, flags), f"{file} with the flags" if file else "flags")

    def shareable(self) -> dict[str, Any]:
        """The settings that decide the questions and their splits, with no path of this machine."""
        shown = {*DataConfig.model_fields, "folds", "include_path"} - {"cache_dir"}
        values = self.model_dump(mode="json", include=shown, exclude_defaults=True)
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
