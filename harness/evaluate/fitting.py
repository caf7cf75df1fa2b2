"""Fits one method on one fold. This is the only place where labels meet a method, and it is given no test row."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from harness.core.errors import CannotFitError
from harness.core.method import Answers, Labelled, Method, Scores
from harness.core.result import Fit
from harness.core.tuning import Adapter, Course, Lesson, Tuned
from harness.evaluate.answer_set import AnswerSet
from harness.evaluate.folds import Fold
from harness.evidence import adapter_for
from harness.metrics import tune_threshold


@dataclass(frozen=True)
class Fitted:
    method: Method
    adapters: Mapping[Tuned, Adapter]
    fit: Fit
    seconds: float

    def view(self, answer_set: AnswerSet) -> Answers:
        """What the method is shown when it scores. Its adapters are run on whatever they have not met."""
        return _view(self.method, self.adapters, answer_set)


def fit_method(method: Method, answer_set: AnswerSet, fold: Fold) -> Fitted:
    train, validation = (answer_set.take(fold.rows(split)) for split in ("train", "validation"))
    lessons = Labelled(
        train.view(need for need in method.needs() if not isinstance(need, Tuned)), train.labels, train.groups
    )
    adapters = _adapters(method, train, validation)
    held_out = _view(method, adapters, validation)
    fitted, start = method.unfitted(), time.perf_counter()
    fitted.fit(lessons, Labelled(held_out, validation.labels, validation.groups))
    if (threshold := fitted.threshold) is None:
        rows = fold.rows("validation") + ([] if method.learns_from_train() or adapters else fold.rows("train"))
        threshold = _tuned_threshold(fitted, adapters, answer_set.take(rows))
    seconds = time.perf_counter() - start + sum(adapter.seconds for adapter in adapters.values())
    diagnostics = {key: value for adapter in adapters.values() for key, value in adapter.training.items()}
    sizes = {"train": len(train.examples), "validation": len(validation.examples)}
    return Fitted(
        fitted, adapters, Fit(threshold=threshold, **sizes, diagnostics=diagnostics | fitted.diagnostics()), seconds
    )


def _tuned_threshold(method: Method, adapters: Mapping[Tuned, Adapter], unseen: AnswerSet) -> float:
    if not unseen.examples:
        raise CannotFitError("the validation split is empty, so no threshold can be chosen; raise --limit")
    labels = own_labels(method, answers := _view(method, adapters, unseen), unseen)
    return tune_threshold(method.confidences(answers), unseen.labels if labels is None else labels)


def own_labels(method: Method, answers: Answers, answer_set: AnswerSet) -> Scores | None:
    """The labels, where the method gives answers of its own."""
    if (own := method.own_answers(answers)) is None:
        return None
    changed = {row: answer for row, answer in zip(range(len(answers)), own, strict=True) if answer is not None}
    labels = answer_set.labels.copy()
    labels[list(changed)] = answer_set.judge([(answer_set.examples[row], answer) for row, answer in changed.items()])
    return labels


def _adapters(method: Method, train: AnswerSet, validation: AnswerSet) -> dict[Tuned, Adapter]:
    from harness.methods._fitting import require_trainable

    if not (needs := [need for need in method.needs() if isinstance(need, Tuned)]):
        return {}
    require_trainable(method, *(Labelled(split.view(), split.labels, split.groups) for split in (train, validation)))
    courses = (Course(need, _lessons(train), _lessons(validation)) for need in needs)
    return {course.need: adapter_for(course, train.evidence.collector) for course in courses}


def _lessons(split: AnswerSet) -> list[Lesson]:
    prompts = [example.prompt for example in split.examples]
    return [
        Lesson(prompt, split.evidence.replies[prompt], label)
        for prompt, label in zip(prompts, split.labels.tolist(), strict=True)
    ]


def _view(method: Method, adapters: Mapping[Tuned, Adapter], answer_set: AnswerSet) -> Answers:
    answers = answer_set.view(need for need in method.needs() if not need.train_only and need not in adapters)
    evidence, prompts = dict(answers.evidence), [example.prompt for example in answer_set.examples]
    for need, adapter in adapters.items():
        worn = replace(need, adapter=adapter)
        found = answer_set.evidence.collector.collect(dict.fromkeys(prompts, (worn,)), [(prompts, worn)], title=None)
        if found.errors:
            raise CannotFitError(f"its adapter could not be run: {next(iter(found.errors.values()))}")
        evidence[need] = answer_set.values(worn)
    return replace(answers, evidence=evidence)
