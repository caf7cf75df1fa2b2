"""The main job: every task crossed with every method."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from harness.core.errors import CannotFitError
from harness.core.example import Failure
from harness.core.files import check_writable
from harness.core.perturbation import Perturbation
from harness.core.progress import log, progress_bar
from harness.core.result import Result
from harness.core.tuning import tuned_among
from harness.evaluate.bundle import exporting, open_bundle
from harness.evaluate.config import RunConfig
from harness.evaluate.context import MethodSpec, RunContext, open_run
from harness.evaluate.dataset import EvalSet, TaskVariant, answer_and_label
from harness.evaluate.fit import cost_of, fit_method, score_folds
from harness.evaluate.results import ResultBuilder
from harness.evaluate.samples import log_samples
from harness.evaluate.shifts import chosen_perturbations, perturbed, transfer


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
        perturbations = chosen_perturbations(context.config)
        check_writable(config.output_path)
        if config.export:
            context = stack.enter_context(exporting(context, config.export))
        return _Protocol(context).run(perturbations)


class _Protocol:
    def __init__(self, context: RunContext) -> None:
        self.context, self.config, self.done = context, context.config, Run()

    def run(self, perturbations: Sequence[Perturbation]) -> Run:
        variants = {name: [*self._variants(clean, perturbations)] for name, clean in self.context.tasks.items()}
        self._announce_fine_tuning()
        methods = [spec.method for spec in self.context.methods]
        found = iter(
            answer_and_label([each for own in variants.values() for each in own], methods, self.context.collector)
        )
        eval_sets = {name: [next(found) for _ in own] for name, own in variants.items()}
        for name, own in eval_sets.items():
            self.done.failures.setdefault(own[0].variant.task.name, []).extend(f for each in own for f in each.failures)
            self._compare(self._builders(name, eval_sets))
        return self.done

    def _variants(self, clean: TaskVariant, perturbations: Sequence[Perturbation]) -> Iterator[TaskVariant]:
        task = clean.task
        name = task.name + (" (synthetic)" if task.synthetic else "")
        unlabelled = f" ({task.unlabelled} without an answer are skipped)" if task.unlabelled else ""
        count = len(task.examples) + len(task.failures)
        log.info("Task: %s, %d questions%s; %s", name, count, unlabelled, clean.labeller.describe())
        self.done.skipped += [Skipped(task.name, *refused, by_name=False) for refused in self.context.refused.items()]
        yield clean
        for perturbation in perturbations:
            found = perturbed(clean, perturbation, self.config.seed, self.context.collector.backend)
            if isinstance(found, str):
                self.done.skipped.append(Skipped(task.name, perturbation.name, found, by_name=False))
            else:
                yield found

    def _announce_fine_tuning(self) -> None:
        """What it will cost, before anything is spent."""
        trains = [
            [example for example in variant.task.examples if splits[example.group] == "train"]
            for variant in self.context.tasks.values()
            for splits in variant.splits
        ]
        for spec in self.context.methods:
            for need in tuned_among(spec.method.needs()):
                log.info(
                    "%s fine-tunes %d adapter(s) unless they are stored: up to about %d steps, "
                    "with %d forward and backward passes over an image. --methods fast leaves it out",
                    spec.method.name,
                    len(trains),
                    *map(sum, zip(*map(need.budget, trains), strict=True)),
                )

    def _builders(self, name: str, eval_sets: Mapping[str, Sequence[EvalSet]]) -> list[ResultBuilder]:
        """For the task itself, then for each shift that its fits are tested on."""
        clean, *changed = eval_sets[name]
        in_domain = ResultBuilder(self._narrowed(name), clean)
        others = [other for other in eval_sets if self.config.cross and other != name]
        return [
            in_domain,
            *(ResultBuilder(in_domain.config, each, in_domain) for each in changed),
            *(
                ResultBuilder(self._narrowed(name, other), transfer(clean, eval_sets[other][0]), in_domain)
                for other in others
            ),
        ]

    def _narrowed(self, *tasks: str) -> RunConfig:
        """The settings that repeat a result on these tasks alone."""
        narrowed: dict[str, object] = {"tasks": list(tasks)}
        if isinstance(folders := self.config.data_dir, dict):
            names = {self.context.tasks[task].task.name.partition("@")[0] for task in tasks}
            narrowed["data_dir"] = {name: folder for name, folder in folders.items() if name in names} or None
        return self.config.model_copy(update=narrowed)

    def _compare(self, builders: Sequence[ResultBuilder]) -> None:
        tables = [[*map(self._write, builder.of_bounds())] for builder in builders]
        with progress_bar("Fitting methods", len(self.context.methods), "method") as bar:
            for spec in self.context.methods:
                bar.set_postfix_str(spec.method.name, refresh=False)
                for table, result in zip(tables, self._results(spec, builders), strict=False):
                    table.append(self._write(result))
                bar.update()
        for builder, results in zip(builders, tables, strict=True):
            if self.config.log_samples:
                log_samples(builder.eval_set, results, self.config.output_path)
            self.done.results += results

    def _results(self, spec: MethodSpec, builders: Sequence[ResultBuilder]) -> Iterator[Result]:
        """The method is fitted on the first builder's questions, and tested unchanged on those of all."""
        method, eval_set = spec.method, builders[0].eval_set
        try:
            fits = [fit_method(method, eval_set, fold) for fold in range(len(eval_set.variant.splits))]
            clean = score_folds(fits, eval_set)
            yield builders[0].of_method(method, clean, clean, cost_of(fits, eval_set, clean.seconds))
            yield from (
                builder.of_method(method, score_folds(fits, builder.eval_set), clean) for builder in builders[1:]
            )
        except CannotFitError as error:
            self.done.skipped.append(Skipped(eval_set.variant.task.name, method.name, str(error), spec.by_name))

    def _write(self, result: Result) -> Result:
        result.write(self.config.output_path)
        return result
