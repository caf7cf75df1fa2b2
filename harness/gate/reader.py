"""Answers questions on new documents, in batches, for any number of threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from threading import RLock
from typing import Any, NamedTuple

from harness.core.errors import one_line
from harness.core.example import Example, Prompt
from harness.core.media import Media
from harness.core.method import Answers, Method, Pick
from harness.core.needs import GREEDY, Need
from harness.core.progress import log
from harness.evaluate.dataset import read_values
from harness.evidence import Backends, Collector, MemoryStore, Store
from harness.gate.answers import Answer, best_of, on_page, pages_to_ask, picks_of
from harness.gate.decisions import Decision
from harness.gate.familiarity import Familiarity
from harness.gate.inputs import Document
from harness.gate.pages import MOST_PAGES, Page, read_documents
from harness.gate.questions import Question
from harness.scoring import Labeller

FIRST_DOCUMENTS = 8
QUESTIONS_AT_ONCE = 256
"""About so many have their evidence in memory at one time, counting each page."""


class DocumentJob(NamedTuple):
    document: Document
    asked: Sequence[tuple[Question, Decision]]
    """Each decision is unanswered, with any cause that is known before the model is asked."""

    def without(self, skip: Callable[[Decision], bool]) -> "DocumentJob":
        return self._replace(asked=[(kind, decision) for kind, decision in self.asked if not skip(decision)])


class _Plan(NamedTuple):
    job: DocumentJob
    pages: Sequence[Page]
    examples: Sequence[Sequence[Example]]
    """For each question, one on each page."""
    failure: str | None = None

    @property
    def prompts(self) -> list[Prompt]:
        return [example.prompt for own in self.examples for example in own]


class GateReader:
    def __init__(
        self, backends: Backends, method: Method | None, familiarity: Familiarity | None, *, may_fail: bool = False
    ) -> None:
        """If the method `may_fail`, as a void gate's may, the model's answers are given all the same."""
        self.backends, self.method, self.familiarity, self.may_fail = backends, method, familiarity, may_fail
        self.backends.keep_loaded = True
        self.store: Store | None = None
        """Without one, nothing is kept."""
        self.needs: list[Need[Any]] = []
        self.add_needs([GREEDY, *(method.needs_on(train=False) if method else ())])
        self._labeller = Labeller("exact")  # only its extraction is used
        self._lock = RLock()

    def add_needs(self, needs: Iterable[Need[Any]]) -> None:
        """Those that the model can serve."""
        self.needs += [need for need in needs if need not in self.needs and not self._collector().refusal(need)]

    def read(self, jobs: Iterable[DocumentJob]) -> Iterator[list[Decision]]:
        """A job's decisions come once it and all before it have their evidence. None is accepted yet.

        Threads take turns by the document, and none holds the model while its caller is busy.
        """
        for batch in _batches(job for job in jobs if job.asked):
            steps = self._read(batch)
            while True:
                with self._lock:
                    decisions = next(steps, None)
                if decisions is None:
                    break
                yield decisions

    def close(self) -> None:
        with self._lock:
            self.backends.close()

    def _collector(self) -> Collector:
        collector = Collector(self.backends, self.store or MemoryStore(), self.method.seed if self.method else 0)
        collector.quiet = True
        return collector

    def _read(self, batch: Sequence[DocumentJob]) -> Iterator[list[Decision]]:
        collector, done = self._collector(), set[Prompt | None]()
        documents = read_documents(collector, (own for job in batch if isinstance(own := job.document.media, Media)))
        waiting = deque(self._plan(job, documents) for job in batch)
        for prompt in chain([None], collector.stream({own: self.needs for plan in waiting for own in plan.prompts})):
            done.add(prompt)
            while waiting and done.issuperset(waiting[0].prompts):
                yield self._decisions(waiting.popleft(), collector)

    def _plan(self, job: DocumentJob, documents: Mapping[Media, list[Page] | str]) -> _Plan:
        media, check = job.document.media, self.familiarity
        if isinstance(pages := media if isinstance(media, str) else documents[media], str):
            return _Plan(job, (), [()] * len(job.asked), pages)
        pages = (
            pages_to_ask([*map(check.checked, pages)], check.most_pages) if check else pages_to_ask(pages, MOST_PAGES)
        )
        return _Plan(
            job, pages, [[kind.example(page.media, own.question) for page in pages] for kind, own in job.asked]
        )

    def _decisions(self, plan: _Plan, collector: Collector) -> list[Decision]:
        """A question fails if it does on any page, since that one may hold the answer."""
        errors = ([collector.errors.get(example.prompt) for example in own] for own in plan.examples)
        failures = [next(filter(None, own), plan.failure) for own in errors]
        examples = [each for own, failure in zip(plan.examples, failures, strict=True) if not failure for each in own]
        evidence = {need: read_values(collector, examples, need, self._extract) for need in self.needs}
        picks, decisions = iter(self._picks(Answers([each.question for each in examples], evidence))), []
        for (kind, decision), failure in zip(plan.job.asked, failures, strict=True):
            answer: Answer | str = failure or best_of([on_page(next(picks), page, kind.type) for page in plan.pages])
            decisions.append(decision.answered(answer, plan.job.document))
        return decisions if self.method else [replace(decision, confidence=None) for decision in decisions]

    def _extract(self, example: Example, reply: str) -> str:
        return str(self._labeller.extract([(example, reply)])[0])

    def _picks(self, answers: Answers) -> Sequence[Pick]:
        try:
            if self.method:
                return picks_of(self.method, answers)
        except Exception as error:
            if not self.may_fail:
                raise
            log.warning("The method gives no confidences until the gate is fitted again: %s", one_line(error))
            self.method = None
        return [Pick(reply, 0.0) for reply in answers.replies]


def _batches(jobs: Iterable[DocumentJob]) -> Iterator[list[DocumentJob]]:
    """They start small, so that decisions come soon, and grow, so that the model seldom waits for the next."""
    batch, questions, documents = [], 0, FIRST_DOCUMENTS
    for job in jobs:
        batch.append(job)
        questions += len(job.asked) * job.document.pages
        if questions >= QUESTIONS_AT_ONCE or len(batch) == documents:
            yield batch
            batch, questions, documents = [], 0, max(2 * len(batch), FIRST_DOCUMENTS)
    yield batch
