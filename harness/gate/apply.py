"""A gate at work: it answers questions on new documents, and accepts the answers or sends them for review."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

from PIL import Image

from harness.core.calls import Reply
from harness.core.errors import HarnessError, QuestionError, one_line
from harness.core.example import Example, Prompt
from harness.core.files import as_paths
from harness.core.hashing import digest
from harness.core.media import Media, load_image
from harness.core.method import Answers, Method
from harness.core.needs import GREEDY
from harness.core.progress import log
from harness.core.text import normalize
from harness.data.near_duplicates import is_blank
from harness.evaluate.dataset import read_values
from harness.evidence import Backends, Collector, MemoryStore
from harness.gate.certificate import Certificate, Drift
from harness.gate.inputs import Document, document_of, find_documents
from harness.gate.questions import OTHER, Question, review_cause
from harness.gate.storage import GateRecord, open_gate
from harness.scoring import Labeller

FIRST_DOCUMENTS = 8
QUESTIONS_AT_ONCE = 256
"""About so many have their evidence in memory at one time."""
UNCERTIFIED = "the gate was not certified on this question"
NOT_EVERYWHERE = "the gate was certified on this question only where a row asked it; name it with --question"
NO_QUESTION = "this gate's questions are worded per document; give a table with the columns image and question"
SEVERAL_FIELDS = "several fields have this question, each with its own threshold; name the field"
SEVERAL_PAGES = "the gate was certified on files of one page; if each page is a document, say --separate_pages"


@dataclass(frozen=True)
class Decision:
    file: str
    page: int | None
    field: str
    answer: str | None
    confidence: float | None
    accepted: bool
    """Otherwise it goes to review."""
    certified: bool
    """Whether the certificate covers this question, page and reply. No other answer is accepted."""
    cause: str | None
    """Why it goes to review, unless that is its confidence."""
    question: str = ""
    sha256: str | None = None
    """Of the file, if it could be read."""
    gate: str = ""
    """The same for all the decisions of one gate under the same settings."""


class _Asked(NamedTuple):
    kind: Question
    text: str
    cause: str | None = None
    """Why the certificate does not cover it."""


@dataclass
class _Job:
    """One document's decisions. Each starts unanswered, with any cause that is known before the model is asked."""

    decisions: list[Decision]
    examples: Sequence[Example] = ()
    """One for each decision, unless there is nothing to ask."""
    blank_page: bool = False


class Gate:
    """The model loads on the first question, and stays until `close`. Nothing is stored. Use it from one thread."""

    def __init__(self, record: GateRecord, method: Method | None, backends: Backends, void: str | None) -> None:
        """Use `load`. There is no `method` if its code has changed, and no longer loads what was fitted."""
        self.record, self.method, self.backends = record, method, backends
        self.backends.keep_loaded = True
        self.void = void
        """Why it accepts nothing, with the command that fits it again. `None` while its certificate holds."""
        self.drift = Drift(self.record.reference)
        self._labeller = Labeller("exact")  # only its extraction is used
        needs = (GREEDY, *(self.method.needs_on(train=False) if self.method else ()))
        self._needs = [need for need in needs if not self._collector().refusal(need)]
        self._named = {
            normalize(name): each
            for each in self.record.questions
            if each.text is not None
            for name in (each.field, each.text, each.text + each.instruction)
        }
        self._kinds = {normalize(each.field): each for each in self.record.questions if each.text is None}
        if self.void:
            log.warning("This gate accepts nothing: %s", self.void)

    @classmethod
    def load(cls, path: Path | str, *, include_path: Iterable[Path | str] = (), **model: Any) -> Self:
        """`model` takes `device`, `batch_size`, and `model` or `model_args` to say where the same model is."""
        return cls(*open_gate(Path(path).expanduser(), as_paths(include_path), model))

    @property
    def certificate(self) -> Certificate:
        return self.record.certificate

    def identity(self, *, separate_pages: bool = False) -> str:
        """What its decisions have as their `gate`."""
        return digest(self.record.model_dump(mode="json"), bool(self.void), separate_pages)[:12]

    def ask(self, image: Image.Image | bytes | Path | str, question: str, field: str | None = None) -> Decision:
        """`question` is one of the gate's, its field's name, or a wording for a `field` that is worded per document.

        Any other is answered, but never accepted.
        """
        asked = self._asked(self._checked(question), field)
        [decision] = self._decide([self._job(document_of(image), [asked], self.identity())])
        return decision

    def apply(
        self,
        paths: Iterable[Path | str] | Path | str,
        questions: Sequence[str] = (),
        *,
        separate_pages: bool = False,
        skip: Callable[[Decision], bool] | None = None,
    ) -> Iterator[Decision]:
        """Each of the gate's questions, or else these, on each document. Decisions come in order, as they are made.

        `skip` sees each one before it has an answer, and says whether to leave it out.
        """
        named = [
            self._asked(self._checked(text)) for text in ([questions] if isinstance(questions, str) else questions)
        ]
        if (
            named
            and not self.certificate.per_field
            and self.certificate.fields.keys() - {one.kind.field for one in named}
        ):
            log.warning("The certificate is for all the fields together; for one on its own, fit with --per_field")
        default = named or [
            _Asked(each, each.text, None if each.everywhere else NOT_EVERYWHERE)
            for each in self.record.questions
            if each.text is not None
        ]
        identity = self.identity(separate_pages=separate_pages)

        def job(document: Document) -> _Job:
            asked = [self._asked(document.question, document.field)] if document.question else default
            if document.pages > 1 and not separate_pages:
                asked = [each._replace(cause=each.cause or SEVERAL_PAGES) for each in asked]
            return self._job(document, asked, identity, skip)

        return self._decide(map(job, find_documents([paths] if isinstance(paths, Path | str) else paths)))

    def close(self) -> None:
        self.backends.close()

    def _checked(self, text: str) -> str:
        if not text.strip():
            raise HarnessError("the question is empty")
        if normalize(text) in self._kinds.keys() - self._named.keys():
            raise HarnessError(
                f"{text!r} is worded per document; give a table with the columns image, question and field"
            )
        return text

    def _asked(self, text: str, field: str | None = None) -> _Asked:
        if known := self._named.get(normalize(text)):
            alike = {normalize(each.field): each for each in self.record.questions if each.text == known.text}
            own = alike.get(normalize(text)) or alike.get(normalize(field or ""))
            unclear = not own and len(alike) > 1 and self.certificate.per_field
            return _Asked(own or known, known.text or text, SEVERAL_FIELDS if unclear else None)
        if kind := self._kinds.get(normalize(field or OTHER)) or self._kinds.get(OTHER):
            return _Asked(kind, text)
        like = max(self._kinds.values() or self.record.questions, key=lambda each: each.decoding.max_new_tokens)
        if not field and not self._named and not self.certificate.per_field:  # all were certified together
            return _Asked(like.model_copy(update={"field": OTHER}), text)
        return _Asked(like.model_copy(update={"field": field or text}), text, UNCERTIFIED)

    def _job(
        self, document: Document, asked: Sequence[_Asked], identity: str, skip: Callable[[Decision], bool] | None = None
    ) -> _Job:
        media = document.media
        sha256 = media.sha256 if isinstance(media, Media) else None
        unanswered = Decision(
            document.name, document.page, OTHER, None, None, False, False, NO_QUESTION, "", sha256, identity
        )
        if not asked:
            return _Job([unanswered])
        pairs = (
            (each, replace(unanswered, field=each.kind.field, question=each.text, cause=each.cause)) for each in asked
        )
        wanted = [(each, decision) for each, decision in pairs if not (skip and skip(decision))]
        decisions = [decision for _, decision in wanted]
        if isinstance(media, str) or not wanted:
            return _Job([replace(decision, cause=str(media)) for decision in decisions])
        try:
            blank_page = is_blank(load_image(media))
        except QuestionError as error:
            return _Job([replace(decision, cause=str(error)) for decision in decisions])
        return _Job(decisions, [each.kind.example(media, each.text) for each, _ in wanted], blank_page)

    def _collector(self) -> Collector:
        collector = Collector(self.backends, MemoryStore(), self.method.seed if self.method else 0)
        collector.quiet = True
        return collector

    def _decide(self, jobs: Iterable[_Job]) -> Iterator[Decision]:
        """A document's decisions come once it and all before it have their evidence."""
        for batch in _batches(job for job in jobs if job.decisions):
            collector, waiting, done = self._collector(), deque(batch), set[Prompt | None]()
            wants = {example.prompt: self._needs for job in batch for example in job.examples}
            for prompt in chain([None], collector.stream(wants)):
                done.add(prompt)
                while waiting and done.issuperset(example.prompt for example in waiting[0].examples):
                    yield from self._decisions(waiting.popleft(), collector)

    def _decisions(self, job: _Job, collector: Collector) -> list[Decision]:
        read = {}
        for row, example in enumerate(job.examples):
            if cause := collector.errors.get(example.prompt):
                job.decisions[row] = replace(job.decisions[row], cause=cause)
            else:
                read[row] = example
        examples = list(read.values())
        evidence = {need: read_values(collector, examples, need, self._extract) for need in self._needs}
        answers = Answers([example.question for example in examples], evidence)
        for row, reply, confidence in zip(read, answers.replies, self._confidences(answers), strict=True):
            job.decisions[row] = self._judged(job.decisions[row], reply, confidence, blank_page=job.blank_page)
        return job.decisions

    def _extract(self, example: Example, reply: str) -> str:
        return str(self._labeller.extract([(example, reply)])[0])

    def _confidences(self, answers: Answers) -> Sequence[float | None]:
        """A void gate's method may no longer work with what it learned. The answers are given all the same."""
        try:
            if self.method:
                return [*map(float, self.method.confidences(answers))]
        except Exception as error:
            if not self.void:
                raise
            log.warning("The method gives no confidences until the gate is fitted again: %s", one_line(error))
            self.method = None
        return [None] * len(answers)

    def _judged(self, decision: Decision, reply: Reply, confidence: float | None, *, blank_page: bool) -> Decision:
        threshold = self.certificate.threshold(decision.field)
        cause = self.void or review_cause(reply, blank_page=blank_page) or decision.cause
        if decision.cause is None and confidence is not None and not self.void:
            self.drift.add(decision.field, confidence)
        decision = replace(decision, answer=reply.answer, confidence=confidence)
        if cause or threshold is None or confidence is None:
            return replace(decision, cause=cause or UNCERTIFIED)
        return replace(decision, accepted=confidence >= threshold, certified=True)


def _batches(jobs: Iterable[_Job]) -> Iterator[list[_Job]]:
    """They start small, so that decisions come soon, and grow, so that the model seldom waits for the next."""
    batch, questions, documents = [], 0, FIRST_DOCUMENTS
    for job in jobs:
        batch.append(job)
        if (questions := questions + len(job.decisions)) >= QUESTIONS_AT_ONCE or len(batch) == documents:
            yield batch
            batch, questions, documents = [], 0, 2 * len(batch)
    yield batch
