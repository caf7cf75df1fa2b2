"""Finds which evidence the store lacks, and asks the model for that alone."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from harness.core.errors import HarnessError
from harness.core.evidence import GREEDY, Derived, Need, Reply
from harness.core.example import Prompt
from harness.core.hashing import digest
from harness.core.media import Media
from harness.core.progress import log, progress_bar
from harness.evidence.store import Store
from harness.models import Backend, Outcome, Request, Visit

Value = TypeVar("Value")


@dataclass(frozen=True)
class Collector:
    backend: Backend
    store: Store
    seed: int

    def collect(self, prompts: Iterable[Prompt], needs: Iterable[Need[Any]]) -> "Evidence":
        evidence = Evidence(self)
        distinct = list(dict.fromkeys(prompts))
        wanted = [need for need in dict.fromkeys((GREEDY, *needs)) if not isinstance(need, Derived)]
        requests = self._plan(evidence, distinct, wanted)
        if self.store.damaged:
            log.warning("%d damaged entries in the store will be collected again", len(self.store.damaged))
        log.info("Evidence: %d of %d questions are in the store", len(distinct) - len(requests), len(distinct))
        for stage in dict.fromkeys(map(self.backend.stage, wanted)):
            self._ask(evidence, stage, requests)
        return evidence

    def key(self, prompt: Prompt, need: Need[Any], reply: Reply | None = None) -> str:
        """Covers all that can change the value, down to the reply that it describes."""
        settings = self.backend.stage(need).settings()
        return digest(
            {name: value for name, value in settings.items() if prompt.media.video or name != "video"},
            prompt.identity(),
            need.identity(),
            self.seed if need.seeded else None,
            (reply.text, reply.tokens) if need.about_answer and reply else None,
        )

    def _plan(self, evidence: "Evidence", prompts: Sequence[Prompt], needs: Sequence[Need[Any]]) -> list[Request]:
        requests = []
        with progress_bar("Checking the store", len(prompts), "question") as bar:
            for prompt in prompts:
                if reply := self.store.get(self.key(prompt, GREEDY)):
                    evidence.replies[prompt] = reply
                if missing := tuple(need for need in needs if not self._has(prompt, need, reply)):
                    requests.append(Request(prompt, missing, reply, self.seed))
                bar.update()
        return requests

    def _has(self, prompt: Prompt, need: Need[Any], reply: Reply | None) -> bool:
        if need == GREEDY or (need.about_answer and reply is None):
            return reply is not None
        return self.store.get(self.key(prompt, need, reply)) is not None

    def _ask(self, evidence: "Evidence", stage: Backend, requests: Sequence[Request]) -> None:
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
        with closing(stage), progress_bar(title, sum(map(len, by_media.values())), "question") as bar:
            for outcomes in batches:
                for outcome in outcomes:
                    self._keep(evidence, outcome)
                bar.update(len(outcomes))

    def _keep(self, evidence: "Evidence", outcome: Outcome) -> None:
        prompt = outcome.request.prompt
        if outcome.error is not None:
            evidence.errors[prompt] = outcome.error
            return
        reply = evidence.replies[prompt] = outcome.request.reply or outcome.values[GREEDY]
        for need, value in outcome.values.items():
            self.store.put(self.key(prompt, need, reply), value)


@dataclass
class Evidence:
    """What was collected. Only the greedy replies are held in memory."""

    collector: Collector
    replies: dict[Prompt, Reply] = field(default_factory=dict)
    errors: dict[Prompt, str] = field(default_factory=dict)

    def read(self, prompt: Prompt, need: Need[Value]) -> Value:
        reply, store = self.replies[prompt], self.collector.store
        value: Any = reply
        if isinstance(need, Derived):
            value = need.of(reply)
        elif need != GREEDY:
            value = store.get(self.collector.key(prompt, need, reply))
        if value is None:
            raise HarnessError(f"evidence in {store.folder} was removed or damaged during the run; run again")
        return value  # type: ignore[no-any-return]
