"""Which replies to one question are read again, and the evidence that each yields."""

from collections import defaultdict
from typing import Any

from harness.core.candidates import Candidate, Candidates, ForcedState, at_depths
from harness.core.evidence import AttentionMap, Features, HiddenStates, Internal, Need, Reply
from harness.models.base import Outcome
from harness.models.chat import Chat
from harness.models.hf.recorder import Recorder

Tokens = tuple[int, ...]


class Observation:
    """Equal tokens are read once, whatever needs them."""

    def __init__(self, chat: Chat, outcome: Outcome, boxes: Features | None) -> None:
        self.chat, self.outcome = chat, outcome
        self.per_candidate = {HiddenStates(), *([] if boxes is None else [AttentionMap()])}
        wanted: dict[Tokens, set[Need[Any]]] = defaultdict(set)
        for need in outcome.request.needs:
            match need:
                case Internal():
                    wanted[outcome.reply.tokens].add(need)
                case ForcedState():
                    wanted[self._forced(need)].add(HiddenStates())
                case Candidates():
                    for reply in self._distinct(need):
                        wanted[reply.tokens] |= self.per_candidate
        self.recorders = {tokens: Recorder(needs, boxes) for tokens, needs in wanted.items()}

    def readings(self) -> list[tuple[Tokens, Recorder]]:
        return list(self.recorders.items())

    def finish(self) -> None:
        """Fills in the outcome, once the recorders have been shown their replies."""
        seen, values = {tokens: recorder.values() for tokens, recorder in self.readings()}, self.outcome.values
        for need in self.outcome.request.needs:
            match need:
                case Internal():
                    values[need] = seen[self.outcome.reply.tokens][need]
                case ForcedState():
                    values[need] = at_depths(seen[self._forced(need)][HiddenStates()])
                case Candidates():
                    values[need] = tuple(Candidate.of(reply, seen[reply.tokens]) for reply in self._distinct(need))

    def _forced(self, need: ForcedState) -> Tokens:
        return self.chat.as_reply(need.text, self.outcome.request.prompt.decoding.max_new_tokens)

    def _distinct(self, need: Candidates) -> list[Reply]:
        """So far the need's value is its samples."""
        replies: dict[Tokens, Reply] = {}
        for reply in (self.outcome.reply, *self.outcome.values[need]):
            replies.setdefault(reply.tokens, reply)
        return list(replies.values())
