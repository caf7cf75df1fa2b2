"""A gate at work: it answers questions on new documents, and accepts the answers or sends them for review."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

from PIL import Image

from harness.core.errors import HarnessError
from harness.core.evidence import GREEDY, Derived, Need, Reply
from harness.core.example import Prompt
from harness.core.files import default_cache_dir
from harness.core.media import Media
from harness.core.method import Answers, Method
from harness.core.progress import log
from harness.core.text import normalize
from harness.gate.drift import Drift
from harness.gate.inputs import Document, document_of, find_documents
from harness.gate.model import same_backend
from harness.gate.record import MAX_FIELDS, Certificate, Question, Record, read_gate
from harness.models import Backend, Outcome, Request, Visit
from harness.scoring import extraction

UNCERTIFIED = "the gate was not certified on this question"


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
    """Whether the certificate covers the question. No other answer is accepted."""
    cause: str | None
    """Why it goes to review, unless that is its confidence."""


@dataclass
class _Job:
    document: Document
    questions: Sequence[Question]
    requests: Sequence[Request] = ()
    outcomes: dict[int, Outcome] = field(default_factory=dict)


class Gate:
    """The model loads on the first question, and stays until `close`. Nothing is stored. Use it from one thread."""

    def __init__(self, record: Record, method: Method, backend: Backend) -> None:
        self.record, self.method, self.backend = record, method, backend
        self.drift = Drift(record.reference)
        self._needs = [need for need in (GREEDY, *method.needs()) if not need.train_only]
        sources = (backend.source(need) for need in self._needs if not isinstance(need, Derived))
        self._collected = tuple(dict.fromkeys(sources))
        self._pooled = not record.certificate.per_field and len(record.questions) <= MAX_FIELDS
        """Whether to say, once, that only some of the fields are asked for."""
        self._named: dict[str, Question] = {}
        for each in record.questions:
            self._named.update(
                (normalize(name), each) for name in (each.field, each.text, each.text + each.instruction)
            )

    @classmethod
    def load(cls, path: Path | str, *, include_path: Iterable[Path | str] = (), **model: Any) -> Self:
        """`model` takes `device`, `batch_size`, and `model` or `model_args` to say where the same model is."""
        record, method = read_gate(Path(path).expanduser(), include_path)
        return cls(record, method, same_backend(record.model, model, default_cache_dir()))

    @property
    def certificate(self) -> Certificate:
        return self.record.certificate

    def ask(self, image: Image.Image | bytes | Path | str, question: str) -> Decision:
        """`question` is one of the gate's, or its field's name. Any other is answered, but never accepted."""
        [decision] = self._decide([document_of(image)], [self._question(question)])
        return decision

    def apply(self, paths: Iterable[Path | str] | Path | str, questions: Sequence[str] = ()) -> Iterator[Decision]:
        """Each of the gate's questions, or else these, on each document. Decisions come in order, as they are made."""
        documents = find_documents([paths] if isinstance(paths, Path | str) else paths)
        asked = [*map(self._question, [questions] if isinstance(questions, str) else questions)]
        return self._decide(documents, asked or self.record.questions)

    def close(self) -> None:
        self.backend.close()

    def _question(self, text: str) -> Question:
        if not text.strip():
            raise HarnessError("the question is empty")
        if known := self._named.get(normalize(text)):
            return known
        longest = max(self.record.questions, key=lambda each: each.decoding.max_new_tokens)
        return longest.model_copy(update={"field": text, "text": text})

    def _decide(self, documents: Iterable[Document], questions: Sequence[Question]) -> Iterator[Decision]:
        """The backend draws documents a batch ahead, from a thread of its own, and may finish them out of order."""
        waiting: deque[_Job] = deque()
        owners: dict[int, _Job] = {}

        def visits() -> Iterator[Visit]:
            for document in documents:
                waiting.append(job := self._job(document, questions))
                if isinstance(document.media, Media):
                    owners.update((id(request), job) for request in job.requests)
                    yield Visit(document.media, job.requests)

        for outcomes in chain(self.backend.collect(visits()), [[]]):
            for outcome in outcomes:
                owners.pop(id(outcome.request)).outcomes[id(outcome.request)] = outcome
            while waiting and len(waiting[0].outcomes) == len(waiting[0].requests):
                yield from self._decisions(waiting.popleft())

    def _job(self, document: Document, questions: Sequence[Question]) -> _Job:
        if document.question:
            questions = [self._question(document.question)]
        elif len(questions) > MAX_FIELDS:
            raise HarnessError(f"the gate knows {len(questions):,} questions; name some with --question or in a table")
        if self._pooled and self.certificate.fields.keys() - {each.field for each in questions}:
            log.warning("The certificate is for all the fields together; for one on its own, fit with --per_field")
            self._pooled = False
        if not isinstance(media := document.media, Media):
            return _Job(document, questions)
        prompts = (
            Prompt(media, each.text + each.instruction, each.decoding, instruction=each.instruction)
            for each in questions
        )
        return _Job(
            document, questions, [Request(prompt, self._collected, seed=self.method.seed) for prompt in prompts]
        )

    def _decisions(self, job: _Job) -> list[Decision]:
        outcomes = [job.outcomes[id(request)] for request in job.requests]
        causes = [outcome.error for outcome in outcomes] or [str(job.document.media)] * len(job.questions)
        read = [row for row, cause in enumerate(causes) if cause is None]
        answers = self._answers([(job.questions[row], outcomes[row]) for row in read])
        found = dict(
            zip(read, zip(answers.replies, self.method.confidences(answers).tolist(), strict=True), strict=True)
        )
        for row, (_, confidence) in found.items():
            if job.questions[row].field in self.certificate.fields:
                self.drift.add(job.questions[row].field, confidence)
        return [
            self._decision(job.document, each, found.get(row), causes[row]) for row, each in enumerate(job.questions)
        ]

    def _answers(self, asked: Sequence[tuple[Question, Outcome]]) -> Answers:
        evidence = {need: [self._value(need, *pair) for pair in asked] for need in self._needs}
        return Answers([outcome.request.prompt.text for _, outcome in asked], evidence)

    def _value(self, need: Need[Any], question: Question, outcome: Outcome) -> Any:
        def extracted(reply: Reply) -> Reply:
            text = outcome.request.prompt.text
            return (
                reply if question.structured else replace(reply, extracted=extraction.extract_answer(reply.text, text))
            )

        if isinstance(need, Derived):
            return need.of(outcome.reply)
        value = outcome.values[self.backend.source(need)]
        if not need.writes:
            return value
        return tuple(map(extracted, value)) if isinstance(value, tuple) else extracted(value)

    def _decision(
        self, document: Document, question: Question, found: tuple[Reply, float] | None, cause: str | None
    ) -> Decision:
        threshold = self.certificate.thresholds.get(question.field)
        answer, confidence = (found[0].answer, found[1]) if found else (None, None)
        accepted = threshold is not None and confidence is not None and confidence >= threshold
        cause = cause or (UNCERTIFIED if threshold is None else None)
        return Decision(
            document.name, document.page, question.field, answer, confidence, accepted, threshold is not None, cause
        )
