"""A task's questions as a gate will meet them: on whole documents, each of which counts once."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from harness.core.dates import DateOrder
from harness.core.example import Example, Failure
from harness.core.golds import MIXED
from harness.core.media import Media, load_image
from harness.core.progress import counted, log
from harness.core.text import normalize
from harness.data import TaskData
from harness.data.near_duplicates import Ink, find_originals
from harness.data.splits import assign_groups
from harness.evaluate.dataset import TaskVariant
from harness.evidence import Collector
from harness.gate.corrections import Correction
from harness.gate.pages import Page, read_documents
from harness.gate.questions import Question, questions_of
from harness.gate.values import Kind, infer_type
from harness.methods._spans import layout_of

WHOLLY = 1 - 1e-9
BLANK = ("(blank)",)
"""Stands for the gold of a blank cell, since some methods learn from one. No answer to it counts as right."""


@dataclass(frozen=True, eq=False)
class LabelledQuestion:
    """One question on one document."""

    example: Example
    kind: Question
    pages: Sequence[Page]
    is_correction: bool = False

    def on_pages(self) -> dict[str, Page]:
        """By the id of each page's example."""
        if len(self.pages) == 1:
            return {self.example.id: self.pages[0]}
        return {f"{self.example.id}, page {page.media.page}": page for page in self.pages}

    def examples(self) -> Iterator[Example]:
        """The method learns from each page on its own. An answer is right on any page, if it is the document's."""
        return (replace(self.example, id=name, media=page.media) for name, page in self.on_pages().items())


@dataclass(frozen=True)
class GateData:
    questions: Sequence[LabelledQuestion]
    failures: Sequence[Failure]
    copies: int

    @property
    def fields(self) -> list[str]:
        return [*dict.fromkeys(each.kind.field for each in self.questions)]


@dataclass(frozen=True)
class WhollyRight(TaskVariant):
    """Only full marks are right. An answer that cannot be scored stays in as wrong, since `apply` may accept it."""

    unscored: dict[str, Failure] = dataclasses.field(default_factory=dict)

    def label(self, answers: Sequence[tuple[Example, str]]) -> list[float | Failure]:
        scored = iter(self.labeller.label([pair for pair in answers if pair[0].answers is not BLANK]))
        verdicts = [0.0 if example.answers is BLANK else next(scored) for example, _ in answers]
        self.unscored.update({each.id: each for each in verdicts if isinstance(each, Failure)})
        return [float(not isinstance(each, Failure) and each >= WHOLLY) for each in verdicts]


def gate_data(task: TaskData, corrections: Sequence[Correction], collector: Collector, *, absent: bool) -> GateData:
    """With `absent`, blank cells are asked about too."""
    labelled = _as_asked(task, absent=absent)
    asked = [*labelled, *_corrected(corrections, labelled)]
    documents = read_documents(collector, dict.fromkeys(example.media for example, _ in asked))
    failures = [Failure(each.id, "read", own) for each, _ in asked if isinstance(own := documents[each.media], str)]
    questions = [
        LabelledQuestion(example, kind, pages, place >= len(labelled))
        for place, (example, kind) in enumerate(asked)
        if not isinstance(pages := documents[example.media], str)
    ]
    originals = _originals(questions)
    if copies := len(originals) - len(set(originals.values())):
        log.warning("%d files show the same document as another, and each document counts once", copies)
    return GateData(_counted_once(questions, originals), [*task.failures, *failures], copies)


def field_types(
    questions: Sequence[LabelledQuestion], declared: Mapping[str, Kind], date_order: DateOrder | None
) -> dict[str, str]:
    """As the labels of these questions alone show, unless they are declared."""
    labels = defaultdict(list)
    for each in questions:
        if each.example.answers is not BLANK and not each.kind.structured:
            labels[each.kind.field].append(each.example.answers[0])
    fields = dict.fromkeys([*(each.kind.field for each in questions), *declared])
    types = {field: infer_type(labels[field], declared.get(field), date_order) for field in fields}
    for field in (field for field, own in types.items() if own == f"date:{MIXED}"):
        log.warning("The dates of %r show no one order, so 03/02/31 goes to review; --date_order gives it", field)
    return types


def labelled_pages(questions: Sequence[LabelledQuestion]) -> set[Page]:
    """Of each document that has a label: the pages on which one is found, or else all."""
    pages, found = {}, defaultdict[Media, set[Page]](set)
    for each in (each for each in questions if each.example.answers is not BLANK):
        pages[media := each.example.media] = each.pages
        if len(each.pages) > 1:
            found[media] |= {page for page in each.pages if layout_of(page.text).find(each.example.answers[0])}
    return {page for media, own in pages.items() for page in found[media] or own}


def _as_asked(task: TaskData, *, absent: bool) -> list[tuple[Example, Question]]:
    """Nothing comes from the dataset that a new document would lack."""
    examples = [*task.examples, *(replace(each, answers=BLANK) for each in task.blanks if absent)]
    if absent and task.blanks:
        log.info("%d fields are blank, so any answer to them is wrong; see --blanks", len(task.blanks))
    kinds = questions_of(examples, by_field=task.by_field, gaps_allowed=not absent)
    for field in dict.fromkeys(each.field for each in kinds if each.text and not each.everywhere):
        log.warning("Some documents have no row for %r, so it is certified only where `apply` is told to ask it", field)
    asked = (kind.example(each.media, each.prompt.bare_question) for each, kind in zip(examples, kinds, strict=True))
    return [
        (replace(own, id=each.id, group=each.group, answers=each.answers, columns=each.columns, twin=each.twin), kind)
        for own, each, kind in zip(asked, examples, kinds, strict=True)
    ]


def _corrected(
    corrections: Sequence[Correction], labelled: Sequence[tuple[Example, Question]]
) -> list[tuple[Example, Question]]:
    """Each is asked and scored as its field's labelled questions are."""
    like = {(kind.field, kind.text and normalize(kind.text)): (each, kind) for each, kind in labelled[::-1]}
    found = []
    for number, own in enumerate(corrections, 1):
        if known := like.get((own.field, normalize(own.question))) or like.get((own.field, None)):
            example = known[1].example(own.media, known[1].text or own.question)
            example = replace(example, id=f"correction {number}, {own.media.name}", answers=own.answers or BLANK)
            found.append((replace(example, group=own.group, columns=known[0].columns), known[1]))
    if unknown := len(corrections) - len(found):
        log.warning("%d corrections are about questions that the labelled data lacks, and are not used", unknown)
    return found


def _originals(questions: Sequence[LabelledQuestion]) -> dict[Media, Media]:
    """Each document's original, which is itself unless it is a copy. The first page with anything on it is compared."""
    printed: dict[Media, dict[str, frozenset[str]]] = defaultdict(dict)
    firsts: dict[Media, Page | None] = {}
    for each in questions:
        media, answers = each.example.media, each.example.answers
        firsts[media] = next((page for page in each.pages if not page.cause), None)
        if answers is not BLANK:
            printed[media].setdefault(each.example.question, frozenset(map(normalize, answers)))
    compared = sorted(((media, page) for media, page in firsts.items() if page), key=lambda pair: pair[0].sha256)
    inks = [Ink.of(load_image(page.media)) for _, page in counted(compared, "Comparing images", "image")]
    found = find_originals(inks, [printed[media] for media, _ in compared])
    return {media: media for media in firsts} | {
        compared[row][0]: compared[first][0] for row, first in enumerate(found)
    }


def _counted_once(questions: Sequence[LabelledQuestion], originals: Mapping[Media, Media]) -> list[LabelledQuestion]:
    """Copies are asked once, in one group. A correction of a labelled document could leak into calibration."""
    examples = [each.example for each in questions]
    groups = assign_groups([originals[each.media].sha256 for each in examples], [each.group for each in examples])
    labelled = {group for group, each in zip(groups, questions, strict=True) if not each.is_correction}
    asked_on: dict[tuple[Media, str], Media] = {}
    kept, unused = [], 0
    for each, example, group in zip(questions, examples, groups, strict=True):
        if each.is_correction and group in labelled:
            unused += 1
        elif asked_on.setdefault((originals[example.media], example.question), example.media) == example.media:
            kept.append(replace(each, example=replace(example, group=group)))
    if unused:
        log.warning("%d corrections are about documents or groups that are labelled already, and are not used", unused)
    return kept
