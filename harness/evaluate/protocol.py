"""The main job: each method is fitted on each task, and tested there, on its perturbed questions and on other tasks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import chain

from harness.core.errors import CannotFitError, unknown_name
from harness.core.example import Failure
from harness.core.files import check_writable
from harness.core.method import Method
from harness.core.perturbation import Perturbation
from harness.core.progress import log, progress_bar
from harness.core.result import Result
from harness.core.tuning import tuned_among
from harness.data.perturbations import find_perturbations
from harness.evaluate.bundle import exporting, open_bundle
from harness.evaluate.config import LEAVE_ONE_OUT, RunConfig, RunContext, open_run
from harness.evaluate.dataset import EvalSet, TaskVariant, answer_and_label
from harness.evaluate.fit import Fitted, cost_of, fit_method, score_folds
from harness.evaluate.results import FittedOn, ResultTable
from harness.evaluate.samples import log_samples
from harness.evaluate.transfer import pooled, unseen_by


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
    clean_sets, sources = {name: own[0] for name, own in eval_sets.items()}, {}
    for name, (clean_set, *perturbed) in eval_sets.items():
        in_domain = ResultTable(_narrowed(context, name), clean_set)
        source = sources[name] = in_domain.as_source()
        tables = [in_domain, *(ResultTable(in_domain.config, each, source) for each in perturbed)]
        for other in (other for other in eval_sets if context.config.cross is True and other != name):
            tables.append(ResultTable(_narrowed(context, name, other), unseen_by(clean_set, clean_sets[other]), source))
        _compare(context, clean_set, tables, done)
        done.failures.setdefault(in_domain.task.name, []).extend(chain(*(each.failures for each in eval_sets[name])))
    for name in clean_sets if context.config.cross == LEAVE_ONE_OUT else ():
        others = pooled([each for other, each in clean_sets.items() if other != name])
        table = ResultTable(context.config, unseen_by(others, clean_sets[name]), FittedOn.all_but(name, sources))
        _compare(context, others, [table], done)
    return done


def _compare(context: RunContext, fitted_on: EvalSet, tables: Sequence[ResultTable], done: Run) -> None:
    """Each method is fitted once, and tested unchanged on every table's questions."""
    with progress_bar("Fitting methods", len(context.methods), "method") as bar:
        for method, by_name in context.methods:
            bar.set_postfix_str(method.name, refresh=False)
            skipped = dict(_add_results(method, fitted_on, tables))
            done.skipped += [Skipped(task, method.name, reason, by_name) for task, reason in skipped.items()]
            bar.update()
    for table in tables:
        if context.config.log_samples:
            log_samples(table.eval_set, table.results, context.config.output_path)
        done.results += table.results


def _add_results(method: Method, fitted_on: EvalSet, tables: Sequence[ResultTable]) -> Iterator[tuple[str, str]]:
    """Yields each task that gets none, and why. If the first table gets none, so do the others."""
    fits: list[Fitted] = []
    for table in tables:
        try:
            fits = fits or [fit_method(method, fitted_on, fold) for fold in range(len(fitted_on.variant.splits))]
            scores = score_folds(fits, table.eval_set)
            table.add(method, scores, None if table.source else cost_of(fits, fitted_on, scores.seconds))
        except CannotFitError as error:
            crossed = table.source and not table.perturbation
            yield table.task.name + (f", fitted on {table.source.name}" if table.source and crossed else ""), str(error)
            if table is tables[0]:
                return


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
    if context.config.cross == LEAVE_ONE_OUT:
        count = context.config.folds
        folds = [trains[fold::count] for fold in range(count)]
        trains += [[*chain(*own[:at], *own[at + 1 :])] for own in folds for at in range(len(own))]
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
