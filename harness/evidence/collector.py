"""Finds which evidence the store lacks, and asks the model for that alone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, TypeVar

from harness.core.cost import TIMED_QUESTIONS, CostOf, Measurement
from harness.core.errors import HarnessError
from harness.core.evidence import GREEDY, Derived, Need, Reply
from harness.core.example import Prompt
from harness.core.media import Media
from harness.core.progress import log, progress_bar
from harness.core.reasoning import answer_start
from harness.evidence.keys import Keys, renewed_key
from harness.evidence.store import Store
from harness.models import Backend, Outcome, Request, Visit

UNSEEN_TOKENS = 3
"""A reply's text leaves out the white space at either end, and the token that ends it."""

Value = TypeVar("Value")
Wants = Mapping[Prompt, Iterable[Need[Any]]]
Timed = Iterable[tuple[Sequence[Prompt], Need[Any]]]
"""For each pair, a few of the prompts have the need's cost measured as it is collected."""


class Collector:
    def __init__(self, backend: Backend, store: Store, seed: int) -> None:
        self.backend, self.store, self.keys = backend, store, Keys(backend, seed)
        self.errors: dict[Prompt, str] = {}
        """Of all the rounds so far."""

    def collect(self, wants: Wants, timed: Timed = (), *, title: str | None = "Evidence") -> "Evidence":
        """The greedy reply is always collected. Without a `title` this is silent, and leaves the model loaded."""
        evidence = Evidence(self)
        requests = self._plan(evidence, wants)
        for prompts, need in timed:
            self._add_costs(requests, prompts, self.keys.source(need))
        if self.store.damaged:
            log.warning("%d damaged entries in the store will be collected again", len(self.store.damaged))
        if title and wants:
            log.info("%s: %d of %d questions are in the store", title, len(wants) - len(requests), len(wants))
        needs = dict.fromkeys(need for request in requests.values() for need in request.needs)
        for stage in dict.fromkeys(map(self.backend.stage, (GREEDY, *needs))):
            with closing(stage) if title else nullcontext():
                self._ask(evidence, stage, requests.values())
        return evidence

    def measurements(self, prompts: Iterable[Prompt], need: Need[Any]) -> list[Measurement]:
        """The first few that are stored for these prompts."""
        stored = (self.store.get(self.keys.of(prompt, CostOf(need))) for prompt in prompts)
        return list(islice(filter(None, stored), TIMED_QUESTIONS))

    def _plan(self, evidence: "Evidence", wants: Wants) -> dict[Prompt, Request]:
        requests = {}
        with progress_bar("Checking the store", len(wants), "question") as bar:
            for prompt, wanted in wants.items():
                if reply := self._stored_reply(prompt):
                    evidence.replies[prompt] = reply
                needs = dict.fromkeys(
                    self.keys.source(need) for need in (GREEDY, *wanted) if not isinstance(need, Derived)
                )
                if missing := tuple(need for need in needs if not self._has(prompt, need, reply)):
                    requests[prompt] = Request(prompt, missing, reply, self.keys.seed)
                bar.update()
        return requests

    def _stored_reply(self, prompt: Prompt) -> Reply | None:
        """One that holds reasoning is passed over, with all the evidence beside it, if there can be another."""
        reply = self.store.get(key := self.keys.of(prompt, GREEDY))
        if prompt in self.keys.renewed:
            return reply
        outdated = reply is not None and _holds_reasoning(reply)
        newer = self.store.get(renewed_key(key)) if outdated else None
        self.keys.renewed[prompt] = outdated and (newer is not None or self.backend.has_model)
        return newer if self.keys.renewed[prompt] else reply

    def _has(self, prompt: Prompt, need: Need[Any], reply: Reply | None) -> bool:
        if need == GREEDY or (need.about_answer and reply is None):
            return reply is not None
        return self.store.get(self.keys.of(prompt, need, reply)) is not None

    def _add_costs(self, requests: dict[Prompt, Request], prompts: Sequence[Prompt], need: Need[Any]) -> None:
        """A missing cost alone never loads the model."""
        asking = [prompt for prompt in dict.fromkeys(prompts) if prompt in requests and need in requests[prompt].needs]
        known = len(self.measurements(prompts, need)) if asking else TIMED_QUESTIONS
        for prompt in asking[: TIMED_QUESTIONS - known]:
            needs = (*requests[prompt].needs, CostOf(need))
            requests[prompt] = replace(requests[prompt], needs=tuple(dict.fromkeys(needs)))

    def _ask(self, evidence: "Evidence", stage: Backend, requests: Iterable[Request]) -> None:
        by_media: dict[Media, list[Request]] = defaultdict(list)
        for request in requests:
            needs = tuple(need for need in request.needs if self.backend.stage(need) is stage)
            if needs and request.prompt not in evidence.errors:
                own = replace(request, needs=needs, reply=evidence.replies.get(request.prompt))
                by_media[request.prompt.media].append(own)
        if not by_media:
            return
        batches = stage.collect(Visit(media, own) for media, own in by_media.items())
        title = f"Asking the model ({stage.settings()['backend']})"
        with progress_bar(title, sum(map(len, by_media.values())), "question") as bar:
            for outcomes in batches:
                for outcome in outcomes:
                    self._keep(evidence, outcome)
                bar.update(len(outcomes))

    def _keep(self, evidence: "Evidence", outcome: Outcome) -> None:
        """Costs are written first: after a kill, nothing would ask for them again."""
        prompt = outcome.request.prompt
        if outcome.error is not None:
            evidence.errors[prompt] = self.errors[prompt] = outcome.error
            return
        evidence.replies[prompt] = outcome.reply
        for need in sorted(outcome.values, key=lambda need: not isinstance(need, CostOf)):
            self.store.put(self.keys.of(prompt, need, outcome.reply), outcome.values[need])


def _holds_reasoning(reply: Reply) -> bool:
    """In its text, or in more log-probabilities than a server's text can have tokens."""
    most_tokens = len(reply.text.encode(errors="replace")) + UNSEEN_TOKENS
    return answer_start(reply.text) != 0 or (not reply.tokens and len(reply.logprobs or ()) > most_tokens)


@dataclass
class Evidence:
    """What was collected. Only the greedy replies are held in memory."""

    collector: Collector
    replies: dict[Prompt, Reply] = field(default_factory=dict)
    errors: dict[Prompt, str] = field(default_factory=dict)

    def if_stored(self, prompt: Prompt, need: Need[Value]) -> Value | None:
        return self.collector.store.get(self.collector.keys.of(prompt, need, self.replies[prompt]))

    def read(self, prompt: Prompt, need: Need[Value]) -> Value:
        reply, store = self.replies[prompt], self.collector.store
        value: Any = reply
        if isinstance(need, Derived):
            value = need.of(reply)
        elif need != GREEDY:
            value = self.if_stored(prompt, need)
        if value is None:
            raise HarnessError(f"evidence in {store.folder} was removed or damaged during the run; run again")
        return value  # type: ignore[no-any-return]
