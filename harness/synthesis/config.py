"""The settings of each of the command's two jobs."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from harness.core.files import default_cache_dir
from harness.core.schema import Settings
from harness.data import Selection
from harness.data.selection import Folder
from harness.data.task import Name
from harness.llm import GeminiChoice

OUTPUT_PATH = Path("questions")


class WritingConfig(GeminiChoice):
    tasks: str | Path = "hiertext"
    """That task, or a task file that includes it."""
    data_dir: Folder | None = None
    data_name: Name | None = None
    cache_dir: Folder = Field(default_factory=default_cache_dir)
    limit: int | None = Field(None, ge=1)
    seed: int | None = None
    """Decides what a limit keeps, and replaces the task's own seed for writing."""
    output_path: Folder = OUTPUT_PATH

    def selection(self) -> Selection:
        return Selection.parse(self.model_dump(include=set(Selection.model_fields), exclude_none=True), "synthesize")


class ReviewConfig(Settings):
    review: Annotated[list[Folder], BeforeValidator(lambda paths: [paths] if isinstance(paths, str | Path) else paths)]
    output_path: Folder = OUTPUT_PATH

    @model_validator(mode="before")
    @classmethod
    def _refuse_writing(cls, values: dict[str, Any]) -> dict[str, Any]:
        if unused := sorted(values.keys() & WritingConfig.model_fields.keys() - cls.model_fields.keys()):
            raise ValueError(f"--review writes no questions, and needs only --output_path; leave out --{unused[0]}")
        return values
