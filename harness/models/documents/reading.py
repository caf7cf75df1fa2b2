"""One question that a document model has taken in, and the evidence that is drawn from it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

from harness.core.candidates import Alternatives, Candidate, Candidates, ForcedState, at_depths
from harness.core.evidence import GREEDY, AttentionMap, Features, HiddenStates, Internal, Need, Reply, Samples
from harness.models.base import Outcome, Request

Tokens = tuple[int, ...]
Draw = Callable[[int, float], Reply]
"""A sample, by its index and temperature."""


def observed(request: Request) -> set[Need[Any]]:
    """What is recorded of each reply that is read again."""
    needs: set[Need[Any]] = {HiddenStates(), *(need for need in request.needs if isinstance(need, Internal))}
    return needs | {AttentionMap()} if any(isinstance(need, Candidates) for need in request.needs) else needs


class Reading(ABC):
    @abstractmethod
    def reply(self, temperature: float = 0, seed: int = 0) -> Reply:
        """Temperature 0 is greedy."""

    @abstractmethod
    def force(self, text: str) -> Tokens:
        """The reply that says `text`, or comes closest to it."""

    @abstractmethod
    def observe(self, tokens: Tokens, needs: Collection[Need[Any]]) -> dict[Need[Any], Features]: ...

    def alternatives(self, count: int, draw: Draw) -> tuple[Reply, ...]:
        return tuple(draw(index, Samples().temperature) for index in range(count))

    def outcome(self, request: Request) -> Outcome:
        """Equal samples are drawn once, and equal replies observed once, whatever needs them."""
        outcome = Outcome(request, {GREEDY: self.reply()} if GREEDY in request.needs else {})
        draw = cache(lambda index, temperature: self.reply(temperature, request.sample_seed(index)))
        see = cache(lambda tokens: self.observe(tokens, observed(request)))
        for need in request.needs:
            match need:
                case Samples(count, temperature):
                    outcome.values[need] = tuple(draw(index, temperature) for index in range(count))
                case Alternatives(count):
                    outcome.values[need] = self.alternatives(count, draw)
                case Candidates(count):
                    distinct: dict[Tokens, Reply] = {}
                    for reply in (outcome.reply, *self.alternatives(count, draw)):
                        distinct.setdefault(reply.tokens, reply)
                    outcome.values[need] = tuple(Candidate.of(reply, see(reply.tokens)) for reply in distinct.values())
                case ForcedState(text):
                    outcome.values[need] = at_depths(see(self.force(text))[HiddenStates()])
                case Internal():
                    outcome.values[need] = see(outcome.reply.tokens)[need]
        return outcome
