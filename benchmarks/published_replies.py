"""Puts a published table's replies in the evidence store, so that a method which runs the model can join that table.

python -m benchmarks.published_replies configs/published/zoom.yaml configs/published/sets/funsd.yaml bundles/main.zip

Where two tokens nearly tie, rounding decides between them, so a few greedy replies differ from one machine to the next.
A bundle holds no text, but it has each token's log-probability and entropy. This searches the near ties for the reply
that has those figures. The store changes only once all the replies have the table's fingerprint.
"""

import argparse
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from harness.core.calls import Features, Read, Reply
from harness.core.errors import HarnessError
from harness.core.example import Prompt
from harness.core.needs import GREEDY, Capture, Context, Need, Steps
from harness.core.result import Fingerprints
from harness.evaluate import RunConfig
from harness.evaluate.bundle_file import BundleFile
from harness.evaluate.config import open_run
from harness.evaluate.dataset import EvalSet, answer_and_label, label_replies
from harness.evaluate.results import Anonymizer, facts_of
from harness.evaluate.text_free.reading import open_text_free
from harness.evidence import Collector
from harness.evidence.store import EntrySource, MemoryStore
from harness.models.chat import Chat
from harness.models.decoding import SequenceState

NEAR_TIE = 1.0
"""In nats. Rounding in bfloat16 can move the gap between two tokens by more than half of that."""
BEAM = 3
MARGIN = 0.5
"""The beam drops a reply whose squared distance exceeds the best one's by this."""
LEAST_ENTROPY = 1e-4
BATCH = 4
LEAST_SEARCHED, SEARCHED_SHARE = 40, 0.1
"""Of the replies, from the farthest on, before the search gives up."""


class Token(NamedTuple):
    id: int
    logprob: float
    entropy: float


@dataclass(frozen=True)
class LikeliestTokens(Capture):
    """[tokens, BEAM, 3]: the fields of `Token` for the likeliest ones at each step."""

    def logits(self, logprobs: torch.Tensor) -> torch.Tensor:
        top, entropy = logprobs.topk(BEAM), torch.special.entr(logprobs.exp()).sum(1, keepdim=True)
        return torch.stack([top.indices.float(), top.values, entropy.expand_as(top.values)], dim=2)


@dataclass(frozen=True)
class Nearest(Need[Features]):
    """[tokens, 3]: of the replies that are greedy but for near ties, the one whose figures are nearest to these."""

    figures: tuple[tuple[float, float], ...]
    end_tokens: tuple[int, ...]
    truncated: bool
    draft: tuple[int, ...] = ()
    """A guess at the tokens. One pass gives the figures of all the steps that follow it."""

    per_question = True

    @property
    def requires(self) -> set[str]:
        return {"logits"}

    def collect(self, context: Context) -> Steps[Features]:
        beam: list[tuple[Token, ...]] = [()]
        likeliest: dict[tuple[int, ...], Features] = {}
        for at in range(len(self.figures)):
            if drafts := [(*ids, *self.draft[at:], 0) for ids in map(_ids, beam) if ids not in likeliest]:
                read = yield [Read(Reply("", draft), LikeliestTokens()) for draft in drafts]
                for draft, seen in zip(drafts, read, strict=True):
                    likeliest |= {draft[:step]: tokens for step, tokens in enumerate(seen.logits[at:], at)}
            beam = self._best([(*own, token) for own in beam for token in _ties(likeliest[_ids(own)])])
        return np.array(beam[0], np.float32)

    def _best(self, starts: list[tuple[Token, ...]]) -> list[tuple[Token, ...]]:
        best = sorted([own for own in starts if not self._ends_wrongly(own)] or starts, key=self._distance)[:BEAM]
        return [own for own in best if self._distance(own) < self._distance(best[0]) + MARGIN]

    def _ends_wrongly(self, tokens: Sequence[Token]) -> bool:
        """A final full stop often ties with the end token, and the figures cannot tell which of them came."""
        last = None if self.truncated else len(self.figures) - 1
        return any((token.id in self.end_tokens) != (at == last) for at, token in enumerate(tokens))

    def _distance(self, tokens: Sequence[Token]) -> float:
        return float(np.square(_differences(np.array(tokens)[:, 1:], self.figures[: len(tokens)])).sum())


def _ids(tokens: Sequence[Token]) -> tuple[int, ...]:
    return tuple(token.id for token in tokens)


def _ties(likeliest: Features) -> Iterator[Token]:
    tokens = [Token(int(number), logprob, entropy) for number, logprob, entropy in likeliest.tolist()]
    return (each for each in tokens if each.logprob > tokens[0].logprob - NEAR_TIE)


def _differences(figures: ArrayLike, others: ArrayLike) -> Features:
    """Also of the entropies' logarithms. Where the model is sure of what follows, only those show another token."""
    both = np.array([figures, others], np.float32)
    own, theirs = np.dstack([both, np.log(both[..., 1] + LEAST_ENTROPY)])
    return np.asarray(own - theirs)


def figures_of(reply: Reply) -> tuple[tuple[float, float], ...]:
    return tuple(zip(reply.logprobs or (), reply.entropies or (), strict=True))


def distance(reply: Reply, other: Reply) -> float:
    own, theirs = figures_of(reply), figures_of(other)
    return float(np.abs(_differences(own, theirs)).max()) if len(own) == len(theirs) else math.inf


def restore(config: RunConfig, bundle: Path) -> int:
    """For the config's one task. Returns how many replies it changed."""
    context = open_run(config)
    collector, [variant] = context.collector, context.tasks.values()
    with closing(collector.backends):
        [own] = answer_and_label([variant], [], collector)
        fingerprints, published = _published(own, bundle)
        stored = dict(collector.replies)
        nearer = _nearer_replies(collector, published)
        while _fingerprints(own) != fingerprints:
            if (found := next(nearer, None)) is None:
                raise HarnessError("no replies with the published fingerprint were found, so none was changed")
            collector.replies |= found
            own = label_replies(variant, collector, [GREEDY], collector.errors).repeated()
    changed = [prompt for prompt, reply in stored.items() if collector.replies[prompt].text != reply.text]
    source = EntrySource(collector.backend.name, GREEDY.kind)
    for prompt in changed:
        collector.store.put(collector.key(prompt, GREEDY), GREEDY.encode(collector.replies[prompt]), source)
    return len(changed)


def _fingerprints(own: EvalSet) -> Fingerprints:
    return facts_of(own, Anonymizer(own.variant.task), with_quality=False).fingerprints


def _published(own: EvalSet, bundle: Path) -> tuple[Fingerprints, dict[Prompt, Reply]]:
    """The fingerprints of the bundle's table of these questions, and its replies with no text."""
    context = open_text_free(BundleFile(bundle), RunConfig.from_flags({"methods": "token_prob"}))
    examples, anonymizer = _fingerprints(own).examples, Anonymizer(own.variant.task)
    for table, *_ in (context.answered or {}).values():
        if (facts := table.variant.facts) and facts.fingerprints.examples == examples:
            replies = {each.id: context.collector.replies[each.prompt] for each in table.examples}
            return facts.fingerprints, {each.prompt: replies[anonymizer.hashed(each.id)] for each in own.examples}
    raise HarnessError(f"{bundle.name} has no table of these questions")


def _nearer_replies(collector: Collector, published: Mapping[Prompt, Reply]) -> Iterator[dict[Prompt, Reply]]:
    """One at a time, for the stored replies that are farthest from their published figures."""
    distances = {prompt: distance(collector.replies[prompt], reply) for prompt, reply in published.items()}
    most = max(LEAST_SEARCHED, int(SEARCHED_SHARE * len(published)))
    farthest = sorted(published, key=lambda prompt: -distances[prompt])[:most]
    model: Any = collector.backend
    chat = Chat.load(model)
    for start in range(0, len(farthest), BATCH):
        found = _nearest(collector, chat, {prompt: published[prompt] for prompt in farthest[start : start + BATCH]})
        for prompt, reply in found.items():
            if reply.text != collector.replies[prompt].text and distance(reply, published[prompt]) < distances[prompt]:
                yield {prompt: reply}


def _nearest(collector: Collector, chat: Chat, published: Mapping[Prompt, Reply]) -> dict[Prompt, Reply]:
    searching = Collector(collector.backends, MemoryStore())
    ends = tuple(sorted(chat.end_tokens))
    needs = {
        prompt: Nearest(figures_of(reply), ends, reply.truncated, collector.replies[prompt].tokens)
        for prompt, reply in published.items()
    }
    if errors := searching.collect({prompt: [need] for prompt, need in needs.items()}):
        raise HarnessError(next(iter(errors.values())))
    return {prompt: _as_reply(searching.read(prompt, need), prompt, chat) for prompt, need in needs.items()}


def _as_reply(tokens: Features, prompt: Prompt, chat: Chat) -> Reply:
    sequence = SequenceState(chat, prompt.decoding)
    for number, logprob, entropy in tokens.tolist():
        sequence.add(int(number), logprob, entropy)
    return sequence.reply()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("config", "task", "bundle"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    try:
        replies = restore(RunConfig.from_flags({"tasks": str(args.task)}, args.config), args.bundle)
    except HarnessError as error:
        raise SystemExit(str(error)) from error
    print(f"The store has the published replies. Changed: {replies}.")
