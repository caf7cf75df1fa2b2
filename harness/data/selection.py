"""What a user chooses about a task's data: where it is, how much of it, and how it is grouped."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from harness.core.errors import HarnessError, unknown_name
from harness.core.files import default_cache_dir
from harness.data.task import OWN_SCORER, GenerationKwargs, Name, Order, Task
from harness.llm import Gemini, GeminiChoice

Folder = Annotated[Path, AfterValidator(Path.expanduser)]


def _size(value: float) -> int | float:
    if value <= 0 or (value >= 1 and value % 1):
        raise ValueError("expected a whole number from 1 up, or a share such as 0.1")
    return value if value < 1 else int(value)


Size = Annotated[int | float, AfterValidator(_size)]


@dataclass(frozen=True)
class Where:
    """What a `custom_dataset` gets: a local copy, a place for what it downloads or makes, and the user's choices."""

    data_dir: Path | None
    cache_dir: Path
    gemini: Gemini | None = None
    """For writing questions, where the user allows that."""
    limit: int | None = None
    seed: int = 0
    questions: Path | None = None
    """A question file, for a task with `takes_questions: true`."""
    notes: dict[str, JsonValue] = field(default_factory=dict)
    """For the loader to record what shaped its rows, such as who wrote the questions. Results keep them."""
    commits: set[str] = field(default_factory=set)
    """Each Hub repository that the rows came from, as `name@commit`."""


class Selection(GeminiChoice):
    data_dir: Folder | dict[str, Folder] | None = None
    """One local copy for all the tasks, or one each for some of them, by name."""
    data_name: Name | None = None
    """What results call the local copy, in place of its folder's name."""
    cache_dir: Folder = Field(default_factory=default_cache_dir)
    limit: Size | None = None
    """A number of questions, or a share of them."""
    seed: int = 0
    group_by: str | None = None
    gen_kwargs: dict[str, Any] = {}
    """Overrides the task's `generation_kwargs`."""
    scorer: str | None = None
    """Overrides the task's."""
    date_order: Order | None = None
    """Overrides the task's, and what its rows show."""
    questions: Folder | None = None
    """A question file from `harness synthesize`."""
    own_splits: bool = False
    """Whether the data's column `split` says which questions are for training, validation and test."""
    predict_only: bool = False
    """Whether the answers go unscored, so that questions with no gold answer are asked too."""

    @field_validator("gen_kwargs")
    @classmethod
    def _check_gen_kwargs(cls, values: dict[str, Any]) -> dict[str, Any]:
        return GenerationKwargs.parse(values, "--gen_kwargs").chosen()

    @model_validator(mode="after")
    def _check_data_name(self) -> Self:
        if self.data_name and not self.data_dir:
            raise ValueError("--data_name names a local copy, so it needs --data_dir")
        return self

    def scorer_of(self, task: Task) -> str:
        return self.scorer or task.scorer

    def scorers_of(self, tasks: Iterable[Task]) -> set[str]:
        """The names to look up. A task of lmms-eval brings its own."""
        return {self.scorer_of(task) for task in tasks if not (task.lmms and self.scorer_of(task) == OWN_SCORER)}

    def data_dir_of(self, task: Task) -> Path | None:
        if not isinstance(self.data_dir, dict):
            return self.data_dir
        return next(
            (self.data_dir[name] for name in (task.name, *task.definition.aliases) if name in self.data_dir), None
        )

    def check_data_dirs(self, tasks: Iterable[Task]) -> None:
        names = {name for task in tasks for name in (task.name, *task.definition.aliases)}
        if isinstance(self.data_dir, dict) and (stray := self.data_dir.keys() - names):
            raise HarnessError(f"--data_dir: {unknown_name('task', min(stray), names)}")

    def is_public(self, task: Task) -> bool:
        """A local copy or a question file is the user's own data, whatever the task."""
        return task.public and not self.data_dir_of(task) and not self.questions

    def where(self, task: Task) -> Where:
        if (data_dir := self.data_dir_of(task)) and not data_dir.is_dir():
            raise HarnessError(f"--data_dir {data_dir} is not a folder")
        if self.questions and not task.definition.takes_questions:
            raise HarnessError(
                f"task {task.name} reads no question file (it lacks `takes_questions: true`); leave out --questions"
            )
        cache_dir = self.cache_dir.resolve()
        return Where(
            data_dir=data_dir and data_dir.resolve(),
            cache_dir=cache_dir,
            gemini=self.gemini_for("questions", public=self.is_public(task), cache_dir=cache_dir),
            limit=self.limit if isinstance(self.limit, int) else None,
            seed=self.seed,
            questions=self.questions,
        )
