"""Has Gemini write the questions where there is a client, and the rules where there is none."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.core.errors import HarnessError, QuestionError
from harness.core.hashing import digest
from harness.core.media import Media
from harness.core.progress import log, progress_bar
from harness.data import Where
from harness.data.questions import Annotation, WrittenQuestion
from harness.data.questions.model_writer import Brief, ModelQuestion, brief
from harness.data.questions.question_file import Rejection, Writer, WriterSettings
from harness.data.splits import take_groups
from harness.llm import Call, Gemini
from harness.tasks.hiertext.files import open_image
from harness.tasks.hiertext.options import Options


@dataclass
class Written:
    """All but the writer are by image id."""

    writer: Writer
    questions: dict[str, list[WrittenQuestion]] = field(default_factory=dict)
    rejected: dict[str, str] = field(default_factory=dict)
    """Why Gemini's question was not kept."""
    failed: dict[str, str] = field(default_factory=dict)
    """Why there was no reply, or no image."""

    def fail(self, image_id: str, error: QuestionError) -> None:
        self.failed[image_id] = str(error).removeprefix(f"{image_id}.jpg: ")


def writer_for(where: Where, options: Options) -> Writer:
    settings = options.model_dump(include=set(WriterSettings.model_fields))
    return Writer(model=where.gemini.model if where.gemini else None, **settings)


def write(annotations: Sequence[Annotation], images: Path, where: Where, options: Options) -> Written:
    """The rules write about every image. Gemini is paid by the image, so it sees only those that the limit keeps."""
    written = Written(writer_for(where, options))
    if where.gemini:
        if where.limit is None:
            log.info("hiertext: Gemini writes about every image; --limit N pays for N, and --gemini none for none")
        briefs = {one.image_id: job for one in annotations if (job := brief(one, written.writer))}
        _ask(where.gemini, briefs, within_limit(dict.fromkeys(briefs, 1), images, where, written), written)
    else:
        _apply_rules(annotations, options, written)
    return written


def within_limit(sizes: Mapping[str, int], images: Path, where: Where, written: Written) -> dict[str, Media]:
    """The images that `--limit` keeps, given how many questions each has. Those that cannot be read fail."""
    found: dict[str, Media | QuestionError] = {}
    groups: dict[str, list[str]] = {}
    for image_id in sorted(sizes):
        try:
            found[image_id] = media = open_image(images, image_id)
            groups.setdefault(media.sha256, []).append(image_id)
        except QuestionError as error:
            found[image_id] = error
            groups[digest(image_id)] = [image_id]
    totals = {key: sum(sizes[name] for name in names) for key, names in groups.items()}
    kept = {}
    for image_id in (name for key in take_groups(totals, where.limit, where.seed) for name in groups[key]):
        if isinstance(image := found[image_id], Media):
            kept[image_id] = image
        else:
            written.fail(image_id, image)
    return kept


def report(written: Written, annotated: int) -> None:
    """Says who wrote how many questions, and what was left out. None at all is an error."""
    count = sum(map(len, written.questions.values()))
    for kind, causes in (("rejected", written.rejected), ("failed", written.failed)):
        for cause, times in Counter(causes.values()).most_common():
            first = next(image_id for image_id, other in causes.items() if other == cause)
            log.warning("hiertext: %d %s, such as %r: %s", times, kind, first, cause)
    if not count and (written.rejected or written.failed):
        raise HarnessError(f"no question is left: {len(written.rejected)} rejected, {len(written.failed)} failed")
    if not count:
        raise HarnessError("no annotated text is legible and distinct enough to ask about")
    versions = f" (answered by {', '.join(written.writer.versions)})" if written.writer.versions else ""
    log.info(
        "hiertext: %d questions about %d of %d images, %s%s",
        count, len(written.questions), annotated, written.writer.phrase, versions,
    )  # fmt: skip


def _apply_rules(annotations: Sequence[Annotation], options: Options, written: Written) -> None:
    with progress_bar("Writing questions", len(annotations), "image") as bar:
        for annotation in annotations:
            if questions := options.write(annotation):
                written.questions[annotation.image_id] = questions
            bar.update()


def _ask(gemini: Gemini, briefs: Mapping[str, Brief], images: Mapping[str, Media], written: Written) -> None:
    calls = [Call(briefs[image_id].prompt, media) for image_id, media in images.items()]
    for image_id, reply in zip(images, gemini.ask(calls, ModelQuestion, "Writing questions"), strict=True):
        if isinstance(reply, QuestionError):
            written.fail(image_id, reply)
        elif isinstance(outcome := briefs[image_id].check(reply), Rejection):
            written.rejected[image_id] = outcome.value
        else:
            written.questions[image_id] = [outcome]
    written.writer = written.writer.model_copy(update={"versions": tuple(sorted(gemini.versions))})
