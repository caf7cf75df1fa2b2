"""The output folder: the question file, the review page and its images. Questions and reviews are only ever added."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.core.errors import HarnessError
from harness.core.files import check_writable, read_text, write_atomic
from harness.core.media import Media
from harness.core.progress import log, progress_bar
from harness.core.schema import Settings
from harness.data.question_file import (
    FORMAT_VERSION,
    QuestionEntry,
    QuestionFile,
    Review,
    VersionedFile,
    Writer,
)
from harness.data.questions import Rejection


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
                limit = f" (longer than max_answer_bytes, {new.writer.max_answer_bytes})" * (
                    fault is Rejection.TOO_LONG
                )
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
    environment = Environment(loader=PackageLoader("harness.synthesis"), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("review.html").render(file=file, data=data)


def _shown(file: QuestionFile, entry: QuestionEntry) -> dict[str, object]:
    return entry.model_dump(mode="json", exclude={"image_sha256", "image_id", "rule"}) | {
        "fingerprint": file.fingerprint(entry),
        "image": image_name(entry),
        "standing": [review.model_dump(mode="json") for review in entry.standing],
        "wording": entry.wording.model_dump(include={"question", "answer", "twin"}),
    }


@dataclass(frozen=True)
class OutputFolder:
    path: Path

    @property
    def questions_path(self) -> Path:
        return self.path / "questions.json"

    @property
    def page_path(self) -> Path:
        return self.path / "review.html"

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
        with self._lock():
            old = self.check_takes(new.dataset, new.writer)
            file = self._joined(old, new) if old else new
            self._copy_images({image_name(entry): images[entry.image_id] for entry in new.questions})
            return self._save(file)

    def add_decisions(self, paths: Sequence[Path]) -> QuestionFile:
        """All of them, or none."""
        if not self.questions_path.is_file():
            raise HarnessError(f"there is no {self.questions_path}; give --output_path the review page's folder")
        check_writable(self.path)
        with self._lock():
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

    def _lock(self) -> FileLock:
        return FileLock(self.path / ".lock")

    def _taken(self, reason: str) -> HarnessError:
        return HarnessError(f"{self.questions_path} is left as it is, since {reason}; choose another --output_path")
