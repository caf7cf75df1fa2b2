"""Writes a shareable question file and its review page, and reads a person's decisions back in."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from filelock import FileLock
from pydantic import BeforeValidator, Field, model_validator

from harness.core.errors import HarnessError
from harness.core.files import check_writable, default_cache_dir, read_text, write_atomic
from harness.core.media import Media
from harness.core.progress import log, progress_bar
from harness.core.schema import Settings
from harness.data import Selection, Task, find_task
from harness.data.question_file import FORMAT_VERSION, QuestionEntry, QuestionFile, Review, VersionedFile, Writer
from harness.data.questions import Rejection
from harness.data.selection import Folder
from harness.data.task import BUILT_IN_TASKS, Name
from harness.llm import GeminiChoice
from harness.review import render_review
from harness.tasks.hiertext.dataset import Options, annotated_images, report, within_limit, write, writer_for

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


def synthesize(**settings: Any) -> Synthesis:
    """`harness synthesize` as a function. The keywords are its flags."""
    if "review" not in settings:
        return _write_questions(WritingConfig.parse(settings, "synthesize"))
    config = ReviewConfig.parse(settings, "synthesize")
    folder = OutputFolder(config.output_path)
    return Synthesis(folder.add_decisions(config.review), folder.questions_path, folder.page_path)


def _write_questions(config: WritingConfig) -> Synthesis:
    task, folder = find_task(config.tasks), OutputFolder(config.output_path)
    selection = Selection.parse(config.model_dump(include=set(Selection.model_fields), exclude_none=True), "synthesize")
    where, options = selection.where(task), _options(task, config.seed)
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
        questions=tuple(
            QuestionEntry(**one.record(name), image_id=name, image_sha256=image.sha256)
            for name, image in images.items()
            for one in written.questions[name]
        ),
    )
    file = folder.add_questions(new, images)
    return Synthesis(file, folder.questions_path, folder.page_path, written.rejected, written.failed)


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


class SavedReview(Settings):
    id: str
    fingerprint: str
    review: Review


class Decisions(VersionedFile):
    """The file that the review page saves."""

    format: str = "harness-decisions"
    decisions: tuple[SavedReview, ...]


def with_decisions(file: QuestionFile, path: Path) -> QuestionFile:
    entries = {entry.id: entry for entry in file.questions}
    for decision in Decisions.read(path).decisions:
        entry = entries.get(decision.id)
        if entry is None or file.fingerprint(entry) != decision.fingerprint:
            raise HarnessError(
                f"{path} was made for another question file: {decision.id!r} is "
                f"{'not in this one' if entry is None else 'a different question here'}; "
                "give --output_path the folder whose page saved it"
            )
        entries[entry.id] = entry.with_review(decision.review)
    return file.model_copy(update={"questions": tuple(entries.values())})


def _check_edits(old: QuestionFile, new: QuestionFile) -> None:
    for before, entry in zip(old.questions, new.questions, strict=True):
        for edited in (review.edited for review in entry.standing if review.edited and review not in before.reviews):
            if fault := new.writer.fault(edited.question, edited.answer, edited.twin):
                most = new.writer.max_answer_bytes
                limit = f" (longer than max_answer_bytes, {most})" if fault is Rejection.TOO_LONG else ""
                raise HarnessError(
                    f"no decision was read, since in the edit of {entry.id!r} {fault}{limit}; "
                    "edit or reject it on the page, and save again"
                )


def _report_overruling(old: QuestionFile, new: QuestionFile) -> None:
    for before, entry in zip(old.questions, new.questions, strict=True):
        then, now = before.review, entry.review
        if now and entry.disputed:
            log.warning(
                "Reviewers disagree on %r (%s); the %s counts until someone settles it on the page",
                entry.id, ", ".join(review.decision for review in entry.standing), now.decision,
            )  # fmt: skip
        elif then and now and then.decision != "accept" and then.outcome != now.outcome:
            log.warning("On %r, the earlier %s is replaced by a later %s", entry.id, then.decision, now.decision)


def image_name(entry: QuestionEntry) -> str:
    """Where the page looks for an image, relative to itself."""
    return f"images/{entry.image_sha256[:32]}.jpg"


def render_page(file: QuestionFile, storage: str) -> str:
    data = {
        "header": {"format": Decisions.model_fields["format"].default, "format_version": FORMAT_VERSION},
        "status": file.writer.status,
        "storage": storage,
        "faults": {fault.name: fault.value for fault in Rejection},
        "instruction": file.writer.instruction,
        "maxAnswerBytes": file.writer.max_answer_bytes,
        "questions": [_shown(file, entry) for entry in file.questions],
    }
    return render_review("questions", file=file, data=data)


def _shown(file: QuestionFile, entry: QuestionEntry) -> dict[str, object]:
    return entry.model_dump(mode="json", exclude={"image_sha256", "image_id", "rule"}) | {
        "fingerprint": file.fingerprint(entry),
        "image": image_name(entry),
        "standing": [review.model_dump(mode="json") for review in entry.standing],
        "wording": entry.wording.texts(),
    }


class OutputFolder:
    """The question file, the review page and its images. Questions and reviews are only ever added."""

    def __init__(self, path: Path) -> None:
        self.path, self.questions_path, self.page_path = path, path / "questions.json", path / "review.html"

    def check_takes(self, dataset: str, writer: Writer) -> QuestionFile | None:
        """The questions that are here already, which must have the same origin."""
        check_writable(self.path)
        if not self.questions_path.exists():
            return None
        old = QuestionFile.read(self.questions_path)
        for key, value in {"dataset": dataset, **writer.identity()}.items():
            if (found := {"dataset": old.dataset, **old.writer.identity()}[key]) != value:
                raise self._taken(f"its questions were written with {key} {found!r}, not {value!r}")
        return old

    def add_questions(self, new: QuestionFile, images: Mapping[str, Media]) -> QuestionFile:
        with FileLock(self.path / ".lock"):
            old = self.check_takes(new.dataset, new.writer)
            file = self._joined(old, new) if old else new
            self._copy_images({image_name(entry): images[entry.image_id] for entry in new.questions})
            return self._save(file)

    def add_decisions(self, paths: Sequence[Path]) -> QuestionFile:
        """All of them, or none."""
        if not self.questions_path.is_file():
            raise HarnessError(f"there is no {self.questions_path}; give --output_path the review page's folder")
        check_writable(self.path)
        with FileLock(self.path / ".lock"):
            file = old = QuestionFile.read(self.questions_path)
            for path in paths:
                file = with_decisions(file, path)
            _check_edits(old, file)
            _report_overruling(old, file)
            return self._save(file)

    def _joined(self, old: QuestionFile, new: QuestionFile) -> QuestionFile:
        entries = {entry.id: entry for entry in old.questions}
        for entry in new.questions:
            if old.fingerprint(entries.setdefault(entry.id, entry)) != new.fingerprint(entry):
                raise self._taken(f"its question {entry.id!r}, or that image, differs from today's")
        versions = tuple(sorted({*old.writer.versions, *new.writer.versions}))
        writer = old.writer.model_copy(update={"versions": versions})
        return old.model_copy(update={"writer": writer, "questions": tuple(entries.values())})

    def _copy_images(self, images: Mapping[str, Media]) -> None:
        missing = {name: media for name, media in images.items() if not (self.path / name).is_file()}
        with progress_bar("Copying", len(missing), "image") as bar:
            for name, media in missing.items():
                write_atomic(self.path / name, media.read_bytes())
                bar.update()

    def _save(self, file: QuestionFile) -> QuestionFile:
        page = render_page(file, self._storage())
        write_atomic(self.questions_path, f"{file.model_dump_json(indent=2)}\n".encode())
        write_atomic(self.page_path, page.encode())
        return file

    def _storage(self) -> str:
        """The name under which a browser keeps this folder's work. Pages made before ids have the plain name."""
        path = self.path / "review.id"
        if not self.questions_path.exists() or not (path.exists() or self.page_path.exists()):
            write_atomic(path, secrets.token_hex(8).encode())
        return f"harness-review-{read_text(path).strip()}" if path.exists() else "harness-review"

    def _taken(self, reason: str) -> HarnessError:
        return HarnessError(f"{self.questions_path} is left as it is, since {reason}; choose another --output_path")
