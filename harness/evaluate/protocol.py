"""The main job: every task crossed with every method."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from harness.core.errors import CannotFitError
from harness.core.example import Failure
from harness.core.files import check_writable
from harness.core.perturbation import Perturbation
from harness.core.progress import log, progress_bar
from harness.core.result import Result
from harness.evaluate.answer_set import AnswerSet, Sitting
from harness.evaluate.arena import Arena, chosen_perturbations, perturbed, transfer
from harness.evaluate.bundle import exporting, open_bundle
from harness.evaluate.config import RunConfig
from harness.evaluate.cost import cost_of
from harness.evaluate.fitting import fit_method
from harness.evaluate.lineup import Entrant
from harness.evaluate.privacy import Anonymizer
from harness.evaluate.records import Records
from harness.evaluate.rounds import announce_fine_tuning, answer_all
from harness.evaluate.samples import log_samples
from harness.evaluate.study import Study, open_study
from harness.evaluate.trial import run_trial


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
        study = stack.enter_context(open_bundle(config, config.bundle)) if config.bundle else open_study(config)
        perturbations = chosen_perturbations(study.config)
        check_writable(config.output_path)
        if config.export:
            study = stack.enter_context(exporting(study, config.export))
        for stage in {study.collector.backend.stage(need) for each in study.entrants for need in each.method.needs()}:
            stack.enter_context(closing(stage))
        return _Protocol(study).run(perturbations)


class _Protocol:
    def __init__(self, study: Study) -> None:
        self.study, self.config, self.done = study, study.config, Run()

    def run(self, perturbations: Sequence[Perturbation]) -> Run:
        sittings = [
            (name, each) for name, clean in self.study.sittings.items() for each in self._sittings(clean, perturbations)
        ]
        announce_fine_tuning(self.study)
        answered: dict[str, list[AnswerSet]] = {name: [] for name in self.study.sittings}
        for (name, sitting), answer_set in zip(
            sittings, answer_all(self.study, [each for _, each in sittings]), strict=True
        ):
            answered[name].append(answer_set)
            self.done.failures.setdefault(sitting.task.name, []).extend(answer_set.failures)
        for name, (clean, *changed) in answered.items():
            home = self._records([name], Arena.of(clean))
            away = [self._records([name], Arena.of(each), home) for each in changed]
            for other in (other for other in answered if self.config.cross and other != name):
                arena = transfer(home.arena, Arena.of(answered[other][0]))
                away.append(self._records([name, other], arena, home))
            self._compare([home, *away])
        return self.done

    def _sittings(self, clean: Sitting, perturbations: Sequence[Perturbation]) -> list[Sitting]:
        _announce(clean)
        sittings, task = [clean], clean.task.name
        self.done.skipped += [Skipped(task, method, why, by_name=False) for method, why in self.study.refused.items()]
        for perturbation in perturbations:
            found = perturbed(clean, perturbation, self.config, self.study.collector.backend)
            if isinstance(found, Sitting):
                sittings.append(found)
            else:
                self.done.skipped.append(Skipped(task, perturbation.name, found, by_name=False))
        return sittings

    def _records(self, tasks: list[str], arena: Arena, source: Records | None = None) -> Records:
        narrowed: dict[str, object] = {"tasks": tasks}
        if isinstance(folders := self.config.data_dir, dict):
            names = {self.study.sittings[task].task.name.partition("@")[0] for task in tasks}
            narrowed["data_dir"] = {name: folder for name, folder in folders.items() if name in names} or None
        anonymizer = Anonymizer(self.study.sittings[tasks[-1]].task)
        return Records(self.config.model_copy(update=narrowed), arena, anonymizer, source)

    def _compare(self, arenas: Sequence[Records]) -> None:
        """Each method is fitted in the first arena, and tested unchanged in all."""
        tables = [[*map(self._write, records.of_bounds())] for records in arenas]
        with progress_bar("Fitting methods", len(self.study.entrants), "method") as bar:
            for entrant in self.study.entrants:
                bar.set_postfix_str(entrant.method.name, refresh=False)
                try:
                    self._try(entrant, arenas, tables)
                except CannotFitError as error:
                    task = arenas[0].answer_set.task.name
                    self.done.skipped.append(Skipped(task, entrant.method.name, str(error), entrant.by_name))
                bar.update()
        for records, results in zip(arenas, tables, strict=True):
            if self.config.log_samples:
                log_samples(records.answer_set, results, self.config.output_path)
            self.done.results += results

    def _try(self, entrant: Entrant, arenas: Sequence[Records], tables: Sequence[list[Result]]) -> None:
        method, home = entrant.method, arenas[0].arena
        fits = [fit_method(method, home.answer_set, fold) for fold in home.folds]
        clean = run_trial(fits, home.answer_set, home.folds)
        cost = cost_of(fits, home.answer_set, clean.seconds)
        tables[0].append(self._write(arenas[0].of_method(method, clean, clean).model_copy(update={"cost": cost})))
        for records, table in zip(arenas[1:], tables[1:], strict=True):
            table.append(
                self._write(records.of_method(method, run_trial(fits, records.answer_set, records.arena.folds), clean))
            )

    def _write(self, result: Result) -> Result:
        result.write(self.config.output_path)
        return result


def _announce(sitting: Sitting) -> None:
    task = sitting.task
    name = task.name + (" (synthetic)" if task.synthetic else "")
    unlabelled = f" ({task.unlabelled} without an answer are skipped)" if task.unlabelled else ""
    count = len(task.examples) + len(task.failures)
    log.info("Task: %s, %d questions%s; %s", name, count, unlabelled, sitting.labeller.describe())
