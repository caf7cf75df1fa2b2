"""One round of questions: write the replies, look inside the greedy one, then ask about it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from harness.core.evidence import GREEDY, FollowUp, Greedy, Internal, Need, Reply, Reprompt, Samples
from harness.models.base import Outcome, Request
from harness.models.chat import Chat
from harness.models.hf.recorder import Recorder
from harness.models.hf.runner import Conversation, Runner
from harness.models.hf.sampling import Draft


class Questioning:
    def __init__(self, chat: Chat, runner: Runner[Any], asked: Sequence[tuple[Any, Request]]) -> None:
        self.chat, self.runner = chat, runner
        self.asked = [(Conversation(scene, (request.prompt.text,)), Outcome(request)) for scene, request in asked]

    def run(self) -> list[Outcome]:
        for step in (self._check_room, self._write, self._observe, self._follow_up):
            step()
            for _, outcome in self._live():
                if not all(map(_finite, outcome.values.values())):
                    outcome.error = "the model's numbers overflowed; try dtype=bfloat16 or dtype=float32"
        return [outcome for _, outcome in self.asked]

    def _live(self) -> list[tuple[Conversation[Any], Outcome]]:
        return [(talk, outcome) for talk, outcome in self.asked if outcome.error is None]

    def _check_room(self) -> None:
        for talk, outcome in self.asked:
            prompt = outcome.request.prompt
            if (excess := prompt.decoding.max_new_tokens - self.runner.room(talk)) > 0:
                outcome.error = (
                    f"{prompt.media.name}: prompt and reply exceed the model's context by {excess:,} tokens; "
                    "lower longest_edge or max_new_tokens"
                )

    def _write(self) -> None:
        plans = [
            (outcome, need, drafts)
            for talk, outcome in self._live()
            for need in outcome.request.needs
            if (drafts := list(self._drafts(talk, outcome.request, need)))
        ]
        self.runner.write([pair for *_, drafts in plans for pair in drafts])
        for outcome, need, drafts in plans:
            replies = tuple(draft.reply() for _, draft in drafts)
            outcome.values[need] = replies if isinstance(need, Samples) else replies[0]

    def _drafts(
        self, talk: Conversation[Any], request: Request, need: Need[Any]
    ) -> Iterator[tuple[Conversation[Any], Draft]]:
        decoding = request.prompt.decoding
        match need:
            case Greedy():
                yield talk, Draft(self.chat, decoding)
            case Reprompt():
                yield Conversation(talk.scene, (need.ask(request.prompt.text),)), Draft(self.chat, decoding)
            case Samples(count, temperature):
                for index in range(count):
                    yield talk, Draft(self.chat, decoding, temperature, request.sample_seed(index))

    def _observe(self) -> None:
        plans = [
            (talk, outcome, Recorder(needs))
            for talk, outcome in self._live()
            if (needs := [need for need in outcome.request.needs if isinstance(need, Internal)])
        ]
        self.runner.observe([(talk, _greedy(outcome).tokens, recorder) for talk, outcome, recorder in plans])
        for _, outcome, recorder in plans:
            outcome.values.update(recorder.values())

    def _follow_up(self) -> None:
        replies, places = [], []
        for row, (talk, outcome) in enumerate(live := self._live()):
            for need in (need for need in outcome.request.needs if isinstance(need, FollowUp)):
                second = Conversation(talk.scene, (*talk.turns, _greedy(outcome).text, need.prompt))
                for index, option in enumerate(need.options):
                    for tokens in self.chat.spellings(option):
                        replies.append((second, tokens))
                        places.append((row, need, index))
        spellings = defaultdict(list)
        for place, logprob in zip(places, self.runner.score(replies) if replies else (), strict=True):
            spellings[place].append(logprob)
        for (row, need, index), logprobs in spellings.items():
            values = live[row][1].values.setdefault(need, np.empty(len(need.options), np.float32))
            values[index] = np.logaddexp.reduce(logprobs)


def _greedy(outcome: Outcome) -> Reply:
    reply: Reply = outcome.request.reply or outcome.values[GREEDY]
    return reply


def _finite(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_finite, value))
    return bool(np.isfinite((value.logprobs or ()) if isinstance(value, Reply) else value).all())
