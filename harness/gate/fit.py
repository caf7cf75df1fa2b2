"""`harness gate fit`: fits a method on some documents, and certifies its threshold on others."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from harness.core.errors import HarnessError, QuestionError
from harness.core.example import Example, Failure, Split
from harness.core.files import check_writable
from harness.core.hashing import digest, unit_hash
from harness.core.media import Media, load_image
from harness.core.method import Method
from harness.core.progress import log, progress_bar
from harness.core.text import normalize
from harness.data import TaskData, find_selected
from harness.data.near_duplicates import Ink, find_originals, is_blank
from harness.data.selection import Folder
from harness.data.splits import assign_groups
from harness.evaluate.config import GROUPS, DataConfig, PluginConfig, RunConfig, RunContext, fine_tunes, open_run
from harness.evaluate.dataset import EvalSet, TaskVariant, answer_and_label, log_failures
from harness.evaluate.fit import BOUNDS, Fitted, fit_method
from harness.evaluate.results import versions
from harness.evidence import Backends, Collector, Store
from harness.gate import storage
from harness.gate.certificate import DELTA, Certificate, HeldOut, RiskTarget, find_thresholds
from harness.gate.questions import Question, questions_of, review_cause
from harness.llm import Role
from harness.models import ModelConfig
from harness.models.checkpoint import Checkpoint
from harness.scoring import find_scorer

SELECTION_SHARE = 1 / 3
"""Of the documents that calibration leaves."""
WHOLLY = 1 - 1e-9
BLANK = ("(blank)",)
"""Stands for the gold of a blank cell, since some methods learn from one. No answer to it counts as right."""


class GateConfig(DataConfig, ModelConfig, PluginConfig):
    max_error: float = Field(gt=0, lt=1)
    method: str = "fused"
    per_field: bool = False
    blanks: Literal["absent", "unlabelled"] = "absent"
    calibration_share: float = Field(0.4, ge=0.4, le=0.8)
    output_path: Folder = Path("gate")
    gemini: tuple[Role, ...] | None = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "extract" in (self.gemini or ()):
            raise ValueError("a gate extracts its answers by rules; leave extract out of --gemini")
        if self.sampler:
            raise ValueError("a gate has no setting 'sampler'; leave it out")
        return self

    def repeating(self) -> dict[str, Any]:
        """The flags that were given, less those of the model and of places."""
        given = self.model_fields_set - {*ModelConfig.model_fields, "output_path", "cache_dir"}
        return self.model_dump(mode="json", include=given, exclude_none=True)


@dataclass(frozen=True)
class GateData:
    """A task's examples as a gate will meet them."""

    examples: Sequence[Example]
    questions: Mapping[str, Question]
    """By example id."""
    blank_pages: set[Media]
    copies: int


@dataclass(frozen=True)
class _WhollyRight(TaskVariant):
    """Only full marks are right. An answer that cannot be scored stays in as wrong, since `apply` may accept it."""

    unscored: dict[str, Failure] = dataclasses.field(default_factory=dict)

    def label(self, answers: Sequence[tuple[Example, str]]) -> list[float | Failure]:
        scored = iter(self.labeller.label([pair for pair in answers if pair[0].answers is not BLANK]))
        verdicts = [0.0 if example.answers is BLANK else next(scored) for example, _ in answers]
        self.unscored.update({each.id: each for each in verdicts if isinstance(each, Failure)})
        return [float(not isinstance(each, Failure) and each >= WHOLLY) for each in verdicts]


def fit_gate(**settings: Any) -> Certificate:
    """The keywords are the flags. If the target cannot be certified, it raises `NotCertifiedError`."""
    config = GateConfig.parse({name: value for name, value in settings.items() if value is not None}, "gate settings")
    storage.check_place(config.output_path)
    check_writable(config.output_path.parent)
    context = _open(config)
    [clean], [(method, _)], backends = context.tasks.values(), context.methods, context.collector.backends
    with closing(backends):
        basis = storage.evidence_basis(method, backends) | (inputs := storage.input_basis(backends))
        data = _as_applied(clean.task, config)
        places, splits = _split([example.group for example in data.examples], config)
        # A key does not cover the libraries that make the model's input, so each such input has a store of its own.
        collector = Collector(backends, Store(config.cache_dir / "gates" / digest(inputs)[:16]), config.seed)
        variant = _WhollyRight(replace(clean.task, examples=data.examples), clean.labeller, [splits])
        eval_set = _without_repeats(answer_and_label([variant], [method], collector)[0])
    unscored = [variant.unscored[example.id] for example in eval_set.examples if example.id in variant.unscored]
    log_failures(unscored, "Not scored, so counted as wrong")
    eval_set = replace(eval_set, failures=[*eval_set.failures, *unscored])
    fitted = fit_method(method, eval_set)
    held = _held_out(fitted, eval_set, places, data)
    questions = list(dict.fromkeys(data.questions[eval_set.examples[row].id] for row in eval_set.rows(0, "test")))
    record = storage.GateRecord(
        model=_model(backends, config.output_path),
        method=method.name,
        questions=questions,
        certificate=(certificate := _certify(held, questions, eval_set, data.copies, config)),
        basis=storage.code_basis(type(method), find_scorer(clean.task.scorer, config.include_path)) | basis,
        fit=storage.stored_flags(config.repeating(), config.output_path),
        reference={field: held.quantiles(field) for field in certificate.fields},
        versions=versions(),
    )
    storage.write_gate(config.output_path, record, fitted.method)
    return certificate


def _certify(
    held: HeldOut, questions: Sequence[Question], eval_set: EvalSet, copies: int, config: GateConfig
) -> Certificate:
    fields = list(dict.fromkeys(question.field for question in questions))
    thresholds = find_thresholds(held, fields, RiskTarget(config.max_error, config.per_field, config.calibration_share))

    task, counts = eval_set.variant.task, Counter(eval_set.variant.splits[0][group] for group in set(eval_set.groups))
    return Certificate(
        max_error=config.max_error,
        confidence=1 - DELTA,
        per_field=config.per_field,
        thresholds=thresholds,
        documents={"train": counts["train"], "selection": counts["validation"], "calibration": counts["test"]},
        fields={field: held.counts(field, thresholds[field]) for field in fields},
        grouped_by=task.group_by,
        blanks=sum(example.answers is BLANK for example in eval_set.examples),
        failures=len(eval_set.failures),
        task=task.name,
        scorer=task.scorer,
        copies=copies,
    )


def _open(config: GateConfig) -> RunContext:
    """As a run of one method on one task, in one process as `apply` has it. No model loads."""
    if config.method in (*GROUPS, *BOUNDS) or len(find_selected(config.tasks, config.include_path)) > 1:
        raise HarnessError("a gate is for one task and one method")
    own = {"methods": [config.method], "sampler": None if config.model in ("vllm", "openai") else "hf"}
    context = open_run(RunConfig(**config.model_dump(include=set(RunConfig.model_fields)) | own))
    [clean], [(method, _)] = context.tasks.values(), context.methods
    if fine_tunes(method) or type(method).own_answers is not Method.own_answers:
        raise HarnessError(f"a gate cannot use {method.name}, which fine-tunes the model or gives other answers")
    if any(example.media.video for example in clean.task.examples):
        raise HarnessError("a gate is for images, and this task has videos")
    return context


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


def _without_repeats(eval_set: EvalSet) -> EvalSet:
    """A question that is repeated on the very same image counts once, as wrong if any is."""
    if not eval_set.examples:
        raise HarnessError("every question failed, so there is nothing to fit a gate on")
    worst = {eval_set.examples[row].prompt: row for row in np.argsort(-eval_set.labels, kind="stable").tolist()}
    return eval_set.take(sorted(worst.values()))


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


def _held_out(fitted: Fitted, eval_set: EvalSet, places: Mapping[str, int], data: GateData) -> HeldOut:
    rows = [*eval_set.rows(0, "validation"), *eval_set.rows(0, "test")]
    part = eval_set.take(rows)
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
        calibrates=np.array([eval_set.variant.splits[0][group] == "test" for group in part.groups], bool),
        blank=np.array([example.answers is BLANK for example in part.examples], bool),
        cause=np.array([cause or "" for cause in causes], str),
    )


def _model(backends: Backends, gate: Path) -> storage.GateModel:
    backend = backends.main

    def folder(part: object) -> str | None:
        return storage.relative_to_gate(part.location, gate) if isinstance(part, Checkpoint) and part.local else None

    return storage.GateModel(
        name=backend.name,
        settings=backend.identity(),
        flags=backend.flags(),
        folder=folder(getattr(backend, "checkpoint", None)),
        peft_folder=folder(getattr(backend, "peft", None)),
        others=backends.settled,
    )
