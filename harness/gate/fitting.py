"""`harness gate fit`: fits a method on some documents, and certifies its threshold on others."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from harness.core.errors import HarnessError
from harness.core.example import Split
from harness.core.files import check_writable
from harness.core.hashing import unit_hash
from harness.core.method import Method
from harness.core.progress import log
from harness.data.selection import Folder
from harness.evaluate.answer_set import AnswerSet
from harness.evaluate.config import MethodEntry, RunConfig
from harness.evaluate.fitting import Fitted, fit_method
from harness.evaluate.folds import Fold
from harness.evaluate.lineup import fine_tunes
from harness.evaluate.records import versions
from harness.evaluate.rounds import answer_all
from harness.evaluate.study import Study, open_study
from harness.gate.certifying import RISK, Aim, Scored, find_thresholds
from harness.gate.drift import reference_of
from harness.gate.lessons import BLANK, as_applied, question_of, wholly_right
from harness.gate.record import Certificate, Contents, Model, Question, check_place, recipe_of, write_gate

SELECTION_SHARE = 1 / 3
"""Of the documents that calibration leaves."""
NOT_FOR_GATES = ("methods", "sweep", "folds", "cross", "perturb", "bundle", "export", "log_samples", "sampler")


class GateConfig(RunConfig):
    max_error: float = Field(gt=0, lt=1)
    method: str = "fused"
    per_field: bool = False
    blanks: Literal["absent", "unlabelled"] = "absent"
    calibration_share: float = Field(0.4, ge=0.4, le=0.8)
    output_path: Folder = Path("gate")


def fit_gate(**settings: Any) -> Certificate:
    """The keywords are the flags. If the target cannot be certified, it raises `NotCertifiedError`."""
    config = GateConfig.parse(settings, "gate settings")
    check_place(config.output_path)
    check_writable(config.output_path.parent)
    study = _open(config)
    answer_set = wholly_right(answer_all(study, list(study.sittings.values()))[0])
    places, splits = _split(answer_set.groups, config)
    fold = Fold([splits[group] for group in answer_set.groups], only=False)
    fitted = fit_method(study.entrants[0].method, answer_set, fold)
    scored, backend = _score(fitted, answer_set, fold, places), study.collector.backend
    questions = list(dict.fromkeys(map(question_of, answer_set.take(fold.rows("test")).examples)))
    contents = Contents(
        model=Model(name=backend.name, settings=backend.settings(), flags=backend.flags()),
        questions=questions,
        recipe=recipe_of(fitted.method),
        certificate=_certify(scored, questions, answer_set, Counter(splits.values()), config),
        reference=reference_of(scored.confidence[scored.calibrates], scored.field[scored.calibrates]),
        versions=versions(),
    )
    write_gate(config.output_path, contents, fitted.method)
    return contents.certificate


def _certify(
    scored: Scored,
    questions: Sequence[Question],
    answer_set: AnswerSet,
    counts: Mapping[Split, int],
    config: GateConfig,
) -> Certificate:
    fields = list(dict.fromkeys(question.field for question in questions))
    thresholds = find_thresholds(scored, fields, Aim(config.max_error, config.per_field, config.calibration_share))
    return Certificate(
        max_error=config.max_error,
        confidence=1 - RISK,
        per_field=config.per_field,
        thresholds=thresholds,
        documents={"train": counts["train"], "selection": counts["validation"], "calibration": counts["test"]},
        fields={field: scored.tally(field, thresholds[field]) for field in fields},
        grouped_by=answer_set.task.group_by,
        blanks=sum(example.answers is BLANK for example in answer_set.examples),
        failures=len(answer_set.failures),
        task=answer_set.task.name,
        scorer=answer_set.task.scorer,
    )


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
    [(name, sitting)] = study.sittings.items()
    if any(example.media.video for example in sitting.task.examples):
        raise HarnessError("a gate is for images, and this task has videos")
    examples = as_applied(sitting.task.examples, fill_blanks=config.blanks == "absent")
    if blanks := len(examples) - len(sitting.task.examples):
        log.info("%d fields are blank, so any answer to them is wrong; see --blanks", blanks)
    return replace(study, sittings={name: replace(sitting, task=replace(sitting.task, examples=examples))})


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


def _score(fitted: Fitted, answer_set: AnswerSet, fold: Fold, places: Mapping[str, int]) -> Scored:
    rows = [*fold.rows("validation"), *fold.rows("test")]
    held_out = answer_set.take(rows)
    return Scored(
        confidence=fitted.method.confidences(fitted.view(held_out)),
        wrong=held_out.labels < 1,
        document=np.array([places[group] for group in held_out.groups], np.intp),
        field=np.array([question_of(example).field for example in held_out.examples], str),
        calibrates=np.array([fold.splits[row] == "test" for row in rows], bool),
    )
