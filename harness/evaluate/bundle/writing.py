"""Notes all that a run reads, and writes it as a bundle when the run ends."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError
from harness.core.evidence import GREEDY, Need, TokenEntropies, TokenLogprobs
from harness.core.example import Example, Failure
from harness.core.files import atomic_writer, check_writable, shareable_path
from harness.core.hashing import digest
from harness.core.progress import log
from harness.evaluate.answer_set import BOX_FRAME, Sitting
from harness.evaluate.bundle.manifest import (
    EVIDENCE,
    MANIFEST,
    Manifest,
    StoredExample,
    StoredLabels,
    StoredModel,
    StoredTask,
    labelling_key,
    need_key,
)
from harness.evaluate.study import Study
from harness.scoring import Labels


class _Noting(Labels):
    def __init__(self, inner: Labels) -> None:
        self.inner = inner
        self.extracted: dict[str, str | Failure] = {}
        self.labels: dict[str, float | Failure] = {}
        self.box_frames: dict[str, Any] = {}

    def extract(self, replies: Sequence[tuple[Example, str]]) -> list[str | Failure]:
        found = self.inner.extract(replies)
        self.extracted.update((labelling_key(*pair), value) for pair, value in zip(replies, found, strict=True))
        return found

    def label(self, answers: Sequence[tuple[Example, str]]) -> list[float | Failure]:
        found = self.inner.label(answers)
        self.labels.update((labelling_key(*pair), value) for pair, value in zip(answers, found, strict=True))
        framed = (example for example, _ in answers if BOX_FRAME in example.columns)
        self.box_frames.update((digest(example.media.identity()), example.columns[BOX_FRAME]) for example in framed)
        return found

    def reads_boxes(self, example: Example) -> bool:
        return self.inner.reads_boxes(example)

    def identity(self) -> dict[str, object]:
        return self.inner.identity()

    def describe(self) -> str:
        return self.inner.describe()


@contextmanager
def exporting(study: Study, path: Path) -> Iterator[Study]:
    if path.is_dir() or (path.exists() and not _is_bundle(path)):
        raise HarnessError(f"--export {path} exists and is no bundle; name a new file, such as answers.zip")
    check_writable(path.parent)
    store, used = study.collector.store, set[str]()
    store.used = used
    labellers = {name: _Noting(sitting.labeller) for name, sitting in study.sittings.items()}
    yield replace(
        study, sittings={name: replace(each, labeller=labellers[name]) for name, each in study.sittings.items()}
    )
    tasks = {shareable_path(name): _task(sitting, labellers[name]) for name, sitting in study.sittings.items()}
    config = study.config.shareable() | {
        "tasks": list(tasks),
        "perturb": study.config.perturb,
        "cross": study.config.cross,
    }
    manifest = Manifest(config=config, model=_model(study, list(labellers.values())), tasks=tasks)
    with atomic_writer(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(MANIFEST, manifest.model_dump_json(), zipfile.ZIP_DEFLATED)
        for key in sorted(used):
            archive.writestr(EVIDENCE + key, store.read_bytes(key))
    log.warning(
        "Wrote %s. It holds the text of the questions, gold answers, OCR words and the model's answers, though no "
        "images: share it only where the data's licence allows",
        path,
    )


def _is_bundle(path: Path) -> bool:
    return zipfile.is_zipfile(path) and zipfile.Path(path, MANIFEST).exists()


def _task(sitting: Sitting, noted: _Noting) -> StoredTask:
    task = sitting.task
    about = {
        field.name: getattr(task, field.name)
        for field in fields(task)
        if field.name not in ("examples", "failures", "blanks")
    }
    labels = StoredLabels(
        identity=noted.identity(),
        description=noted.describe(),
        extracted=noted.extracted,
        labels=noted.labels,
        with_boxes=[example.id for example in task.examples if noted.reads_boxes(example)],
    )
    return StoredTask(
        about=about,
        examples=[*map(StoredExample.of, task.examples)],
        failures=list(task.failures),
        labels=labels,
        splits=list(sitting.splits),
    )


def _model(study: Study, labellers: Sequence[_Noting]) -> StoredModel:
    collector, backend = study.collector, study.collector.backend
    needs: set[Need[Any]] = {GREEDY, *(need for each in study.entrants for need in each.method.needs())}
    needs |= {need for need in (TokenLogprobs(), TokenEntropies()) if not backend.refusal(need)}
    return StoredModel(
        name=backend.name,
        settings=backend.settings(),
        flags=backend.flags(),
        reads_words=backend.reads_words,
        continues_replies=backend.continues_replies,
        stages={need_key(source): backend.stage(source).settings() for source in map(collector.keys.source, needs)},
        errors={digest(prompt.identity()): cause for prompt, cause in collector.errors.items()},
        box_frames={key: frame for each in labellers for key, frame in each.box_frames.items()},
    )
