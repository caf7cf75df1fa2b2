"""What a user chooses about a task's data: where it is, how much of it, and how it is grouped."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from harness.core.files import default_cache_dir
from harness.core.schema import Settings
from harness.data.task import Generation, Name

Folder = Annotated[Path, AfterValidator(Path.expanduser)]


@dataclass(frozen=True)
class Where:
    """Where a `custom_dataset` finds a local copy, and where it may keep what it downloads or makes."""

    data_dir: Path | None
    cache_dir: Path


class Selection(Settings):
    data_dir: Folder | None = None
    data_name: Name | None = None
    """What results call the local copy, in place of its folder's name."""
    cache_dir: Folder = Field(default_factory=default_cache_dir)
    limit: int | None = Field(None, ge=1)
    seed: int = 0
    group_by: str | None = None
    gen_kwargs: dict[str, Any] = {}
    """Overrides the task's `generation_kwargs`."""

    @field_validator("gen_kwargs")
    @classmethod
    def _check_gen_kwargs(cls, values: dict[str, Any]) -> dict[str, Any]:
        return Generation.parse(values, "--gen_kwargs").chosen()

    @model_validator(mode="after")
    def _check_data_name(self) -> Self:
        if self.data_name and not self.data_dir:
            raise ValueError("--data_name names a local copy, so it needs --data_dir")
        return self
