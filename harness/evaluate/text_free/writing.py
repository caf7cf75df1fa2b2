"""`harness bundle`: writes the stored evidence that fits, with numbers in place of any text."""

import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from harness.core.errors import HarnessError
from harness.core.example import Failure
from harness.core.files import atomic_writer, check_writable, shareable_path
from harness.core.needs import GREEDY, Need, replies_in, with_answers
from harness.core.progress import counted
from harness.evaluate.bundle import DescribedModel, describe_task, need_key
from harness.evaluate.bundle_file import EVIDENCE, MANIFEST, check_replaceable
from harness.evaluate.config import RunConfig, RunContext, open_run
from harness.evaluate.dataset import EvalSet
from harness.evaluate.finished import Run
from harness.evaluate.results import Anonymizer, facts_of
from harness.evaluate.text_free.columns import TextNumbers, can_be_written, write_column
from harness.evaluate.text_free.manifest import (
    TextFreeManifest,
    TextFreeQuestion,
    TextFreeTable,
    TextFreeTask,
)
from harness.evaluate.variants import answered, variants_of


class StoredKind(NamedTuple):
    """One kind of evidence for one table."""

    table: int
    need: Need[Any]
    content: bytes


def export_text_free(config: RunConfig, path: Path, max_bytes: float) -> list[tuple[EvalSet, list[Need[Any]]]]:
    """It fits nothing, and collects only greedy answers that are missing. Returns each table's kinds of evidence."""
    check_replaceable(path, has_text=False)
    check_writable(path.parent)
    context = open_run(config.model_copy(update={"cross": False}))
    with closing(context.collector.backends):
        return _write(path, context, answered(context, variants_of(context, Run()), []), max_bytes)


def _write(
    path: Path, context: RunContext, eval_sets: Mapping[str, Sequence[EvalSet]], max_bytes: float
) -> list[tuple[EvalSet, list[Need[Any]]]]:
    """Of the kinds of evidence that the methods read, it holds those that are stored and fit."""
    collector, texts = context.collector, TextNumbers()
    declared = [GREEDY, *(need for spec in context.methods for need in spec.method.needs())]
    tables = [_once(each) for own in eval_sets.values() for each in own]
    needs = dict.fromkeys(collector.served_as(need) for need in declared if need.stored and not need.train_only)
    numbered = counted([*enumerate(tables)], "Packing", "table")
    kinds = _that_fit([kind for at, own in numbered for kind in _kinds(at, own, needs, texts)], tables, max_bytes)
    held = [[kind.need for kind in kinds if kind.table == at] for at in range(len(tables))]
    remaining = iter(held)
    tasks = {shareable_path(name): _task(own, remaining, texts) for name, own in eval_sets.items()}
    manifest = TextFreeManifest(
        config=context.config.shareable() | {"tasks": [*tasks]},
        model=DescribedModel.of(collector.backend),
        served_as={need_key(need): need_key(own) for need in declared if (own := collector.served_as(need)) != need},
        tasks=tasks,
        normalized=texts.normalized,
        similarities=texts.similarities(),
    )
    with atomic_writer(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), manifest.model_dump_json(), zipfile.ZIP_DEFLATED)
        for kind in kinds:
            archive.writestr(zipfile.ZipInfo(f"{EVIDENCE}{kind.table}/{need_key(kind.need)}"), kind.content)
    return [*zip(tables, held, strict=True)]


def _once(eval_set: EvalSet) -> EvalSet:
    """With one row for each question, however many seeds there are."""
    return replace(eval_set.take(range(len(eval_set.examples) // eval_set.variant.repeats)), seeds=())


def _kinds(table: int, eval_set: EvalSet, needs: Collection[Need[Any]], texts: TextNumbers) -> Iterator[StoredKind]:
    collector, prompts = eval_set.collector, eval_set.prompts
    for need in (need for need in needs if prompts and "fine_tuning" not in need.requires):
        if all(collector.has(each, own) for own in collector.collected_for([need]) for each in prompts):
            values = [collector.read(prompt, need) for prompt in prompts]
            if all(map(can_be_written, values)):
                yield StoredKind(table, need, write_column(_with_answers(eval_set, values), prompts, texts))


def _with_answers(eval_set: EvalSet, values: list[Any]) -> list[Any]:
    """With the answer extracted from any reply."""
    asked = [*zip(eval_set.examples, values, strict=True)]
    if not (replies := [(each, reply.text) for each, value in asked for reply in replies_in(value)]):
        return values
    answers = defaultdict[str, dict[str, str]](dict)
    for (example, text), answer in zip(replies, eval_set.variant.labeller.extract(replies), strict=True):
        if isinstance(answer, Failure):
            raise HarnessError(f"no answer could be extracted from a reply to {answer.id}: {answer.cause}")
        answers[example.id][text] = answer
    return [with_answers(value, answers[example.id].__getitem__) for example, value in asked]


def _that_fit(kinds: Sequence[StoredKind], tables: Sequence[EvalSet], room: float) -> list[StoredKind]:
    """The greedy replies always. Then the kinds that take least for a question, each for the smallest tables first."""
    sizes = defaultdict(list)
    for kind in kinds:
        sizes[kind.need].append(len(kind.content) / len(tables[kind.table].examples))
    kept = []
    for kind in sorted(kinds, key=lambda own: (own.need != GREEDY, fmean(sizes[own.need]), len(own.content))):
        if kind.need == GREEDY or len(kind.content) <= room:
            kept.append(kind)
            room -= len(kind.content)
    return kept


def _task(eval_sets: Sequence[EvalSet], held: Iterator[list[Need[Any]]], texts: TextNumbers) -> TextFreeTask:
    variant = eval_sets[0].variant
    anonymizer = Anonymizer(variant.task)
    return TextFreeTask(
        about=describe_task(replace(variant.task, splits=None, anonymous=True)),
        splits=[{anonymizer.hashed(group): split for group, split in own.items()} for own in variant.splits],
        tables=[_table(each, anonymizer, next(held), texts) for each in eval_sets],
    )


def _table(eval_set: EvalSet, anonymizer: Anonymizer, needs: Sequence[Need[Any]], texts: TextNumbers) -> TextFreeTable:
    variant, collector, once = eval_set.variant, eval_set.collector, _once(eval_set)
    questions = [
        TextFreeQuestion(
            id=anonymizer.hashed(each.id),
            group=anonymizer.hashed(each.group),
            text=texts.of(each.question),
            tags={"field": anonymizer.fields[each.id]} | {tag: each.tags[tag] for tag in variant.task.report_by},
            label=label,
        )
        for each, label in zip(once.examples, once.labels, strict=True)
    ]
    return TextFreeTable(
        perturbation=variant.perturbation and variant.perturbation.name,
        left_out=variant.left_out,
        facts=facts_of(eval_set, anonymizer, with_quality=not variant.perturbation),
        failures=anonymizer.failures(eval_set.failures),
        questions=questions,
        costs={need_key(need): collector.measurements(once.prompts, need) for need in needs},
    )
