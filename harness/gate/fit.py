"""`harness gate fit`: fits a method on some documents, and certifies its threshold on others."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from harness.core.errors import HarnessError, QuestionError
from harness.core.example import Example, Split
from harness.core.files import check_writable
from harness.core.hashing import digest, unit_hash
from harness.core.media import Media, load_image
from harness.core.method import Method
from harness.core.progress import log, progress_bar
from harness.core.text import normalize
from harness.data import TaskData
from harness.data.near_duplicates import Ink, find_originals, is_blank
from harness.data.selection import Folder
from harness.data.splits import assign_groups
from harness.evaluate.answer_set import AnswerSet
from harness.evaluate.config import MethodEntry, RunConfig
from harness.evaluate.fitting import Fitted, fit_method
from harness.evaluate.folds import Fold
from harness.evaluate.lineup import fine_tunes
from harness.evaluate.records import versions
from harness.evaluate.rounds import answer_all
from harness.evaluate.study import Study, open_study
from harness.evidence import Collector, OnRay, Store
from harness.gate import storage
from harness.gate.certificate import RISK, Certificate, HeldOut, RiskTarget, find_thresholds
from harness.gate.questions import Question, questions_of, review_cause
from harness.models import Backend, ModelChoice
from harness.models.local import LocalBackend
from harness.scoring import find_scorer

SELECTION_SHARE = 1 / 3
"""Of the documents that calibration leaves."""
NOT_FOR_GATES = ("methods", "sweep", "folds", "cross", "perturb", "bundle", "export", "log_samples", "sampler")
WHOLLY = 1 - 1e-9
BLANK = ("(blank)",)
"""Stands for the gold of a blank cell, since scorers need one. No answer to it counts as right."""


class GateConfig(RunConfig):
    max_error: float = Field(gt=0, lt=1)
    method: str = "fused"
    per_field: bool = False
    blanks: Literal["absent", "unlabelled"] = "absent"
    calibration_share: float = Field(0.4, ge=0.4, le=0.8)
    output_path: Folder = Path("gate")


@dataclass(frozen=True)
class GateData:
    """A task's examples as a gate will meet them."""

    examples: Sequence[Example]
    questions: Mapping[str, Question]
    """By example id."""
    blank_pages: set[Media]
    copies: int


def fit_gate(**settings: Any) -> Certificate:
    """The keywords are the flags. If the target cannot be certified, it raises `NotCertifiedError`."""
    config = GateConfig.parse(settings, "gate settings")
    storage.check_place(config.output_path)
    check_writable(config.output_path.parent)
    study = _open(config)
    [sitting], backend = study.sittings.values(), study.collector.backend
    backend = backend.inner if isinstance(backend, OnRay) else backend
    inputs, data = storage.input_basis(backend), _as_applied(sitting.task, config)
    # A key does not cover the libraries that make the model's input, so each such input has a store of its own.
    answer_set = _wholly_right(_answer(study, data.examples, Store(config.cache_dir / "gates" / digest(inputs)[:16])))

    places, splits = _split(answer_set.groups, config)
    fold = Fold([splits[group] for group in answer_set.groups], only=False)
    fitted = fit_method(study.entrants[0].method, answer_set, fold)
    held, method = _held_out(fitted, answer_set, fold, places, data), fitted.method
    questions = list(dict.fromkeys(data.questions[each.id] for each in answer_set.take(fold.rows("test")).examples))
    fields = list(dict.fromkeys(question.field for question in questions))
    thresholds = find_thresholds(held, fields, RiskTarget(config.max_error, config.per_field, config.calibration_share))

    counts = Counter(splits.values())
    certificate = Certificate(
        max_error=config.max_error,
        confidence=1 - RISK,
        per_field=config.per_field,
        thresholds=thresholds,
        documents={"train": counts["train"], "selection": counts["validation"], "calibration": counts["test"]},
        fields={field: held.counts(field, thresholds[field]) for field in fields},
        grouped_by=sitting.task.group_by,
        blanks=sum(example.answers is BLANK for example in answer_set.examples),
        failures=len(answer_set.failures),
        task=sitting.task.name,
        scorer=sitting.task.scorer,
        copies=data.copies,
    )
    code = storage.code_basis(type(method), find_scorer(certificate.scorer, config.include_path))
    flags = config.model_fields_set - {*ModelChoice.model_fields, "output_path", "cache_dir"}
    record = storage.GateRecord(
        model=_model(backend, config.output_path),
        method=method.name,
        questions=questions,
        certificate=certificate,
        basis=code | storage.evidence_basis(method) | inputs,
        fit=storage.stored_flags(config.model_dump(mode="json", include=flags, exclude_none=True), config.output_path),
        reference={field: held.quantiles(field) for field in fields},
        versions=versions(),
    )
    storage.write_gate(config.output_path, record, method)
    return certificate


def _open(config: GateConfig) -> Study:
    """All is set as `apply` will have it: one model, and extraction by rules."""
    if stray := config.model_fields_set.intersection(NOT_FOR_GATES):
        raise HarnessError(f"a gate has no setting {min(stray)!r}; leave it out")
    if "extract" in (config.gemini or ()):
        raise HarnessError("a gate extracts its answers by rules; leave extract out of --gemini")
    # With 5 folds every question counts as trained on, so it gets whatever evidence only training needs.
    fixed = {"methods": [MethodEntry(method=config.method)], "gemini": config.gemini or (), "folds": 5}
    sampler = None if config.model in ("vllm", "openai") else "hf"
    study = open_study(config.model_copy(update=fixed | {"sampler": sampler}))
    if len(study.sittings) != 1 or len(study.entrants) != 1:
        raise HarnessError("a gate is for one task and one method")
    method = study.entrants[0].method
    if fine_tunes(method) or type(method).own_answers is not Method.own_answers:
        raise HarnessError(f"a gate cannot use {method.name}, which fine-tunes the model or gives other answers")
    if any(example.media.video for sitting in study.sittings.values() for example in sitting.task.examples):
        raise HarnessError("a gate is for images, and this task has videos")
    return study


def _answer(study: Study, examples: Sequence[Example], store: Store) -> AnswerSet:
    [sitting] = study.sittings.values()
    study = replace(study, collector=Collector(study.collector.backend, store, study.config.seed))
    return answer_all(study, [replace(sitting, task=replace(sitting.task, examples=examples))])[0]


def _as_applied(task: TaskData, config: GateConfig) -> GateData:
    """Blank cells are asked about, no OCR words come from the dataset, and a document's copies are asked once."""
    absent = config.blanks == "absent"
    examples = [*task.examples, *(replace(each, answers=BLANK) for each in task.blanks if absent)]
    if absent and task.blanks:
        log.info("%d fields are blank, so any answer to them is wrong; see --blanks", len(task.blanks))
    questions = questions_of(examples, by_field=task.by_field, gaps_allowed=not absent)
    for field in dict.fromkeys(each.field for each in questions if each.text and not each.everywhere):
        log.warning("Some documents have no row for %r, so it is certified only where `apply` is told to ask it", field)
    originals, blank_pages = _compare_pages(examples)
    if copies := len(originals) - len(set(originals.values())):
        log.warning("%d images show the same document as another, and each document counts once", copies)
    groups = assign_groups([originals[each.media].sha256 for each in examples], [each.group for each in examples])
    asked_on: dict[tuple[Media, str], Media] = {}
    kept = [
        replace(
            example,
            group=group,
            words=(),
            question=example.prompt.bare_question + kind.instruction,
            instruction=kind.instruction,
            decoding=kind.decoding,
            structured=kind.structured,
        )
        for example, kind, group in zip(examples, questions, groups, strict=True)
        if asked_on.setdefault((originals[example.media], example.question), example.media) == example.media
    ]
    return GateData(kept, {each.id: kind for each, kind in zip(examples, questions, strict=True)}, blank_pages, copies)


def _compare_pages(examples: Sequence[Example]) -> tuple[dict[Media, Media], set[Media]]:
    """Each image's original, which is itself unless it is a copy; and the blank pages."""
    printed: dict[Media, dict[str, frozenset[str]]] = defaultdict(dict)
    for example in examples:
        printed[example.media] |= (
            {} if example.answers is BLANK else {example.question: frozenset(map(normalize, example.answers))}
        )
    inks, blank = {}, set()
    with progress_bar("Comparing images", len(printed), "image") as bar:
        for media in sorted(printed, key=lambda media: media.sha256):
            with suppress(QuestionError):  # its questions will fail with this cause
                if is_blank(image := load_image(media)):
                    blank.add(media)
                else:
                    inks[media] = Ink.of(image)
            bar.update()
    pages = list(inks)
    found = find_originals(list(inks.values()), [printed[media] for media in pages])
    return {media: media for media in printed} | {pages[row]: pages[first] for row, first in enumerate(found)}, blank


def _wholly_right(answer_set: AnswerSet) -> AnswerSet:
    """Labels become 0 or 1. A question that is repeated on the very same image counts once, as wrong if any is."""
    if not answer_set.examples:
        raise HarnessError("every question failed, so there is nothing to fit a gate on")
    right = (answer_set.labels >= WHOLLY) & np.array([each.answers is not BLANK for each in answer_set.examples], bool)
    worst = {answer_set.examples[row].prompt: row for row in np.argsort(~right, kind="stable").tolist()}
    return replace(answer_set, labels=right.astype(np.float64)).take(sorted(worst.values()))


def _split(groups: Sequence[str], config: GateConfig) -> tuple[dict[str, int], dict[str, Split]]:
    """Each document's place in a seeded order, and its split. Calibration is `test`, which no fitting sees."""
    order = sorted(set(groups), key=lambda group: unit_hash("gate", config.seed, group))
    calibration = math.ceil(config.calibration_share * len(order))
    selection = calibration + math.ceil(SELECTION_SHARE * (len(order) - calibration))
    places = {group: place for place, group in enumerate(order)}
    return places, {
        group: "test" if place < calibration else "validation" if place < selection else "train"
        for group, place in places.items()
    }


def _held_out(fitted: Fitted, answer_set: AnswerSet, fold: Fold, places: Mapping[str, int], data: GateData) -> HeldOut:
    rows = [*fold.rows("validation"), *fold.rows("test")]
    part = answer_set.take(rows)
    answers = fitted.view(part)
    causes = (
        review_cause(reply, blank_page=example.media in data.blank_pages)
        for example, reply in zip(part.examples, answers.replies, strict=True)
    )
    return HeldOut(
        confidence=fitted.method.confidences(answers),
        wrong=part.labels < 1,
        document=np.array([places[group] for group in part.groups], np.intp),
        field=np.array([data.questions[example.id].field for example in part.examples], str),
        calibrates=np.array([fold.splits[row] == "test" for row in rows], bool),
        blank=np.array([example.answers is BLANK for example in part.examples], bool),
        cause=np.array([cause or "" for cause in causes], str),
    )


def _model(backend: Backend, gate: Path) -> storage.GateModel:
    local = isinstance(backend, LocalBackend) and backend.checkpoint.local and backend.checkpoint.location
    folder = storage.relative_to_gate(local, gate) if local else None
    return storage.GateModel(name=backend.name, settings=backend.settings(), flags=backend.flags(), folder=folder)
