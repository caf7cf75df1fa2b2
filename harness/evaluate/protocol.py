"""The main job: each method is fitted on each task, and tested there, on its perturbed questions and on other tasks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, product
from pathlib import Path

from harness.core.errors import CannotFitError, HarnessError, located
from harness.core.files import check_writable
from harness.core.hashing import code_hash
from harness.core.method import Method
from harness.core.progress import log, progress_bar
from harness.core.result import Result
from harness.core.withheld import READS_TEXT, Withheld
from harness.evaluate.bundle import exporting, open_full
from harness.evaluate.bundle_file import BundleFile, fetch
from harness.evaluate.config import LEAVE_ONE_OUT, MethodsConfig, RunConfig, RunContext, open_run
from harness.evaluate.dataset import EvalSet
from harness.evaluate.finished import Answered, Run, Skipped
from harness.evaluate.fit import Fitted, cost_of, fit_method, score_folds, validation_merit
from harness.evaluate.outside import Outside, outside_method
from harness.evaluate.planning import describe_plan, from_store
from harness.evaluate.results import Anonymizer, FittedOn, ResultTable
from harness.evaluate.samples import log_predictions, log_samples
from harness.evaluate.settings import MethodSpec, Setting, Swept
from harness.evaluate.text_free.reading import open_text_free
from harness.evaluate.transfer import pooled, unseen_by
from harness.evaluate.variants import answered, variants_of
from harness.llm import UnpaidError
from harness.report import load_results
from harness.report.ranking import conditions_of


def evaluate(config: RunConfig) -> Run:
    """Every name, setting and dataset is checked before any model loads."""
    others = load_results(config.beside) if config.beside else []
    done = _evaluate(config)
    if others and done.results:
        done.beside = _copy_beside(others, done.results, config)
    return done


def _open_bundle(config: RunConfig, name: str) -> RunContext:
    if fixed := sorted(config.model_fields_set - {*MethodsConfig.model_fields, "cache_dir", "tasks"}):
        raise HarnessError(f"a bundle fixes the model, the questions and their splits; leave out --{fixed[0]}")
    file = BundleFile(fetch(name, config.cache_dir))
    context = (open_full if file.has_text else open_text_free)(file, config)
    log.info("Model: %s, from the bundle %s", context.collector.backend.name, Path(name).name)
    return context


def _copy_beside(others: Sequence[Result], made: Sequence[Result], config: RunConfig) -> list[Result]:
    """Those on the same answers, apart from the rows that this run has made again."""
    tables, rows = {*map(conditions_of, made)}, [each.identity for each in made]
    if not (alike := [each for each in others if conditions_of(each) in tables]):
        log.warning("%s holds no results on these answers, so there is nothing to rank them beside", config.beside)
    copies = [each for each in alike if each.identity not in rows]
    for result in copies:
        if not (config.output_path / result.relative_path()).exists():
            result.write(config.output_path)
    return copies


def _evaluate(config: RunConfig) -> Run:
    if not config.dry_run:
        check_writable(config.output_path)
    try:
        context = _open_bundle(config, config.bundle) if config.bundle else open_run(config)
    except HarnessError as error:
        if config.dry_run and isinstance(error.__cause__, UnpaidError):
            return Run(notes=[f"Paid calls: {error}. The rest of the plan depends on their replies."])
        raise
    with ExitStack() as stack:
        stack.enter_context(closing(context.collector.backends))
        context, done = _with_outside(context), Run()
        if context.answered is not None:
            plan = Run(notes=["A bundle with no text needs no model and no paid call, only the fitting."])
            return plan if config.dry_run else _run(context, context.answered, done)
        if config.export:
            context = stack.enter_context(exporting(context, config.export))
        variants = variants_of(context, done)
        if config.dry_run:
            return replace(done, notes=[describe_plan(context, [*chain(*variants.values())])])
        context = from_store(context, [*chain(*variants.values())]) if config.stored_only else context
        for clean, *_ in variants.values():
            done.skipped += [Skipped(clean.task.name, *reason, by_name=False) for reason in context.refused.items()]
        if config.predict_only:
            return _predict(context, done)
        seeds = context.config.seeds or [context.config.seed]
        methods = [spec.method.model_copy(update={"seed": seed}) for spec in context.methods for seed in seeds]
        return _run(context, answered(context, variants, methods), done)


def _with_outside(context: RunContext) -> RunContext:
    if not (config := context.config).confidences:
        return context
    if len(context.tasks) > 1:
        raise HarnessError(f"--confidences are about one task, and this run has {len(context.tasks)}")
    if config.seeds or config.folds > 1:
        log.warning(
            "This run has several splits, so --confidences are fair only if they were fitted on none of its labels"
        )
    [task] = (variant.task for variant in context.tasks.values())
    hashed = Anonymizer(task).hashed
    ids = {hashed(each.id): each.id for each in task.examples} | {each.id: each.id for each in task.examples}
    outside = [MethodSpec(outside_method(name, path, ids), True) for name, path in config.confidences.items()]
    return replace(context, methods=[*outside, *context.methods])


def _predict(context: RunContext, done: Run) -> Run:
    for task in (variant.task for variant in context.tasks.values()):
        path, done.failures[task.name] = log_predictions(task, context.collector, context.config.output_path)
        done.notes.append(f"The replies to {task.name} are in {path}")
    return done


def _run(context: RunContext, eval_sets: Mapping[str, Sequence[EvalSet]], done: Run) -> Run:
    clean_sets, sources = {name: own[0] for name, own in eval_sets.items()}, {}
    for name, (clean_set, *perturbed) in eval_sets.items():
        in_domain = ResultTable(_narrowed(context, name), clean_set)
        source = sources[name] = in_domain.as_source()
        tables = [in_domain, *(ResultTable(in_domain.config, each, source) for each in perturbed)]
        for other in (other for other in eval_sets if context.config.cross is True and other != name):
            tables.append(ResultTable(_narrowed(context, name, other), unseen_by(clean_set, clean_sets[other]), source))
        _compare(context, clean_set, tables, done)
        done.answered[in_domain.task.name] = Answered(clean_set, in_domain.results)
        done.failures.setdefault(in_domain.task.name, []).extend(chain(*(each.failures for each in eval_sets[name])))
    for name in clean_sets if context.config.cross == LEAVE_ONE_OUT else ():
        others = pooled([each for other, each in clean_sets.items() if other != name])
        table = ResultTable(context.config, unseen_by(others, clean_sets[name]), FittedOn.all_but(name, sources))
        _compare(context, others, [table], done)
    return done


def _compare(context: RunContext, fitted_on: EvalSet, tables: Sequence[ResultTable], done: Run) -> None:
    """Each method is fitted once, and tested unchanged on every table's questions."""
    sizes: list[float | None] = [None, *context.config.train_size]
    best: dict[Swept, _Best] = {}

    def add(setting: Setting, fit: Callable[[], Sequence[Fitted]], by_name: bool) -> None:
        own = tables[:1] if isinstance(setting.method, Outside) else tables  # its file is about the clean questions
        skipped = dict(_add_results(setting, fit, fitted_on, own))
        done.skipped += [Skipped(task, setting.method.name, reason, by_name) for task, reason in skipped.items()]

    def fit(spec: MethodSpec, size: float | None) -> list[Fitted]:
        fits = [fit_method(spec.method, fitted_on, fold, size) for fold in range(len(fitted_on.variant.splits))]
        for swept in () if size else spec.sweeps:
            best.setdefault(swept, _Best(swept)).consider(fits, fitted_on)
        return fits

    with progress_bar("Fitting methods", len(context.methods) * len(sizes), "method") as bar:
        for spec, size in product(context.methods, sizes):
            bar.set_postfix_str(spec.method.name, refresh=False)
            if not (size and isinstance(spec.method, Outside)):
                add(Setting(spec.method, size), partial(fit, spec, size), spec.by_name and not size)
            bar.update()
    for own in (own for own in best.values() if own.fits):
        method = own.fits[0].method.model_copy(update={"seed": context.config.seed})
        add(Setting(method, chosen=own.swept.values), own.fits.copy, by_name=False)
    for table in tables:
        if context.config.log_samples:
            log_samples(table.eval_set, table.results, context.config.output_path)
        done.results += table.results


@dataclass
class _Best:
    """For each fold, the fit of a sweep that has done best on validation so far."""

    swept: Swept
    fits: list[Fitted] = field(default_factory=list)
    merits: list[tuple[float, float]] = field(default_factory=list)

    def consider(self, fits: Sequence[Fitted], eval_set: EvalSet) -> None:
        merits = [validation_merit(fitted, eval_set, fold) for fold, fitted in enumerate(fits)]
        self.fits, self.merits = self.fits or list(fits), self.merits or [(-1, -1)] * len(fits)
        for fold, (fitted, merit) in enumerate(zip(fits, merits, strict=True)):
            if merit > self.merits[fold]:
                chosen = {"chosen": {key: fitted.method.parameters()[key] for key in self.swept.values}}
                record = fitted.fit.model_copy(update={"diagnostics": fitted.fit.diagnostics | chosen})
                self.fits[fold], self.merits[fold] = replace(fitted, fit=record), merit


def _add_results(
    setting: Setting, fit: Callable[[], Sequence[Fitted]], fitted_on: EvalSet, tables: Sequence[ResultTable]
) -> Iterator[tuple[str, str]]:
    """Yields each task that gets none, and why. If the first table gets none, so do the others."""
    fits: Sequence[Fitted] = []
    for table in tables:
        try:
            with _own_faults(setting.method):
                scores = score_folds(fits := fits or fit(), table.eval_set)
            table.add(setting, scores, None if table.source else cost_of(fits, fitted_on, scores.seconds))
        except CannotFitError as error:
            crossed = table.source and not table.perturbation
            yield table.task.name + (f", fitted on {table.source.name}" if table.source and crossed else ""), str(error)
            if table is tables[0]:
                return


@contextmanager
def _own_faults(method: Method) -> Iterator[None]:
    """A bug in a user's method costs the others nothing, and is told with its file and line."""
    try:
        yield
    except Exception as error:
        if isinstance(error, TypeError) and Withheld.__name__ in str(error):  # as from `re`
            raise CannotFitError(READS_TEXT) from error
        if isinstance(error, HarnessError) or code_hash(type(method)) is None:
            raise
        log.debug("%s failed", method.name, exc_info=True)
        raise CannotFitError(f"it raised {located(error)}") from error


def _narrowed(context: RunContext, *tasks: str) -> RunConfig:
    """The settings that repeat a result on these tasks alone."""
    narrowed: dict[str, object] = {"tasks": list(tasks)}
    if isinstance(folders := context.config.data_dir, dict):
        names = {context.tasks[task].task.name.partition("@")[0] for task in tasks}
        narrowed["data_dir"] = {name: folder for name, folder in folders.items() if name in names} or None
    return context.config.model_copy(update=narrowed)
