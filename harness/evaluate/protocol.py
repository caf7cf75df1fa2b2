"""The main job: each method is fitted on each task, and tested there, on its perturbed questions and on other tasks."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from harness.core.calls import Features
from harness.core.errors import CannotFitError, unknown_name
from harness.core.example import Example, Failure
from harness.core.files import check_writable
from harness.core.hashing import digest
from harness.core.perturbation import Perturbation
from harness.core.progress import log, progress_bar
from harness.core.result import Result
from harness.core.tuning import tuned_among
from harness.data.near_duplicates import SIDE, any_alike, signature
from harness.data.perturbations import find_perturbations
from harness.evaluate.bundle import exporting, open_bundle
from harness.evaluate.config import MethodSpec, RunConfig, RunContext, open_run
from harness.evaluate.dataset import EvalSet, TaskVariant, answer_and_label
from harness.evaluate.fit import cost_of, fit_method, score_folds
from harness.evaluate.results import ResultTable
from harness.evaluate.samples import log_samples
from harness.evidence import Store


@dataclass(frozen=True)
class Skipped:
    task: str
    method: str
    """Or a perturbation."""
    reason: str
    by_name: bool


@dataclass
class Run:
    results: list[Result] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    failures: dict[str, list[Failure]] = field(default_factory=dict)
    """By task."""

    @property
    def complete(self) -> bool:
        """Whether every question, and every method that was asked for by name, is in the results."""
        return not any(self.failures.values()) and not any(skipped.by_name for skipped in self.skipped)


def evaluate(config: RunConfig) -> Run:
    """Every name, setting and dataset is checked before any model loads."""
    with ExitStack() as stack:
        context = stack.enter_context(open_bundle(config, config.bundle)) if config.bundle else open_run(config)
        stack.enter_context(closing(context.collector.backends))
        perturbations = _perturbations(context.config)
        check_writable(config.output_path)
        if config.export:
            context = stack.enter_context(exporting(context, config.export))
        return _run(context, perturbations)


def _run(context: RunContext, perturbations: Sequence[Perturbation]) -> Run:
    done, variants = Run(), {}
    for name, clean in context.tasks.items():
        _announce_task(clean)
        changed = {each.name: _perturbed(clean, each, context) for each in perturbations}
        variants[name] = [clean, *(each for each in changed.values() if isinstance(each, TaskVariant))]
        reasons = [*context.refused.items(), *((key, why) for key, why in changed.items() if isinstance(why, str))]
        done.skipped += [Skipped(clean.task.name, *reason, by_name=False) for reason in reasons]
    _announce_fine_tuning(context)
    methods = [spec.method for spec in context.methods]
    found = iter(answer_and_label([*chain(*variants.values())], methods, context.collector))
    eval_sets = {name: [next(found) for _ in own] for name, own in variants.items()}
    for name, (source, *perturbed) in eval_sets.items():
        tables = [in_domain := ResultTable(_narrowed(context, name), source)]
        tables += [ResultTable(in_domain.config, each, in_domain) for each in perturbed]
        for other in (other for other in eval_sets if context.config.cross and other != name):
            tables.append(
                ResultTable(_narrowed(context, name, other), _transfer(source, eval_sets[other][0]), in_domain)
            )
        done.skipped += _compare(context.methods, tables)
        done.failures.setdefault(in_domain.task.name, []).extend(chain(*(each.failures for each in eval_sets[name])))
        for table in tables:
            if context.config.log_samples:
                log_samples(table.eval_set, table.results, context.config.output_path)
            done.results += table.results
    return done


def _compare(specs: Sequence[MethodSpec], tables: Sequence[ResultTable]) -> list[Skipped]:
    """Each method is fitted on the first table's questions, and tested unchanged on those of all."""
    in_domain, *shifted = tables
    clean, skipped = in_domain.eval_set, []
    with progress_bar("Fitting methods", len(specs), "method") as bar:
        for method, by_name in specs:
            bar.set_postfix_str(method.name, refresh=False)
            try:
                fits = [fit_method(method, clean, fold) for fold in range(len(clean.variant.splits))]
                scores = score_folds(fits, clean)
                in_domain.add(method, scores, cost_of(fits, clean, scores.seconds))
                for table in shifted:
                    table.add(method, score_folds(fits, table.eval_set))
            except CannotFitError as error:
                skipped.append(Skipped(in_domain.task.name, method.name, str(error), by_name))
            bar.update()
    return skipped


def _narrowed(context: RunContext, *tasks: str) -> RunConfig:
    """The settings that repeat a result on these tasks alone."""
    narrowed: dict[str, object] = {"tasks": list(tasks)}
    if isinstance(folders := context.config.data_dir, dict):
        names = {context.tasks[task].task.name.partition("@")[0] for task in tasks}
        narrowed["data_dir"] = {name: folder for name, folder in folders.items() if name in names} or None
    return context.config.model_copy(update=narrowed)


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
    for method, _ in context.methods:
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


def _transfer(source: EvalSet, target: EvalSet) -> EvalSet:
    """The target's test questions, without those whose image the same fold of the source was fitted on."""
    seen, unseen = (_signatures(each.examples, source.collector.store) for each in (source, target))
    kept, tested = [], 0
    for fold in range(len(source.variant.splits)):
        rows, known = target.rows(fold, "test"), source.rows(fold, "train", "validation")
        files = {source.examples[row].media.sha256 for row in known}
        alike = any_alike(unseen[rows], np.unique(seen[known], axis=0))
        copies = alike | np.array([target.examples[row].media.sha256 in files for row in rows], bool)
        kept += [row for row, copy in zip(rows, copies, strict=True) if not copy]
        tested += len(rows)
    return replace(target.take(sorted(kept)), variant=replace(target.variant, left_out=tested - len(kept)))


def _signatures(examples: Sequence[Example], store: Store) -> Features:
    """They are kept in the store, so each image is decoded for this once."""
    found = {}
    files = {example.media.sha256: example.media for example in examples}
    with progress_bar("Comparing images", len(files), "image") as bar:
        for sha256, media in files.items():
            if (entry := store.get(key := digest("signature", SIDE, sha256))) is None:
                store.put(key, entry := {"features": signature(media).astype(np.float32)})
            found[sha256] = entry["features"]
            bar.update()
    return np.array([found[example.media.sha256] for example in examples], np.float32).reshape(-1, SIDE**2)
