"""Writes a shareable question file and its review page, and reads a person's decisions back in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from harness.core.errors import HarnessError
from harness.core.files import default_cache_dir
from harness.core.media import Media
from harness.core.schema import Settings
from harness.data import Selection, Task, find_task
from harness.data.question_file import QuestionEntry, QuestionFile
from harness.data.questions import WrittenQuestion
from harness.data.selection import Folder
from harness.data.task import BUILT_IN_TASKS, Name
from harness.llm import GeminiChoice
from harness.synthesis.folder import OutputFolder
from harness.tasks.hiertext.files import Options, annotated_images
from harness.tasks.hiertext.writing import report, within_limit, write, writer_for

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


@dataclass(frozen=True)
class Synthesis:
    file: QuestionFile
    questions_path: Path
    page_path: Path
    rejected: Mapping[str, str] = field(default_factory=dict)
    """Why Gemini's question was not kept, by image id."""
    failed: Mapping[str, str] = field(default_factory=dict)
    """Why there was no reply or no image, by image id."""


def write_questions(config: WritingConfig) -> Synthesis:
    task, folder = find_task(config.tasks), OutputFolder(config.output_path)
    where, options = config.selection().where(task), _options(task, config.seed)
    dataset = f"{task.name}@{config.data_name or where.data_dir.name}" if where.data_dir else task.name
    folder.check_takes(dataset, writer_for(where, options))  # before anything is downloaded or paid for
    annotations, image_folder = annotated_images(where, options)
    written = write(annotations, image_folder, where, options)
    sizes = {image_id: len(questions) for image_id, questions in written.questions.items()}
    images = within_limit(sizes, image_folder, where, written)
    written.questions = {image_id: written.questions[image_id] for image_id in images}
    report(written, len(annotations))
    new = QuestionFile(
        dataset=dataset,
        license=_license(task, local=where.data_dir is not None),
        citation="" if where.data_dir else task.definition.citation,
        writer=written.writer,
        questions=tuple(_entry(one, name, images[name]) for name in images for one in written.questions[name]),
    )
    file = folder.add_questions(new, images)
    return Synthesis(file, folder.questions_path, folder.page_path, written.rejected, written.failed)


def read_decisions(config: ReviewConfig) -> Synthesis:
    folder = OutputFolder(config.output_path)
    return Synthesis(folder.add_decisions(config.review), folder.questions_path, folder.page_path)


def _options(task: Task, seed: int | None) -> Options:
    loader = task.definition.custom_dataset
    if loader is None or loader.folder != BUILT_IN_TASKS / "hiertext":
        raise HarnessError(f"task {task.name} has no OCR annotations; use hiertext, or a task file that includes it")
    return Options.parse(task.definition.dataset_kwargs | ({} if seed is None else {"seed": seed}), "dataset_kwargs")


def _license(task: Task, *, local: bool) -> str:
    """A local copy may hold other data in HierText's layout, so its terms are known only if a task file gives them."""
    given = task.definition.license
    if local and given == find_task("hiertext").definition.license:
        return "That of the annotations that these questions were written from: CC BY-SA 4.0 if they are HierText's."
    return given


def _entry(question: WrittenQuestion, image_id: str, image: Media) -> QuestionEntry:
    return QuestionEntry(
        id=question.id_in(image_id),
        image_id=image_id,
        image_sha256=image.sha256,
        question=question.text,
        answer=question.answer,
        twin=question.twin,
        region=question.region,
        level=question.level,
        rule=question.rule,
    )


__all__ = ["Synthesis", "synthesize"]


def synthesize(**settings: Any) -> Synthesis:
    """`harness synthesize` as a function. The keywords are its flags."""
    if "review" in settings:
        return read_decisions(ReviewConfig.parse(settings, "synthesize"))
    return write_questions(WritingConfig.parse(settings, "synthesize"))
