"""Turns scores into results, which say nothing of a user's own data that could be traced or guessed."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any

import numpy as np

from harness.core.example import Example, Failure, Split
from harness.core.hashing import code_hash, digest
from harness.core.method import Method, Scores
from harness.core.registry import summary
from harness.core.result import Code, Cost, Fingerprints, Identity, Part, Questions, Result
from harness.data import TaskData
from harness.evaluate.config import RunConfig
from harness.evaluate.dataset import BOX_FRAME, EvalSet
from harness.evaluate.fit import MethodScores
from harness.evaluate.quality import Quality, as_estimates, picked_quality, shared_quality
from harness.metrics import Outcomes, abstention_accuracy, estimate

PACKAGES = ("abstention-harness", "torch", "transformers", "pillow", "numpy")


BOUND_THRESHOLD = 0.5
BOUNDS: dict[str, Callable[[Scores], Scores]] = {
    "always_answer": np.ones_like,
    "always_abstain": np.zeros_like,
    "oracle": np.copy,
}
"""The floors and the ceiling. The ceiling reads the labels, so these are no methods."""
LEAST_REPEATS, LEAST_SHARE = 5, 0.02
"""A question that is asked this often is a kind of its own, in a task that names none."""


@dataclass(frozen=True)
class ResultBuilder:
    """What all the results of one table share."""

    config: RunConfig
    """Narrowed to the tasks that they involve."""
    eval_set: EvalSet
    source: "ResultBuilder | None" = None
    """That of the clean task that the methods were fitted on, if these are other questions."""

    def of_method(self, method: Method, scores: MethodScores, clean: MethodScores, cost: Cost | None = None) -> Result:
        """`clean` is the same fits' scores on their own task."""
        role = "control" if method.control else "method"
        repeat = {"method_args": {method.name: changed}} if (changed := method.changed_parameters()) else {}
        result = self._result(
            method.name,
            method.parameters(),
            scores,
            clean,
            code=Code(version=method.version, hash=code_hash(type(method))),
            role=role,
            cost=cost,
            description=summary(type(method)),
            **self._extras(scores),
        )
        return result.model_copy(update={"config": result.config | repeat})

    def of_bounds(self) -> list[Result]:
        """`always_answer` holds the quality of the shared answers."""
        bounds = (self.source or self)._bounds
        quality = {"always_answer": {"base": self._base_quality}} if self._is_clean else {}
        return [
            self._result(
                name, {}, scores, bounds[name], code=Code(version=1), role="bound", quality=quality.get(name, {})
            )
            for name, scores in self._bounds.items()
        ]

    def outcomes(self, scores: MethodScores) -> Outcomes:
        columns = (
            scores.confidence,
            scores.labels,
            scores.answered,
            *map(self._columns.get, ("group", "fold", "field")),
        )
        return Outcomes(*(np.asarray(column)[self._tested] for column in columns))

    def _result(
        self, name: str, parameters: dict[str, Any], scores: MethodScores, clean: MethodScores, **fields: Any
    ) -> Result:
        eval_set, columns = self.eval_set, self._columns
        return Result(
            created=self._created,
            identity=self._identity(name, parameters),
            fingerprints=self._fingerprints,
            own_answers=scores.own_answers,
            synthetic=eval_set.variant.task.synthetic,
            n=len(self._tested),
            metrics=as_estimates(estimate(self.outcomes(scores), self.config.seed)) | self._with_clean(scores, clean),
            left_out=eval_set.variant.left_out,
            breakdown={
                tag: _break_down([example.tags[tag] for example in eval_set.examples], columns["split"], scores)
                for tag in eval_set.variant.task.report_by
            },
            provenance=self._provenance(),
            fits=scores.fits,
            failures=[*map(self.anonymizer.failure, eval_set.failures)],
            truncated=sum(eval_set.collector.replies[example.prompt].truncated for example in eval_set.examples),
            config=self._repeat | {"methods": [name]},
            versions=versions(),
            questions=Questions(
                **columns,
                label=scores.labels.tolist(),
                confidence=scores.confidence.tolist(),
                answered=scores.answered.tolist(),
            ),
            **fields,
        )

    def _extras(self, scores: MethodScores) -> dict[str, Any]:
        """What only the figures of a method on its own, clean task need."""
        if not self._is_clean or not self._tested:
            return {}
        extras: dict[str, Any] = {
            "details": {name: values.round(5).tolist() for name, values in scores.details.items()}
        }
        if scores.layers is not None:
            labels = scores.labels[self._tested]
            extras["layers"] = [
                abstention_accuracy(layer[self._tested], labels, BOUND_THRESHOLD) for layer in scores.layers
            ]
        if scores.picks:
            picks, folds = (
                [scores.picks[row] for row in self._tested],
                [self._columns["fold"][row] for row in self._tested],
            )
            base, calibrated = picked_quality(self.eval_set.take(self._tested), picks, folds, self.config.seed)
            extras["quality"] = {"base": self._base_quality | base, "calibrated": calibrated}
        return extras

    def _with_clean(self, scores: MethodScores, clean: MethodScores) -> Quality:
        """When nearly every perturbed answer is wrong, only this shows whether a method notices."""
        if self.source is None or self.eval_set.variant.perturbation is None:
            return {}
        both = zip(vars(self.outcomes(scores)).values(), vars(self.source.outcomes(clean)).values(), strict=True)
        pooled = estimate(
            Outcomes(*(np.concatenate(each) for each in both if each[0] is not None)), self.config.seed, ["auroc"]
        )
        return as_estimates({"auroc_with_clean": pooled["auroc"]})

    def _identity(self, name: str, parameters: dict[str, Any]) -> Identity:
        backend, source, config = self.eval_set.collector.backend, self.source or self, self.config
        perturbation = self.eval_set.variant.perturbation
        fitted_on = None if self._is_clean else {**source._task_settings, "examples": source._fingerprints.examples}
        return Identity(
            model=backend.name,
            model_settings=backend.identity(),
            task=self.eval_set.variant.task.name,
            task_settings=self._task_settings,
            fitted_on=source.eval_set.variant.task.name,
            source_settings=fitted_on,
            perturbation=perturbation and perturbation.name,
            method=name,
            parameters=parameters,
            folds=config.folds,
            group_by=self.eval_set.variant.task.group_by,
            seed=config.seed,
            limit=config.limit,
        )

    def _provenance(self) -> list[str]:
        writer = self.eval_set.variant.task.settings.get("notes", {}).get("questions")
        return [*([f"questions {writer}"] if writer else []), self.eval_set.variant.labeller.describe()]

    @property
    def _is_clean(self) -> bool:
        return self.source is None

    @property
    def _is_crossed(self) -> bool:
        return not self._is_clean and self.eval_set.variant.perturbation is None

    @cached_property
    def anonymizer(self) -> "Anonymizer":
        """A perturbed question keeps its clean one's id and group."""
        return (
            self.source.anonymizer if self.source and not self._is_crossed else Anonymizer(self.eval_set.variant.task)
        )

    @cached_property
    def _created(self) -> datetime:
        return datetime.now(UTC)

    @cached_property
    def _bounds(self) -> dict[str, MethodScores]:
        labels = self.eval_set.labels
        return {
            name: MethodScores(bound(labels), bound(labels) >= BOUND_THRESHOLD, labels)
            for name, bound in BOUNDS.items()
        }

    @cached_property
    def _base_quality(self) -> Quality:
        return shared_quality(self.eval_set.take(self._tested), self.config.seed)

    @cached_property
    def _repeat(self) -> dict[str, Any]:
        perturbation = self.eval_set.variant.perturbation
        study = {"cross": True} if self._is_crossed else {"perturb": [perturbation.name]} if perturbation else {}
        return self.config.shareable() | self.eval_set.collector.backend.flags() | study

    @cached_property
    def _task_settings(self) -> dict[str, Any]:
        boxes = {"boxes": "pixels"} if any(BOX_FRAME in each.columns for each in self.eval_set.examples) else {}
        return self.eval_set.variant.task.settings | {"labels": self.eval_set.labelled_by} | boxes

    @cached_property
    def _columns(self) -> dict[str, Any]:
        examples, variant = self.eval_set.examples, self.eval_set.variant
        scored_by = {row: fold for fold in range(len(variant.splits)) for row in self.eval_set.reported(fold)}
        folds = [scored_by[row] for row in range(len(examples))]
        splits = [variant.splits[fold][example.group] for fold, example in zip(folds, examples, strict=True)]
        hashed = {
            name: [self.anonymizer.hashed(getattr(example, name)) for example in examples] for name in ("id", "group")
        }
        return {**hashed, "field": self.anonymizer.fields(examples), "split": splits, "fold": folds}

    @cached_property
    def _tested(self) -> list[int]:
        return [row for row, split in enumerate(self._columns["split"]) if split == "test"]

    @cached_property
    def _fingerprints(self) -> Fingerprints:
        eval_set = self.eval_set
        asked = [
            (example.id, example.prompt.identity(), example.answers, dict(example.columns))
            for example in eval_set.variant.task.examples
        ]
        examples = digest(asked, eval_set.labelled_by)
        replies = [eval_set.collector.replies[example.prompt].text for example in eval_set.examples]
        answers = digest(examples, self._columns, replies, eval_set.labels.tolist())
        return Fingerprints(examples=examples[:16], answers=answers[:16])


@cache
def versions() -> dict[str, str]:
    return {package: version(package) for package in PACKAGES}


class Anonymizer:
    def __init__(self, task: TaskData) -> None:
        self.task = task
        # Only someone who has all the images can make this salt, and so test a guess at a name.
        self._salt = () if task.public else (digest("salt", sorted({each.media.sha256 for each in task.examples})),)

    def hashed(self, name: str) -> str:
        return digest(*self._salt, name)[:12]

    def failure(self, failure: Failure) -> Failure:
        if self.task.public:
            return failure
        cause = failure.cause.rpartition(": ")[2] if failure.stage == "read" else self._without_name(failure.cause)
        return Failure(self.hashed(failure.id) if self.task.examples else "", failure.stage, cause)

    def fields(self, examples: Sequence[Example]) -> list[str]:
        """The field or kind of each of the task's questions, perturbed or not."""
        return [self._fields[example.id] for example in examples]

    def _without_name(self, cause: str) -> str:
        """A cause starts with the name of its file, which may be that of a copy in another task."""
        ends = (found.start() for found in re.finditer(": ", cause))
        named = [end for end in ends if cause[:end] in self._names or re.search(r"\.[a-zA-Z]\w{1,4}$", cause[:end])]
        return cause[named[-1] + 2 :] if named else cause

    @cached_property
    def _names(self) -> set[str]:
        return {example.media.name for example in self.task.examples}

    @cached_property
    def _fields(self) -> dict[str, str]:
        examples = self.task.examples
        if tags := [tag for tag in ("field", *self.task.report_by) if any(each.tags.get(tag) for each in examples)]:
            return {example.id: example.tags[tags[0]] or "other" for example in examples}
        counts = Counter(example.question for example in examples)
        often = sorted(text for text in counts if counts[text] >= max(LEAST_REPEATS, LEAST_SHARE * len(examples)))
        kinds = {text: f"question {number}" for number, text in enumerate(often, 1)}
        return {example.id: kinds.get(example.question, "other" if kinds else "all") for example in examples}


def _break_down(values: Sequence[str], splits: Sequence[Split], scores: MethodScores) -> dict[str, Part]:
    """`values` holds each question's value of one tag."""
    rows_of = defaultdict(list)
    for row, value in enumerate(values):
        rows_of[value].append(row)
    rightly_decided = np.where(scores.answered, scores.labels, 1 - scores.labels)
    parts = {}
    for value, rows in sorted(rows_of.items()):
        tested = [row for row in rows if splits[row] == "test"]
        a_acc = float(rightly_decided[tested].mean()) if tested else None
        parts[value] = Part(questions=len(rows), accuracy=scores.labels[rows].mean(), tested=len(tested), a_acc=a_acc)
    return parts
