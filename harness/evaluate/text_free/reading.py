"""Opens a bundle with no text as a run whose questions are already answered and labelled."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from harness.core.errors import CannotFitError, HarnessError
from harness.core.example import Example, Prompt
from harness.core.media import Media
from harness.core.needs import GREEDY, Need, Supervised
from harness.core.tuning import Adapter, FineTuneJob
from harness.core.withheld import TextRelations, WithheldText
from harness.evaluate.bundle import Absent, BundleModel, need_key, settings_for, task_from
from harness.evaluate.bundle_file import EVIDENCE, BundleFile
from harness.evaluate.config import RunConfig, RunContext, methods_of
from harness.evaluate.dataset import EvalSet, TableFacts, TaskVariant
from harness.evaluate.text_free.columns import read_column
from harness.evaluate.text_free.manifest import TextFreeManifest, TextFreeQuestion, read_manifest
from harness.evidence import Backends, Collector
from harness.evidence.collector import Missing, Wants
from harness.evidence.store import MemoryStore
from harness.models import ModelConfig
from harness.models.requests import Measurement
from harness.scoring import Labels

Value = TypeVar("Value")


def open_text_free(file: BundleFile, config: RunConfig) -> RunContext:
    manifest = read_manifest(file)
    config = settings_for(config, file, manifest.config)
    is_split_anew = config.seeds != manifest.config.get("seeds", [])
    refused = {"log_samples": config.log_samples, "seeds": is_split_anew, "train_size": config.train_size}
    if flag := next(filter(refused.get, refused), None):
        raise HarnessError(f"{file.path.name} holds no text and fixes its splits, so leave out --{flag}")
    collector, methods = _TextFreeCollector(file, manifest, config), methods_of(config)
    needs = (need for spec in methods for need in spec.method.needs() if isinstance(need, Supervised))
    supervised: dict[Need[Any], Any] = dict.fromkeys(
        needs, CannotFitError("it learns from gold answers, and this bundle holds none")
    )
    answered = {
        name: [replace(each, supervised=supervised).repeated() for each in collector.eval_sets(name, config.seeds)]
        for name in config.tasks
    }
    return RunContext(
        config, collector, {name: own[0].variant for name, own in answered.items()}, methods, {}, answered
    )


class _NamedPerturbation(NamedTuple):
    name: str


class _RowExample(Example):
    """Its media alone names its table and row."""

    @property
    def prompt(self) -> Prompt:
        return Prompt(self.media, "")


class _NoLabels(Labels):
    def __init__(self, facts: TableFacts) -> None:
        self.facts = facts

    def extract(self, replies: Sequence[tuple[Example, str]]) -> Any:
        raise CannotFitError("it gives new answers, and this bundle holds no gold answers to label them by")

    def label(self, answers: Sequence[tuple[Example, str]]) -> Any:
        return self.extract(answers) if answers else []

    def reads_boxes(self, example: Example) -> bool:
        return False

    def identity(self) -> dict[str, object]:
        return dict(self.facts.task_settings["labels"])

    def describe(self) -> str:
        return self.facts.provenance[-1]


class _TextFreeCollector(Collector):
    """It makes nothing. A prompt stands for a row of one of the bundle's tables."""

    can_collect = False

    def __init__(self, file: BundleFile, manifest: TextFreeManifest, config: RunConfig) -> None:
        backends = Backends(BundleModel(manifest.model), ModelConfig(), config.cache_dir)
        super().__init__(backends, MemoryStore(), config.seed)
        self.file, self.manifest = file, manifest
        self.tables = [(name, table) for name, task in manifest.tasks.items() for table in task.tables]
        self._relations = TextRelations(manifest.normalized, {(a, b): own for a, b, own in manifest.similarities})
        self._rows: dict[Prompt, tuple[int, int]] = {}
        self._columns: dict[tuple[int, Need[Any]], list[Any]] = {}

    def eval_sets(self, name: str, seeds: Sequence[int]) -> Iterator[EvalSet]:
        stored = self.manifest.tasks[name]
        for at, table in ((at, table) for at, (own, table) in enumerate(self.tables) if own == name):
            examples = [self._example(each, at) for each in table.questions]
            self._rows |= {each.prompt: (at, row) for row, each in enumerate(examples)}
            self.replies |= {each.prompt: self.read(each.prompt, GREEDY) for each in examples}
            task, labeller = task_from(stored.about, examples, []), _NoLabels(table.facts)
            perturbation: Any = table.perturbation and _NamedPerturbation(table.perturbation)
            variant = TaskVariant(task, labeller, stored.splits, perturbation, table.left_out, seeds, table.facts)
            labels = np.array([each.label for each in table.questions], np.float64)
            yield EvalSet(variant, self, examples, labels, table.failures, None, labeller.identity())

    def _example(self, question: TextFreeQuestion, table: int) -> Example:
        text: Any = WithheldText(question.text, self._relations)
        media = Media(name=question.id, sha256=f"{table}/{question.id}", source=Absent())
        return _RowExample(question.id, question.group, media, text, (), tags=question.tags)

    def read(self, prompt: Prompt, need: Need[Value]) -> Value:
        table, row = self._rows[prompt]
        if (table, need) not in self._columns:
            if not need.stored:
                return super().read(prompt, need)
            self._columns[table, need] = self._column(table, need)
        value: Value = self._columns[table, need][row]
        return value

    def _column(self, table: int, need: Need[Any]) -> list[Any]:
        stored = self.tables[table][1]
        if (key := self._key_of(need)) not in stored.costs:
            raise CannotFitError(f"the bundle holds no {need.kind} evidence with these settings for this task")
        try:
            values = read_column(self.file.read(f"{EVIDENCE}{table}/{key}"), self._relations)
            return [value for value, _ in zip(values, stored.questions, strict=True)]
        except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
            raise self.file.damaged(error) from error

    def _key_of(self, need: Need[Any]) -> str:
        """A kind that no method of the bundle's author read may still have the values of one that it holds."""
        key = self.manifest.served_as.get(need_key(need), need_key(need))
        is_held = any(key in table.costs for _, table in self.tables)
        return key if is_held else need_key(need.served_as(self.backend.capabilities))

    def served_as(self, need: Need[Any]) -> Need[Any]:
        return need

    def measurements(self, prompts: Any, need: Need[Any]) -> list[Measurement]:
        tables = [self.tables[self._rows[prompt][0]][1] for prompt in prompts[:1]]
        return [each for table in tables for each in table.costs.get(self._key_of(need), ())]

    def refusal(self, need: Need[Any]) -> str | None:
        """It depends on the table, so `read` says it."""
        return None

    def missing(self, wants: Wants) -> Missing:
        return {}

    def adapter(self, job: FineTuneJob) -> Adapter:
        raise CannotFitError("it fine-tunes the model, and this bundle holds no adapter")
