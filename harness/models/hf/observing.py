"""Which replies to one question are read again, and the evidence that each yields."""

from collections import defaultdict
from typing import Any

from harness.core.candidates import Candidate, Candidates, ForcedState, at_depths
from harness.core.evidence import AttentionMap, Features, HiddenStates, Internal, Need, Reply
from harness.models.base import Outcome
from harness.models.chat import Chat
from harness.models.hf.recorder import Recorder

Tokens = tuple[int, ...]
Written = tuple[Tokens, Tokens]
"""A reply's reasoning, and its answer."""


class Observation:
    """Equal tokens are read once, whatever needs them."""

    def __init__(self, chat: Chat, outcome: Outcome, boxes: Features | None) -> None:
        self.chat, self.outcome = chat, outcome
        self.per_candidate = {HiddenStates(), *([] if boxes is None else [AttentionMap()])}
        wanted: dict[Written, set[Need[Any]]] = defaultdict(set)
        for need in outcome.request.needs:
            match need:
                case Internal():
                    wanted[_written(outcome.reply)].add(need)
                case ForcedState():
                    wanted[self._forced(need)].add(HiddenStates())
                case Candidates():
                    for reply in self._distinct(need):
                        wanted[_written(reply)] |= self.per_candidate
        self.recorders = {written: Recorder(needs, boxes) for written, needs in wanted.items()}

    def readings(self) -> list[tuple[Written, Recorder]]:
        return list(self.recorders.items())

    def finish(self) -> None:
        """Fills in the outcome, once the recorders have been shown their replies."""
        seen, values = {written: recorder.values() for written, recorder in self.readings()}, self.outcome.values
        for need in self.outcome.request.needs:
            match need:
                case Internal():
                    values[need] = seen[_written(self.outcome.reply)][need]
                case ForcedState():
                    values[need] = at_depths(seen[self._forced(need)][HiddenStates()])
                case Candidates():
                    values[need] = tuple(Candidate.of(reply, seen[_written(reply)]) for reply in self._distinct(need))

    def _forced(self, need: ForcedState) -> Written:
        """It follows the greedy reply's reasoning, so that the two can be compared."""
        return self.outcome.reply.reasoning, self.chat.as_reply(
            need.text, self.outcome.request.prompt.decoding.max_new_tokens
        )

    def _distinct(self, need: Candidates) -> list[Reply]:
        """So far the need's value is its samples."""
        replies: dict[Tokens, Reply] = {}
        for reply in (self.outcome.reply, *self.outcome.values[need]):
            replies.setdefault(reply.tokens, reply)
        return list(replies.values())


def _written(reply: Reply) -> Written:
    return reply.reasoning, reply.tokens
