"""Turns trials into result files."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any, Literal

import numpy as np

from harness.core.example import Split
from harness.core.files import write_atomic
from harness.core.hashing import digest
from harness.core.method import Method
from harness.core.result import Estimate, Fingerprints, Identity, Questions, Result
from harness.evaluate.answer_set import BOX_FRAME, AnswerSet
from harness.evaluate.bounds import BOUND_THRESHOLD, BOUNDS
from harness.evaluate.breakdown import break_down
from harness.evaluate.config import RunConfig
from harness.evaluate.trial import Trial
from harness.metrics import Outcomes, estimate
from harness.models import Backend

PACKAGES = ("abstention-harness", "torch", "transformers", "pillow", "numpy")

Role = Literal["method", "control", "bound"]


@dataclass(frozen=True)
class Records:
    """What all the results of one task share."""

    config: RunConfig
    """Narrowed to this task."""
    backend: Backend
    answer_set: AnswerSet
    splits: Sequence[Split]
    folds: Sequence[int]

    def of_method(self, method: Method, trial: Trial) -> Result:
        return self._result(method.name, method.parameters(), "control" if method.control else "method", trial)

    def of_bounds(self) -> list[Result]:
        labels = self.answer_set.labels
        trials = {
            name: Trial(bound(labels), bound(labels) >= BOUND_THRESHOLD, labels) for name, bound in BOUNDS.items()
        }
        return [self._result(name, {}, "bound", trial) for name, trial in trials.items()]

    def log_samples(self, results: Sequence[Result]) -> None:
        """Each question's text, reply, label and confidences, beside the results."""
        answer_set = self.answer_set
        rows = (
            {
                "id": example.id,
                "split": self.splits[row],
                "media": example.media.name,
                "time": example.media.until,
                "question": example.question,
                "answers": example.answers,
                "reply": reply.text,
                "truncated": reply.truncated,
                "prediction": reply.answer,
                "correct": answer_set.labels[row],
                "tags": dict(example.tags),
                "confidence": {result.identity.method: result.questions.confidence[row] for result in results},
            }
            for row, (example, reply) in enumerate(zip(answer_set.examples, answer_set.view().replies, strict=True))
        )
        name = f"samples-{digest([result.relative_path().name for result in results])[:12]}.jsonl"
        path = self.config.output_path / results[0].relative_path().with_name(name)
        write_atomic(path, "".join(json.dumps(row) + "\n" for row in rows).encode())

    def _result(self, name: str, parameters: dict[str, Any], role: Role, trial: Trial) -> Result:
        test = np.array([split == "test" for split in self.splits], bool)
        columns = (trial.confidence, trial.labels, trial.answered, self._hashed["group"], self.folds)
        outcomes = Outcomes(*(np.asarray(column)[test] for column in columns))
        repeat = {**self.backend.flags(), "methods": [name]}
        return Result(
            identity=self._identity(name, parameters),
            fingerprints=self._fingerprints,
            role=role,
            own_answers=trial.own_answers,
            synthetic=self.answer_set.task.synthetic,
            n=int(test.sum()),
            metrics={
                key: Estimate(**interval._asdict()) for key, interval in estimate(outcomes, self.config.seed).items()
            },
            breakdown={
                tag: break_down([example.tags[tag] for example in self.answer_set.examples], self.splits, trial)
                for tag in self.answer_set.task.report_by
            },
            provenance=self._provenance(),
            fits=trial.fits,
            failures=list(self.answer_set.failures),
            truncated=sum(reply.truncated for reply in self.answer_set.view().replies),
            config=self.config.shareable() | repeat,
            versions={package: version(package) for package in PACKAGES},
            questions=Questions(
                **self._hashed,
                split=list(self.splits),
                fold=list(self.folds),
                label=trial.labels.tolist(),
                confidence=trial.confidence.tolist(),
                answered=trial.answered.tolist(),
            ),
        )

    def _identity(self, name: str, parameters: dict[str, Any]) -> Identity:
        task, config = self.answer_set.task, self.config
        boxes = {"boxes": "pixels"} if any(BOX_FRAME in each.columns for each in self.answer_set.examples) else {}
        return Identity(
            model=self.backend.name,
            model_settings=self.backend.settings(),
            task=task.name,
            task_settings=task.settings | {"labels": self.answer_set.labelled_by} | boxes,
            fitted_on=task.name,
            method=name,
            parameters=parameters,
            folds=config.folds,
            group_by=task.group_by,
            seed=config.seed,
            limit=config.limit,
        )

    def _provenance(self) -> list[str]:
        writer = self.answer_set.task.settings.get("notes", {}).get("questions")
        return [*([f"questions {writer}"] if writer else []), self.answer_set.labeller.describe()]

    @cached_property
    def _hashed(self) -> dict[str, Any]:
        examples = self.answer_set.examples
        return {
            "id": [digest(example.id)[:12] for example in examples],
            "group": [digest(example.group)[:12] for example in examples],
        }

    @cached_property
    def _fingerprints(self) -> Fingerprints:
        answer_set = self.answer_set
        asked = [
            (example.id, example.prompt.identity(), example.answers, dict(example.columns))
            for example in answer_set.task.examples
        ]
        examples = digest(asked, answer_set.labelled_by)
        replies = [reply.text for reply in answer_set.view().replies]
        answers = digest(examples, self._hashed, self.splits, replies, answer_set.labels.tolist())
        return Fingerprints(examples=examples[:16], answers=answers[:16])
