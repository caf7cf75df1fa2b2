"""Every setting of a run, from flags, a YAML file or Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from harness.core.errors import HarnessError
from harness.core.files import shareable_path
from harness.data import Selection
from harness.data.selection import Folder
from harness.data.yaml_file import read_yaml
from harness.models import ModelChoice

MAX_FOLDS = 20
MACHINE_SETTINGS = {"output_path", "cache_dir", "device", "batch_size", "log_samples", "workers", "ray_address"}


def _listed(value: Any) -> Any:
    """One name, or names with commas between them, may stand for a list."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    value = [value] if isinstance(value, Path) else value
    return [str(part) if isinstance(part, Path) else part for part in value] if isinstance(value, list) else value


class RunConfig(Selection, ModelChoice):
    tasks: Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)]
    methods: Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)] = ["all"]
    folds: int = Field(1, ge=1, le=MAX_FOLDS)
    include_path: Annotated[list[Folder], BeforeValidator(_listed)] = []
    output_path: Folder = Path("runs")
    log_samples: bool = False

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any], file: Path | None = None) -> Self:
        """Flags win over the file, key by key within `model_args` and `gen_kwargs` too."""
        values = {key: value for key, value in read_yaml(file).items() if value is not None} if file else {}
        for key, value in flags.items():
            values[key] = values[key] | value if isinstance(values.get(key), dict) else value
        if not values.keys() - cls.model_fields.keys() and "tasks" not in values:
            raise HarnessError("name a task with --tasks; `harness ls tasks` lists them")
        return cls.parse(values, f"{file} with the flags" if file else "flags")

    def shareable(self) -> dict[str, Any]:
        """The settings that decide a result, with nothing about the machine that made it."""
        values = self.model_dump(mode="json", exclude=MACHINE_SETTINGS, exclude_defaults=True)
        for key in values.keys() & {"tasks", "include_path"}:
            values[key] = [shareable_path(path) for path in values[key]]
        return values | {key: shareable_path(values[key]) for key in values.keys() & {"data_dir", "questions"}}
