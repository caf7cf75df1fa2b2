"""The main job: every task crossed with every method."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from harness.core.errors import CannotFitError
from harness.core.example import Failure
from harness.core.files import check_writable
from harness.core.progress import log, progress_bar
from harness.core.result import Result
from harness.data import TaskData, find_selected, load_task
from harness.evaluate.answer_set import AnswerSet, label_answers
from harness.evaluate.config import RunConfig
from harness.evaluate.folds import Fold, make_folds, reported_places
from harness.evaluate.lineup import Entrant, line_up, refusals
from harness.evaluate.records import Records
from harness.evaluate.trial import run_trial
from harness.evidence import Collector, OnRay, Store
from harness.models import Backend, find_backend
from harness.scoring import Labeller, find_scorer


@dataclass(frozen=True)
class Skipped:
    task: str
    method: str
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
    cache_dir = config.cache_dir
    entrants = line_up(config)
    tasks = find_selected(config.tasks, config.include_path)
    for task_file in tasks.values():
        find_scorer(config.scorer or task_file.scorer)
    for folder in (config.output_path, cache_dir):
        check_writable(folder)
    backend = find_backend(config, cache_dir)
    if config.distributed:
        backend = OnRay(backend, config, cache_dir)
    refused = refusals(entrants, backend)
    served = [entrant for entrant in entrants if entrant not in refused]
    data = {name: load_task(task, config) for name, task in tasks.items()}
    labellers = {name: _labeller(task, config) for name, task in data.items()}
    run = Run()
    for name, task in data.items():
        _announce(task, labellers[name])
        run.skipped += [Skipped(task.name, each.method.name, why, by_name=False) for each, why in refused.items()]
    needs = [need for entrant in served for need in entrant.method.needs()]
    prompts = (example.prompt for task in data.values() for example in task.examples)
    evidence = Collector(backend, Store(cache_dir), config.seed).collect(prompts, needs)
    for name, task in data.items():
        answer_set = label_answers(task, evidence, needs, labellers[name])
        _TaskRun(config.model_copy(update={"tasks": [name]}), served, backend, run).evaluate(answer_set)
    return run


@dataclass(frozen=True)
class _TaskRun:
    config: RunConfig
    entrants: Sequence[Entrant]
    backend: Backend
    run: Run

    def evaluate(self, answer_set: AnswerSet) -> None:
        self.run.failures.setdefault(answer_set.task.name, []).extend(answer_set.failures)
        for cause, count in Counter(failure.cause for failure in answer_set.failures).items():
            log.warning("Failed (%d question%s): %s", count, "s"[: count - 1], cause)
        folds = make_folds(answer_set.groups, self.config.seed, self.config.folds)
        records = Records(self.config, self.backend, answer_set, *reported_places(folds))
        results = [*map(self._write, records.of_bounds()), *self._try_methods(records, folds)]
        if self.config.log_samples:
            records.log_samples(results)
        self.run.results.extend(results)

    def _try_methods(self, records: Records, folds: Sequence[Fold]) -> list[Result]:
        results = []
        with progress_bar("Fitting methods", len(self.entrants), "method") as bar:
            for entrant in self.entrants:
                method = entrant.method
                bar.set_postfix_str(method.name, refresh=False)
                try:
                    results.append(self._write(records.of_method(method, run_trial(method, records.answer_set, folds))))
                except CannotFitError as error:
                    self.run.skipped.append(
                        Skipped(records.answer_set.task.name, method.name, str(error), entrant.by_name)
                    )
                bar.update()
        return results

    def _write(self, result: Result) -> Result:
        result.write(self.config.output_path)
        return result


def _labeller(task: TaskData, config: RunConfig) -> Labeller:
    client = partial(config.gemini_for, public=task.public, cache_dir=config.cache_dir)
    return Labeller(task.scorer, extractor=client("extract"), judge=client("judge"))


def _announce(task: TaskData, labeller: Labeller) -> None:
    name = task.name + (" (synthetic)" if task.synthetic else "")
    unlabelled = f" ({task.unlabelled} without an answer are skipped)" if task.unlabelled else ""
    log.info(
        "Task: %s, %d questions%s; %s", name, len(task.examples) + len(task.failures), unlabelled, labeller.describe()
    )
