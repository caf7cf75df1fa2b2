"""A gate at work: it answers questions on new documents, and accepts the answers or sends them for review."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from PIL import Image

from harness.core.errors import HarnessError
from harness.core.files import as_paths
from harness.core.hashing import unit_hash
from harness.core.method import Method
from harness.core.needs import GREEDY
from harness.core.progress import log
from harness.core.text import normalize
from harness.evidence import Backends
from harness.gate.certificate import Certificate
from harness.gate.decisions import Decision
from harness.gate.drift import Drift
from harness.gate.inputs import Document, document_of, find_documents
from harness.gate.questions import OTHER, Question
from harness.gate.reader import DocumentJob, GateReader
from harness.gate.storage import SEEN_DIGITS, GateRecord, open_gate
from harness.gate.values import TEXT

AUDIT_SHARE = 0.05
UNCERTIFIED = "the gate was not certified on this question"
NOT_EVERYWHERE = "the gate was certified on this question only where a row asked it; name it with --question"
NO_QUESTION = "this gate's questions are worded per document; give a table with the columns image and question"
SEVERAL_FIELDS = "several fields have this question, each with its own threshold; name the field"


class Asked(NamedTuple):
    kind: Question
    text: str
    cause: str | None = None
    """Why the certificate does not cover it."""


class Gate:
    """The model loads on the first question, and stays until `close`. Nothing is stored. Threads may share a gate."""

    def __init__(self, record: GateRecord, method: Method | None, backends: Backends, void: str | None) -> None:
        """Use `load`. There is no `method` if its code has changed, and no longer loads what was fitted."""
        self.record, self.method, self.backends = record, method, backends
        self.void = void
        """Why it accepts nothing, with the command that fits it again. `None` while its certificate holds."""
        self.audit_share = AUDIT_SHARE
        self.drift = Drift(self.record.reference)
        self.reader = GateReader(backends, method, record.familiarity, may_fail=bool(void))
        self._identities = {own: record.identity(void=bool(void), separate_pages=own) for own in (False, True)}
        self._seen = frozenset(record.seen)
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
    def load(
        cls,
        path: Path | str,
        *,
        include_path: Iterable[Path | str] = (),
        audit_share: float = AUDIT_SHARE,
        **model: Any,
    ) -> Self:
        """`model` takes `device`, `batch_size`, and `model` or `model_args` to say where the same model is."""
        if not 0 <= audit_share <= 1:
            raise HarnessError(f"--audit_share is a share, such as 0.05 or 5%, not {audit_share:g}")
        gate = cls(*open_gate(Path(path).expanduser(), as_paths(include_path), model))
        gate.audit_share = audit_share
        return gate

    @property
    def certificate(self) -> Certificate:
        return self.record.certificate

    def identity(self, *, separate_pages: bool = False) -> str:
        """What its decisions have as their `gate`."""
        return self._identities[separate_pages]

    def ask(self, image: Image.Image | bytes | Path | str, question: str, field: str | None = None) -> Decision:
        """`question` is one of the gate's, its field's name, or a wording for a `field` that is worded per document.

        Any other is answered, but never accepted.
        """
        [[decision]] = self.decide([self.job(document_of(image), self.questions([question], field))])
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
        asked = self.questions([questions] if isinstance(questions, str) else questions)
        fields = {each.kind.field for each in asked}
        if questions and any(fields & {*own.fields} and {*own.fields} - fields for own in self.certificate.claims):
            log.warning("The certificate is for several fields together; for one on its own, fit with --per_field")
        documents = find_documents([paths] if isinstance(paths, Path | str) else paths)
        if separate_pages:
            documents = (page for document in documents for page in document.separated())
        jobs = (self.job(document, asked, separate_pages=separate_pages) for document in documents)
        decided = self.decide(job.without(skip) if skip else job for job in jobs)
        return (decision for own in decided for decision in own)

    def questions(self, texts: Sequence[str] = (), field: str | None = None) -> list[Asked]:
        """These, or else all that the gate words itself."""
        own = (each for each in self.record.questions if each.text is not None)
        return [self._asked(self._checked(text), field) for text in texts] or [
            Asked(each, each.text or "", None if each.everywhere else NOT_EVERYWHERE) for each in own
        ]

    def job(self, document: Document, asked: Sequence[Asked], *, separate_pages: bool = False) -> DocumentJob:
        """A table's row may bring a question in place of those that are `asked`."""
        identity = self.identity(separate_pages=separate_pages)
        if not (asked := [self._asked(document.question, document.field)] if document.question else asked):
            unasked = Decision.unanswered(document, OTHER, "", identity)
            return DocumentJob(document._replace(media=NO_QUESTION), [(self.record.questions[0], unasked)])
        blanks = (Decision.unanswered(document, each.kind.field, each.text, identity) for each in asked)
        pairs = zip(asked, blanks, strict=True)
        return DocumentJob(
            document, [(each.kind, replace(own, cause=each.cause, type=each.kind.type)) for each, own in pairs]
        )

    def decide(self, jobs: Iterable[DocumentJob]) -> Iterator[list[Decision]]:
        """The decisions of each job that asks anything, in order."""
        return ([*map(self._judged, decisions)] for decisions in self.reader.read(jobs))

    def warm_up(self) -> None:
        """Loads the model now, and not on the first question."""
        self.backends.use(self.backends.stage(self.backends.main, GREEDY)).load()

    def close(self) -> None:
        self.reader.close()

    def _checked(self, text: str) -> str:
        if not text.strip():
            raise HarnessError("the question is empty")
        if normalize(text) in self._kinds.keys() - self._named.keys():
            raise HarnessError(
                f"{text!r} is worded per document; give a table with the columns image, question and field"
            )
        return text

    def _asked(self, text: str, field: str | None = None) -> Asked:
        if known := self._named.get(normalize(text)):
            alike = {normalize(each.field): each for each in self.record.questions if each.text == known.text}
            own = alike.get(normalize(text)) or alike.get(normalize(field or ""))
            unclear = not own and len(alike) > 1 and not self.certificate.is_one_claim
            return Asked(own or known, known.text or text, SEVERAL_FIELDS if unclear else None)
        if kind := self._kinds.get(normalize(field or OTHER)) or self._kinds.get(OTHER):
            return Asked(kind, text)
        like = max(self._kinds.values() or self.record.questions, key=lambda each: each.decoding.max_new_tokens)
        if not field and not self._named and self.certificate.is_one_claim:  # all were certified together
            return Asked(like.model_copy(update={"field": OTHER, "type": TEXT}), text)
        return Asked(like.model_copy(update={"field": field or text, "type": TEXT}), text, UNCERTIFIED)

    def _judged(self, decision: Decision) -> Decision:
        if decision.answer is None:
            return decision
        if self.void or decision.confidence is None:
            return replace(decision, cause=self.void)
        if decision.cause not in (UNCERTIFIED, NOT_EVERYWHERE, SEVERAL_FIELDS):
            self.drift.add(decision.field, decision.confidence)
        if decision.cause or (threshold := self.certificate.threshold(decision.field)) is None:
            return replace(decision, cause=decision.cause or UNCERTIFIED)
        accepted = decision.confidence >= threshold
        drawn = unit_hash("audit", decision.gate, decision.sha256, decision.own_page) < self.audit_share
        is_new = (decision.sha256 or "")[:SEEN_DIGITS] not in self._seen
        return replace(decision, accepted=accepted, certified=True, audit=accepted and drawn and is_new)
