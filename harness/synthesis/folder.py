"""The output folder: the question file, the review page and its images. Questions and reviews are only ever added."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from harness.core.errors import HarnessError
from harness.core.files import check_writable, write_atomic
from harness.core.media import Media
from harness.core.progress import progress_bar
from harness.data.questions.question_file import QuestionFile, Writer
from harness.synthesis.decisions import with_decisions
from harness.synthesis.page import image_name, render_page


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
            file = QuestionFile.read(self.questions_path)
            for path in paths:
                file = with_decisions(file, path)
            file.check_answers_fit(file.writer)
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
        write_atomic(self.questions_path, f"{file.model_dump_json(indent=2)}\n".encode())
        write_atomic(self.page_path, render_page(file).encode())
        return file

    def _lock(self) -> FileLock:
        return FileLock(self.path / ".lock")

    def _taken(self, reason: str) -> HarnessError:
        return HarnessError(f"{self.questions_path} is left as it is, since {reason}; choose another --output_path")
