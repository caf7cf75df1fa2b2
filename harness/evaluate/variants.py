"""The questions that a run asks: each task's clean ones, and those under each perturbation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

from harness.core.errors import unknown_name
from harness.core.method import Method
from harness.core.perturbation import Perturbation
from harness.core.progress import log
from harness.core.tuning import tuned_among
from harness.data.perturbations import find_perturbations
from harness.evaluate.config import LEAVE_ONE_OUT, RunConfig, RunContext
from harness.evaluate.dataset import EvalSet, TaskVariant, answer_and_label
from harness.evaluate.finished import Run, Skipped


def variants_of(context: RunContext, done: Run) -> dict[str, list[TaskVariant]]:
    """Each task's clean questions, and then those under each perturbation."""
    variants, perturbations = {}, _perturbations(context.config)
    for name, clean in context.tasks.items():
        _announce_task(clean)
        changed = {each.name: _perturbed(clean, each, context) for each in perturbations}
        variants[name] = [clean, *(each for each in changed.values() if isinstance(each, TaskVariant))]
        done.skipped += [
            Skipped(clean.task.name, key, why, False) for key, why in changed.items() if isinstance(why, str)
        ]
    _announce_fine_tuning(context)
    return variants


def answered(
    context: RunContext, variants: Mapping[str, Sequence[TaskVariant]], methods: Sequence[Method]
) -> dict[str, list[EvalSet]]:
    found = iter(answer_and_label([*chain(*variants.values())], methods, context.collector))
    return {name: [next(found) for _ in own] for name, own in variants.items()}


def _announce_task(clean: TaskVariant) -> None:
    task = clean.task
    name = task.name + (" (synthetic)" if task.synthetic else "")
    unlabelled = f" ({task.unlabelled} without an answer are skipped)" if task.unlabelled else ""
    count = len(task.examples) + len(task.failures)
    log.info("Task: %s, %d questions%s; %s", name, count, unlabelled, clean.labeller.describe())


def _announce_fine_tuning(context: RunContext) -> None:
    """What it will cost, before anything is spent."""
    trains = [
        [example for example in variant.task.examples if splits[example.group] == "train"]
        for variant in context.tasks.values()
        for splits in variant.splits
    ]
    if context.config.cross == LEAVE_ONE_OUT:
        count = len(trains) // len(context.tasks)
        folds = [trains[fold::count] for fold in range(count)]
        trains += [[*chain(*own[:at], *own[at + 1 :])] for own in folds for at in range(len(own))]
    for method, *_ in context.methods:
        for need in tuned_among(method.needs()):
            log.info(
                "%s fine-tunes %d adapter(s) unless they are stored: up to about %d steps, "
                "with %d forward and backward passes over an image. --methods fast leaves it out",
                method.name,
                len(trains),
                *map(sum, zip(*map(need.budget, trains), strict=True)),
            )


def _perturbations(config: RunConfig) -> list[Perturbation]:
    known = find_perturbations(config.include_path)
    for name in config.perturb:
        if name not in (*known, "all"):
            raise unknown_name("perturbation", name, (*known, "all"))
    return [kind.parse({}, name) for name, kind in known.items() if name in config.perturb or "all" in config.perturb]


def _perturbed(clean: TaskVariant, perturbation: Perturbation, context: RunContext) -> TaskVariant | str:
    """The questions that some fold tests, changed; or why none can be."""
    groups, seed = clean.in_some_fold("test"), context.config.seed
    tested = [example for example in clean.task.examples if example.group in groups]
    changed = [perturbation.apply(example, seed) for example in tested if not perturbation.lacks(example)]
    if not changed:
        return f"no test question has {perturbation.lacks(tested[0])}" if tested else "the test split is empty"
    if not context.collector.backend.continues_replies and any(example.opening for example in changed):
        return "this backend cannot be made to start its reply with given words"
    if perturbation.label is not None:  # the gold is another question's
        changed = [replace(example, answers=()) for example in changed]
    task = replace(clean.task, examples=changed, failures=())
    return replace(clean, task=task, perturbation=perturbation, left_out=len(tested) - len(changed))
