"""Evidence by its key, a hash of all that can change it: what one model's questions have in a store."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import islice
from typing import Any, TypeVar

from harness.core.calls import Reply
from harness.core.errors import HarnessError
from harness.core.example import Prompt
from harness.core.hashing import digest
from harness.core.media import Media
from harness.core.needs import GREEDY, Earlier, Need, Tensors, decode_json, with_dependencies
from harness.core.text import answer_start
from harness.core.tuning import FineTuneJob
from harness.evidence.store import Store
from harness.models import Backend
from harness.models.requests import Measurement, Request, RequestState, complete

VIDEO, SMALL_IMAGES = frozenset({"video"}), frozenset({"small_images"})
SECTIONS = VIDEO | SMALL_IMAGES
"""Settings of a backend that bear on some media alone, and are in no other's key."""
TIMED_QUESTIONS, LEAST_TIMED, TIMED_SHARE = 30, 6, 0.02
"""A cost is measured on this share of a task's questions, within those limits."""
KEPT_BYTES, ENTRY_BYTES = 2**28, 2**10
"""The most evidence that stays in memory once read, and about what an entry takes beyond its arrays."""
UNSEEN_TOKENS = 3
"""A reply's text leaves out the white space at either end, and the token that ends it."""

Value = TypeVar("Value")


class Evidence(ABC):
    """The greedy replies are held in memory, and little else."""

    can_collect = True

    def __init__(self, backend: Backend, store: Store, seed: int) -> None:
        self.backend, self.store, self.seed = backend, store, seed
        self.replies: dict[Prompt, Reply] = {}
        self._kinds: dict[tuple[Need[Any], frozenset[str], bool], str] = {}
        self._kept: dict[tuple[Prompt, Need[Any]], Tensors] = {}
        self._room = KEPT_BYTES
        self._renewed: set[Prompt] = set()
        """Those whose evidence has new keys, as what is under the plain ones took reasoning for the answer."""

    @abstractmethod
    def maker(self, need: Need[Any]) -> dict[str, Any]:
        """The identity of whatever makes this kind of evidence."""

    def served_as(self, need: Need[Any]) -> Need[Any]:
        return need.served_as(self.backend.capabilities)

    def collected_for(self, needs: Iterable[Need[Any]]) -> list[Need[Any]]:
        """The stored kinds that these needs are served as, and made from."""
        served = with_dependencies(map(self.served_as, with_dependencies(needs)))
        return list(dict.fromkeys(self.served_as(need) for need in served if need.stored))

    def read(self, prompt: Prompt, need: Need[Value]) -> Value:
        value: Value
        if need == GREEDY:
            value = self.replies[prompt]  # type: ignore[assignment]
        elif not need.stored:
            state = RequestState(Request(prompt, (need,), earlier=self.earlier(prompt, [need])), (), None)
            value = complete([state], {})[0].values[need]
        elif (tensors := self.stored(prompt, need)) is None:
            raise HarnessError(f"evidence in {self.store.folder} was removed or damaged during the run; run again")
        else:
            value = need.decode(tensors)
        return value

    def stored(self, prompt: Prompt, need: Need[Any]) -> Tensors | None:
        """Every method and fold reads the same evidence, so what is read first stays in memory, up to a limit."""
        if (tensors := self._kept.get((prompt, need))) is None:
            tensors = self.store.get(self.key(prompt, need))
            if tensors and self._room > 0:
                self._kept[prompt, need] = tensors
                self._room -= ENTRY_BYTES + sum(each.nbytes for each in tensors.values())
        return tensors and dict(tensors)

    def has(self, prompt: Prompt, need: Need[Any]) -> bool:
        if need == GREEDY or (_describes_reply(need) and prompt not in self.replies):
            return prompt in self.replies
        return self.store.get(self.key(prompt, need)) is not None

    def earlier(self, prompt: Prompt, needs: Iterable[Need[Any]]) -> Earlier:
        return {each: self.read(prompt, each) for need in needs for each in need.after}

    def measurements(self, prompts: Iterable[Prompt], need: Need[Any]) -> list[Measurement]:
        """The first few that are stored for these prompts."""
        keys = dict.fromkeys if need.per_image else iter
        stored = map(self.store.get, keys(self.cost_key(prompt, need) for prompt in prompts))
        return [decode_json(tensors["record"]) for tensors in islice(filter(None, stored), TIMED_QUESTIONS)]

    def key(self, prompt: Prompt, need: Need[Any]) -> str:
        """It covers even the reply that the value describes, and the evidence that it was made from."""
        reply = self.replies.get(prompt) if _describes_reply(need) else None
        earlier = [self.key(prompt, each) for each in self.served_as(need).after]
        return self._key(self.kind_key(need, _sections(prompt.media)), prompt, need, reply, *earlier)

    def cost_key(self, prompt: Prompt, need: Need[Any]) -> str:
        return self._key(self.kind_key(need, _sections(prompt.media), cost=True), prompt, need, None)

    def adapter_key(self, job: FineTuneJob) -> str:
        sections = _sections(*(example.prompt.media for example in (*job.train, *job.validation)))
        return digest("adapter", self.kind_key(job.need, sections), job.identity())

    def kind_key(self, need: Need[Any], sections: frozenset[str] = frozenset(), *, cost: bool = False) -> str:
        """Of the need and its maker, of whose `SECTIONS` only these count. One adapter costs what another does."""
        if need.per_question and not cost:
            return digest(self.kind_key(GREEDY, sections), need.identity())
        if (need, sections, cost) not in self._kinds:
            served = self.served_as(need)
            maker = {name: value for name, value in self.maker(served).items() if name not in SECTIONS - sections}
            made = {"kind": "cost", "version": 1, "of": served.identity() | {"adapter": None}}
            seed = self.seed if served.seeded else None
            self._kinds[need, sections, cost] = (
                digest(maker, made, None) if cost else digest(maker, served.identity(), seed)
            )
        return self._kinds[need, sections, cost]

    def load_reply(self, prompt: Prompt) -> None:
        """One that holds reasoning is passed over, with all the evidence beside it, if there can be another."""
        reply = self._stored_reply(prompt)
        if reply and prompt not in self._renewed and _holds_reasoning(reply):
            self._renewed.add(prompt)
            if (newer := self._stored_reply(prompt)) or self.can_collect:
                reply = newer
            else:
                self._renewed.remove(prompt)
        if reply:
            self.replies[prompt] = reply

    def _stored_reply(self, prompt: Prompt) -> Reply | None:
        tensors = self.store.get(self.key(prompt, GREEDY))
        return GREEDY.decode(tensors) if tensors else None

    def _key(self, kind: str, prompt: Prompt, need: Need[Any], reply: Reply | None, *earlier: str) -> str:
        if need.per_image:
            return digest(kind, prompt.media.identity(), *earlier)
        words = (prompt.words, prompt.instruction) if self.backend.reads_words else None
        key = digest(kind, prompt.identity(), words, reply and (reply.text, reply.tokens), *earlier)
        key = digest(key, reply.reasoning) if reply and reply.reasoning else key
        return digest(key, "after reasoning") if prompt in self._renewed else key


def timed_among(questions: int) -> int:
    return min(max(int(TIMED_SHARE * questions), LEAST_TIMED), TIMED_QUESTIONS)


def _sections(*shown: Media) -> frozenset[str]:
    return frozenset("video" if media.video else "small_images" for media in shown if media.video or media.small)


def _describes_reply(need: Need[Any]) -> bool:
    return need.about_answer or GREEDY in need.after


def _holds_reasoning(reply: Reply) -> bool:
    """In its text, or in more log-probabilities than a server's text can have tokens."""
    most_tokens = len(reply.text.encode(errors="replace")) + UNSEEN_TOKENS
    return answer_start(reply.text) != 0 or (not reply.tokens and len(reply.logprobs or ()) > most_tokens)
