"""One row per question about HierText's test set, newly written or from a question file."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from datasets import Dataset
from pydantic import JsonValue

from harness.core.errors import HarnessError, QuestionError
from harness.core.hashing import digest
from harness.core.progress import log
from harness.data import Where
from harness.data.question_file import QuestionFile, Writer
from harness.data.questions import WrittenQuestion
from harness.tasks.hiertext.files import Options, annotated_images, image_path, open_image
from harness.tasks.hiertext.writing import report, write

Row = dict[str, object]


def load(where: Where, **settings: object) -> Dataset:
    options = Options.parse(settings, "dataset_kwargs")
    rows = _from_file(where.questions, where, options) if where.questions else _newly_written(where, options)
    return Dataset.from_list(list(rows))


def _newly_written(where: Where, options: Options) -> Iterator[Row]:
    annotations, images = annotated_images(where, options)
    written = write(annotations, images, where, options)
    report(written, len(annotations))
    where.notes.update(_notes(written.writer, written.writer.phrase))
    if written.writer.model:
        where.notes["questions_rejected"] = dict(Counter(written.rejected.values()))
        where.notes["questions_failed"] = len(written.failed)
    for image_id, questions in written.questions.items():
        for question in questions:
            yield _row(question.id_in(image_id), image_path(images, image_id), question, written.writer.status)


def _from_file(path: Path, where: Where, options: Options) -> Iterator[Row]:
    file = QuestionFile.read(path)
    file.check_answers_fit(options)
    if not (kept := file.kept):
        raise HarnessError(f"every question in {path} was rejected")
    _, images = annotated_images(where, options)
    _check_images(file, images)
    log.info("hiertext: %d questions from %s, %s", len(kept), path, file.phrase)
    where.notes.update(_notes(file.writer, file.phrase), questions_file=digest(file.model_dump(mode="json"))[:16])
    for entry in kept:
        wording, status = entry.wording, "reviewed" if entry.review else file.writer.status
        question = WrittenQuestion(
            wording.question, wording.answer, entry.region, wording.twin, entry.level, entry.rule
        )
        yield _row(entry.id, image_path(images, entry.image_id), question, status)


def _check_images(file: QuestionFile, images: Path) -> None:
    """An image that is merely missing fails its own questions later, as in any task."""
    same, changed = set[str](), set[str]()
    for image_id, sha256 in {(entry.image_id, entry.image_sha256) for entry in file.kept}:
        try:
            (same if open_image(images, image_id).sha256 == sha256 else changed).add(image_id)
        except QuestionError:
            continue
    fix = f"give --data_dir the copy that they were written from, {file.dataset!r}"
    if changed:
        example = image_path(images, min(changed))
        raise HarnessError(f"{len(changed)} images differ from the questions' hashes, such as {example}; {fix}")
    if not same:
        raise HarnessError(f"{images} holds none of the questions' images; {fix}")


def _notes(writer: Writer, phrase: str) -> dict[str, JsonValue]:
    return {"questions": phrase, "questions_writer": writer.model_dump(mode="json")}


def _row(name: str, image: Path, question: WrittenQuestion, status: str) -> Row:
    return {
        "id": name,
        "image": str(image),
        "question": question.text,
        "answer": question.answer,
        "region": list(question.region),
        "twin": question.twin,
        "level": question.level,
        "rule": question.rule,
        "status": status,
    }
