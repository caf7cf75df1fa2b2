"""A task's questions with the model's answers and their labels: what every method judges."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from harness.core.errors import CannotFitError
from harness.core.evidence import AttentionMap
from harness.core.example import Example, Failure, Prompt, Split
from harness.core.method import Answers, Labelled, Method, Scores
from harness.core.needs import GREEDY, Need, Supervised, replies_in, with_answers, with_dependencies
from harness.core.perturbation import Perturbation
from harness.core.progress import log
from harness.core.result import Estimates, Fingerprints
from harness.core.schema import Settings
from harness.core.withheld import Withheld
from harness.data import TaskData
from harness.evidence import Collector
from harness.evidence.collector import Missing
from harness.models import Backend
from harness.report.escaping import for_terminal
from harness.scoring import Labels

BOX_FRAME = "box_frame"
MOST_NAMED = 10

Value = TypeVar("Value")


class TableFacts(Settings):
    """What a table's results say about it, as far as that takes the questions' text to work out."""

    fingerprints: Fingerprints
    task_settings: dict[str, Any]
    provenance: list[str]
    quality: Estimates


@dataclass(frozen=True)
class TaskVariant:
    """A task's questions as they are put to the model, clean or perturbed, and who labels the answers."""

    task: TaskData
    labeller: Labels
    splits: Sequence[Mapping[str, Split]]
    """For each fold, by group. They are settled before any question can fail."""
    perturbation: Perturbation | None = None
    left_out: int = 0
    seeds: Sequence[int] = ()
    """If the splits are repeated: `splits` then has all the folds of one seed after another."""
    facts: TableFacts | None = None
    """From a bundle with no text."""

    @property
    def repeats(self) -> int:
        return len(self.seeds) or 1

    @property
    def folds(self) -> int:
        return len(self.splits) // self.repeats

    def seed_of(self, fold: int) -> int | None:
        return self.seeds[fold // self.folds] if self.seeds else None

    def in_some_fold(self, split: Split) -> set[str]:
        """The groups that are in that split."""
        return {group for splits in self.splits for group, own in splits.items() if own == split}

    def serves(self, need: Need[Any]) -> bool:
        return need.serves_video or not self._has_video

    @cached_property
    def _has_video(self) -> bool:
        return any(example.media.video for example in self.task.examples)

    def label(self, answers: Sequence[tuple[Example, str]]) -> list[float | Failure]:
        if self.perturbation and self.perturbation.label is not None:
            return [self.perturbation.label] * len(answers)
        return self.labeller.label(answers)


@dataclass(frozen=True)
class EvalSet:
    """It holds only the questions on which nothing failed, so all methods see the same ones."""

    variant: TaskVariant
    collector: Collector
    examples: Sequence[Example]
    labels: Scores
    failures: Sequence[Failure]
    extracted: Mapping[tuple[str, str], str] | None
    """By question id and reply. `None` where the replies come with their answers."""
    labelled_by: dict[str, object]
    """The labeller's identity when these labels were made."""
    supervised: dict[Need[Any], Mapping[str, Any] | CannotFitError] = field(default_factory=dict)
    """By question id, for the questions that some fold trains on."""
    seeds: Sequence[int] = ()
    """Each row's, where the questions are there once for each seed."""

    @property
    def groups(self) -> list[str]:
        return [example.group for example in self.examples]

    @property
    def unnamed_groups(self) -> list[str]:
        """A method knows a group by the hash of its first image, since a group's own name may be a gold answer."""
        first: dict[str, str] = {}
        for example in sorted(self.examples, key=lambda each: each.media.sha256):
            first.setdefault(example.group, example.media.sha256)
        return [first[group] for group in self.groups]

    def labelled(self, answers: Answers) -> Labelled:
        """A bundle with no text lacks the images' hashes, which would give away the salt of its ids."""
        withheld: list[Any] = [Withheld(int(group, 16)) for group in self.groups] if self.variant.facts else []
        return Labelled(answers, self.labels, withheld or self.unnamed_groups)

    @property
    def prompts(self) -> list[Prompt]:
        return [example.prompt for example in self.examples]

    def repeated(self) -> "EvalSet":
        """With a row for each of the variant's seeds, which only that seed's folds use."""
        seeds, rows = self.variant.seeds, range(len(self.examples))
        return replace(self.take([*rows] * len(seeds)), seeds=[seed for seed in seeds for _ in rows]) if seeds else self

    def rows(self, fold: int, *splits: Split) -> list[int]:
        of_group, seed = self.variant.splits[fold], self.variant.seed_of(fold)
        rows = (row for row, group in enumerate(self.groups) if of_group[group] in splits)
        return [row for row in rows if not self.seeds or self.seeds[row] == seed]

    def reported(self, fold: int) -> list[int]:
        """The rows whose confidence in a result comes from this fold. A single split gives them all."""
        return self.rows(fold, "test") if self.variant.folds > 1 else self.rows(fold, "train", "validation", "test")

    def take(self, rows: Sequence[int]) -> "EvalSet":
        seeds = [self.seeds[row] for row in rows] if self.seeds else ()
        return replace(self, examples=[self.examples[row] for row in rows], labels=self.labels[list(rows)], seeds=seeds)

    def view(self, needs: Iterable[Need[Any]] = ()) -> Answers:
        """The evidence that one method declared, and no other. Features are read from the store now."""
        evidence = {need: self.values(need) for need in (GREEDY, *needs)}
        return Answers([each.question for each in self.examples], evidence, [each.id for each in self.examples])

    def values(self, need: Need[Value]) -> list[Value]:
        if not self.variant.serves(need):
            raise CannotFitError(f"its {need.kind} evidence is made from still images, and this task has videos")
        if need.train_only:
            if isinstance(known := self.supervised[need], CannotFitError):
                raise known
            return [known[example.id] for example in self.examples]
        if (extracted := self.extracted) is None:
            return [self.collector.read(prompt, need) for prompt in self.prompts]
        return read_values(self.collector, self.examples, need, lambda example, text: extracted[example.id, text])

    def collect(self, needs: Sequence[Need[Value] | None], timed: Sequence[Need[Any]] = ()) -> list[Any]:
        """Evidence that only some method needs, so a failure is that method's alone."""
        asked = list(zip(self.prompts, needs, strict=True))
        wants: dict[Prompt, list[Need[Any]]] = {}
        for prompt, need in asked:
            wants.setdefault(prompt, []).extend([need] if need else [])
        if errors := self.collector.collect(wants, [(self.prompts, need) for need in timed]):
            raise CannotFitError(next(iter(errors.values())))
        return [need and self.collector.read(prompt, need) for prompt, need in asked]

    def judge(self, answers: Sequence[tuple[Example, str]]) -> Scores:
        """Labels for other answers than the shared ones."""
        verdicts = self.variant.label(answers)
        if failure := next((verdict for verdict in verdicts if isinstance(verdict, Failure)), None):
            raise CannotFitError(f"another answer to {failure.id} could not be judged: {failure.cause}")
        return np.array(verdicts, dtype=np.float64)


def read_values(
    collector: Collector, examples: Sequence[Example], need: Need[Value], extract: Callable[[Example, str], str]
) -> list[Value]:
    """As a method is shown them, in a run and in a gate: with the answer extracted from each reply."""
    return [with_answers(collector.read(example.prompt, need), partial(extract, example)) for example in examples]


def wanted(variants: Sequence[TaskVariant], methods: Sequence[Method], collector: Collector) -> Missing:
    """All the evidence that the frozen model is to give, stored or not."""
    declared = with_dependencies(need for method in methods for need in method.needs())
    needs, wants = _frozen(declared), Missing()
    for variant in variants:
        own = [*filter(variant.serves, needs)]
        wants |= {example.prompt: list(own) for example in variant.task.examples}
    # Attention maps, for the answers' quality, cost next to nothing once the answers are read again.
    mapped = any(need.requires & {"states", "attention"} for need in needs) and not collector.refusal(AttentionMap())
    for variant in (each for each in variants if each.perturbation is None and not collector.backends.stored_only):
        trained = variant.in_some_fold("train")
        for example in variant.task.examples:
            wants[example.prompt] += [AttentionMap()] if mapped and can_be_grounded(example) else []
            for need in declared if example.group in trained else ():
                wants[example.prompt] += need.prefetch(example) if isinstance(need, Supervised) else []
    return wants


def _frozen(declared: Iterable[Need[Any]]) -> list[Need[Any]]:
    return [GREEDY, *(need for need in declared if not need.train_only and "fine_tuning" not in need.requires)]


def answer_and_label(variants: Sequence[TaskVariant], methods: Sequence[Method], collector: Collector) -> list[EvalSet]:
    """All the frozen model's work, before any method is fitted. It is loaded once for all the variants."""
    declared = with_dependencies(need for method in methods for need in method.needs())
    supervised, needs = [need for need in declared if isinstance(need, Supervised)], _frozen(declared)
    clean = [variant for variant in variants if variant.perturbation is None]
    if any("fine_tuning" in need.requires for need in declared):
        collector.backend.expect_fine_tuning()
    collected = collector.collected_for(needs)
    costed = dict.fromkeys(need for method in methods for need in costed_needs(method, collector) if need in collected)
    timed = [([example.prompt for example in variant.task.examples], need) for variant in clean for need in costed]
    errors = collector.collect(wanted(variants, methods, collector), timed, "Evidence")
    eval_sets = [label_replies(variant, collector, [*filter(variant.serves, needs)], errors) for variant in variants]
    for eval_set in eval_sets:
        log_failures(eval_set.failures)
        if eval_set.variant.perturbation is None:
            eval_set.supervised.update({need: _from_labels(need, eval_set) for need in supervised})
    collector.backends.release()
    return [eval_set.repeated() for eval_set in eval_sets]


def log_failures(failures: Iterable[Failure], outcome: str = "Failed") -> None:
    """With the questions' ids, which results hide."""
    ids = defaultdict(list)
    for failure in failures:
        ids[failure.cause].append(failure.id)
    for cause, own in ids.items():
        more = f" and {len(own) - MOST_NAMED:,} more" if len(own) > MOST_NAMED else ""
        log.warning("%s", for_terminal(f"{outcome}: {cause} (id {', '.join(own[:MOST_NAMED])}{more})"))


def costed_needs(method: Method, collector: Collector) -> list[Need[Any]]:
    """Those that take time whenever the method scores, beyond the greedy answer."""
    return [need for need in collector.collected_for(method.needs_on(train=False)) if need != GREEDY]


def can_be_grounded(example: Example) -> bool:
    return example.region is not None and not example.media.video


def label_replies(
    variant: TaskVariant, collector: Collector, needs: Sequence[Need[Any]], errors: Mapping[Prompt, str]
) -> EvalSet:
    """Those that the collector has. It asks no model for evidence."""
    task, labeller = variant.task, variant.labeller
    failures = {failure.id: failure for failure in task.failures}
    failures |= {
        each.id: Failure(each.id, "answer", errors[each.prompt]) for each in task.examples if each.prompt in errors
    }
    extracted: dict[tuple[str, str], str] = {}
    for need in dict.fromkeys(needs):
        replies = _replies(collector, [each for each in task.examples if each.id not in failures], need)
        new = list(
            {(each.id, text): (each, text) for each, text in replies if (each.id, text) not in extracted}.values()
        )
        for (example, text), answer in zip(new, labeller.extract(new) if new else (), strict=True):
            if isinstance(answer, Failure):
                failures[example.id] = answer
            else:
                extracted[example.id, text] = answer
    answered = [_with_box_frame(each, collector.backend, labeller) for each in task.examples if each.id not in failures]
    verdicts = variant.label([(each, extracted[each.id, collector.replies[each.prompt].text]) for each in answered])
    failures |= {verdict.id: verdict for verdict in verdicts if isinstance(verdict, Failure)}
    labels = np.array([verdict for verdict in verdicts if not isinstance(verdict, Failure)], dtype=np.float64)
    kept = [example for example in answered if example.id not in failures]
    return EvalSet(variant, collector, kept, labels, [*failures.values()], extracted, labeller.identity())


def _replies(collector: Collector, examples: Sequence[Example], need: Need[Any]) -> list[tuple[Example, str]]:
    """A kind whose value is an array is read no further."""
    if not examples or isinstance(collector.read(examples[0].prompt, need), np.ndarray):
        return []
    return [(each, reply.text) for each in examples for reply in replies_in(collector.read(each.prompt, need))]


def _with_box_frame(example: Example, backend: Backend, labeller: Labels) -> Example:
    """Tells the scorer the model's own scale, where the reply holds boxes that are not in thousandths."""
    frame = backend.box_frame(example.media) if labeller.reads_boxes(example) else None
    return replace(example, columns={**example.columns, BOX_FRAME: list(frame)}) if frame else example


def _from_labels(need: Supervised[Any], eval_set: EvalSet) -> Mapping[str, Any] | CannotFitError:
    trained = eval_set.variant.in_some_fold("train")
    train = eval_set.take([row for row, group in enumerate(eval_set.groups) if group in trained])
    try:
        return {example.id: value for example, value in zip(train.examples, need.from_labels(train), strict=True)}
    except CannotFitError as error:
        return error
