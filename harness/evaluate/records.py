"""Turns trials into results."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any

import numpy as np

from harness.core.hashing import code_hash, digest
from harness.core.method import Method
from harness.core.registry import summary
from harness.core.result import Code, Fingerprints, Identity, Questions, Result
from harness.evaluate.answer_set import BOX_FRAME, AnswerSet
from harness.evaluate.arena import Arena
from harness.evaluate.bounds import BOUND_THRESHOLD, BOUNDS
from harness.evaluate.breakdown import break_down
from harness.evaluate.config import RunConfig
from harness.evaluate.folds import reported_places
from harness.evaluate.privacy import Anonymizer
from harness.evaluate.quality import Quality, as_estimates, picked_quality, shared_quality
from harness.evaluate.trial import Trial
from harness.metrics import Outcomes, abstention_accuracy, estimate

PACKAGES = ("abstention-harness", "torch", "transformers", "pillow", "numpy")


@dataclass(frozen=True)
class Records:
    """What all the results in one arena share."""

    config: RunConfig
    """Narrowed to the tasks that this arena involves."""
    arena: Arena
    anonymizer: Anonymizer
    source: "Records | None" = None
    """Those of the clean task that the methods were fitted on, if that is not this arena."""

    @property
    def answer_set(self) -> AnswerSet:
        return self.arena.answer_set

    def of_method(self, method: Method, trial: Trial, clean: Trial) -> Result:
        """`clean` is the same fits' trial on their own task."""
        role = "control" if method.control else "method"
        repeat = {"method_args": {method.name: changed}} if (changed := method.changed_parameters()) else {}
        result = self._result(
            method.name,
            method.parameters(),
            trial,
            clean,
            code=Code(version=method.version, hash=code_hash(type(method))),
            role=role,
            description=summary(type(method)),
            **self._extras(trial),
        )
        return result.model_copy(update={"config": result.config | repeat})

    def of_bounds(self) -> list[Result]:
        """`always_answer` holds the quality of the shared answers."""
        trials = (self.source or self)._bounds
        quality = {"always_answer": {"base": self._base_quality}} if self._is_clean else {}
        return [
            self._result(
                name, {}, trial, trials[name], code=Code(version=1), role="bound", quality=quality.get(name, {})
            )
            for name, trial in self._bounds.items()
        ]

    def outcomes(self, trial: Trial) -> Outcomes:
        columns = (trial.confidence, trial.labels, trial.answered, *map(self._columns.get, ("group", "fold", "field")))
        return Outcomes(*(np.asarray(column)[self._tested] for column in columns))

    def _result(self, name: str, parameters: dict[str, Any], trial: Trial, clean: Trial, **fields: Any) -> Result:
        answer_set, columns = self.answer_set, self._columns
        return Result(
            created=self._created,
            identity=self._identity(name, parameters),
            fingerprints=self._fingerprints,
            own_answers=trial.own_answers,
            synthetic=answer_set.task.synthetic,
            n=len(self._tested),
            metrics=as_estimates(estimate(self.outcomes(trial), self.config.seed)) | self._with_clean(trial, clean),
            left_out=self.arena.left_out,
            breakdown={
                tag: break_down([example.tags[tag] for example in answer_set.examples], columns["split"], trial)
                for tag in answer_set.task.report_by
            },
            provenance=self._provenance(),
            fits=trial.fits,
            failures=[*map(self.anonymizer.failure, answer_set.failures)],
            truncated=sum(answer_set.evidence.replies[example.prompt].truncated for example in answer_set.examples),
            config=self._repeat | {"methods": [name]},
            versions=versions(),
            questions=Questions(
                **columns,
                label=trial.labels.tolist(),
                confidence=trial.confidence.tolist(),
                answered=trial.answered.tolist(),
            ),
            **fields,
        )

    def _extras(self, trial: Trial) -> dict[str, Any]:
        """What only the figures of a method on its own, clean task need."""
        if not self._is_clean or not self._tested:
            return {}
        extras: dict[str, Any] = {"details": {name: values.round(5).tolist() for name, values in trial.details.items()}}
        if trial.layers is not None:
            labels = trial.labels[self._tested]
            extras["layers"] = [
                abstention_accuracy(layer[self._tested], labels, BOUND_THRESHOLD) for layer in trial.layers
            ]
        if trial.picks:
            picks, folds = (
                [trial.picks[row] for row in self._tested],
                [self._columns["fold"][row] for row in self._tested],
            )
            base, calibrated = picked_quality(self.answer_set.take(self._tested), picks, folds, self.config.seed)
            extras["quality"] = {"base": self._base_quality | base, "calibrated": calibrated}
        return extras

    def _with_clean(self, trial: Trial, clean: Trial) -> Quality:
        """When nearly every perturbed answer is wrong, only this shows whether a method notices."""
        if self.source is None or self.answer_set.sitting.perturbation is None:
            return {}
        both = zip(vars(self.outcomes(trial)).values(), vars(self.source.outcomes(clean)).values(), strict=True)
        pooled = estimate(
            Outcomes(*(np.concatenate(each) for each in both if each[0] is not None)), self.config.seed, ["auroc"]
        )
        return as_estimates({"auroc_with_clean": pooled["auroc"]})

    def _identity(self, name: str, parameters: dict[str, Any]) -> Identity:
        backend, source, config = self.answer_set.evidence.collector.backend, self.source or self, self.config
        perturbation = self.answer_set.sitting.perturbation
        crossed = {**source._task_settings, "examples": source._fingerprints.examples} if self._is_crossed else None
        return Identity(
            model=backend.name,
            model_settings=backend.settings(),
            task=self.answer_set.task.name,
            task_settings=self._task_settings,
            fitted_on=source.answer_set.task.name,
            source_settings=crossed,
            perturbation=perturbation and perturbation.name,
            method=name,
            parameters=parameters,
            folds=config.folds,
            group_by=self.answer_set.task.group_by,
            seed=config.seed,
            limit=config.limit,
        )

    def _provenance(self) -> list[str]:
        writer = self.answer_set.task.settings.get("notes", {}).get("questions")
        return [*([f"questions {writer}"] if writer else []), self.answer_set.sitting.labeller.describe()]

    @property
    def _is_clean(self) -> bool:
        return self.source is None

    @property
    def _is_crossed(self) -> bool:
        return not self._is_clean and self.answer_set.sitting.perturbation is None

    @cached_property
    def _created(self) -> datetime:
        return datetime.now(UTC)

    @cached_property
    def _bounds(self) -> dict[str, Trial]:
        labels = self.answer_set.labels
        return {name: Trial(bound(labels), bound(labels) >= BOUND_THRESHOLD, labels) for name, bound in BOUNDS.items()}

    @cached_property
    def _base_quality(self) -> Quality:
        return shared_quality(self.answer_set.take(self._tested), self.config.seed)

    @cached_property
    def _repeat(self) -> dict[str, Any]:
        perturbation = self.answer_set.sitting.perturbation
        study = {"cross": True} if self._is_crossed else {"perturb": [perturbation.name]} if perturbation else {}
        return self.config.shareable() | self.answer_set.evidence.collector.backend.flags() | study

    @cached_property
    def _task_settings(self) -> dict[str, Any]:
        boxes = {"boxes": "pixels"} if any(BOX_FRAME in each.columns for each in self.answer_set.examples) else {}
        return self.answer_set.task.settings | {"labels": self.answer_set.labelled_by} | boxes

    @cached_property
    def _columns(self) -> dict[str, Any]:
        examples, (splits, folds) = self.answer_set.examples, reported_places(self.arena.folds)
        hashed = {
            name: [self.anonymizer.hashed(getattr(example, name)) for example in examples] for name in ("id", "group")
        }
        return {**hashed, "field": self.anonymizer.fields(examples), "split": splits, "fold": folds}

    @cached_property
    def _tested(self) -> list[int]:
        return [row for row, split in enumerate(self._columns["split"]) if split == "test"]

    @cached_property
    def _fingerprints(self) -> Fingerprints:
        answer_set = self.answer_set
        asked = [
            (example.id, example.prompt.identity(), example.answers, dict(example.columns))
            for example in answer_set.task.examples
        ]
        examples = digest(asked, answer_set.labelled_by)
        replies = [answer_set.evidence.replies[example.prompt].text for example in answer_set.examples]
        answers = digest(examples, self._columns, replies, answer_set.labels.tolist())
        return Fingerprints(examples=examples[:16], answers=answers[:16])


@cache
def versions() -> dict[str, str]:
    return {package: version(package) for package in PACKAGES}
