"""One round of questions: write the replies, look inside the greedy one, then ask about it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from harness.core.candidates import Candidates
from harness.core.evidence import FollowUp, Greedy, Need, Reprompt, Samples
from harness.core.example import Decoding
from harness.models.base import Outcome, Request
from harness.models.chat import FIRST_TOKEN, Chat, Draft, Reasoning
from harness.models.hf.observing import Observation
from harness.models.hf.runner import Conversation, Runner


class Questioning:
    def __init__(self, chat: Chat, runner: Runner[Any], asked: Sequence[tuple[Any, Request]]) -> None:
        self.chat, self.runner, self._room = chat, runner, cache(runner.room)
        self.asked = [(Conversation(scene, request.prompt.turns()), Outcome(request)) for scene, request in asked]

    def run(self) -> list[Outcome]:
        for step in (self._check_room, self._write, self._observe, self._follow_up):
            step()
            for _, outcome in self._live():
                outcome.check_numbers()
        return [outcome for _, outcome in self.asked]

    def _live(self) -> list[tuple[Conversation[Any], Outcome]]:
        return [(talk, outcome) for talk, outcome in self.asked if outcome.error is None]

    def _check_room(self) -> None:
        for talk, outcome in self.asked:
            prompt = outcome.request.prompt
            if (excess := prompt.decoding.max_new_tokens - self._room(talk)) > 0:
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
            outcome.error = outcome.error or next(filter(None, (draft.failure() for _, draft in drafts)), None)
            replies = tuple(draft.reply() for _, draft in drafts)
            outcome.values[need] = replies if isinstance(need, Samples | Candidates) else replies[0]

    def _drafts(
        self, talk: Conversation[Any], request: Request, need: Need[Any]
    ) -> Iterator[tuple[Conversation[Any], Draft]]:
        decoding = request.prompt.decoding
        match need:
            case Greedy():
                yield self._draft(talk, decoding)
            case Reprompt():
                yield self._draft(replace(talk, turns=request.prompt.turns(need.ask(request.prompt.text))), decoding)
            case Samples(count, temperature):
                for index in range(count):
                    yield self._draft(talk, decoding, temperature, request.sample_seed(index))
            case Candidates(count):  # the very samples of `Samples`, so the two share their work
                yield from self._drafts(talk, request, Samples(count))

    def _draft(
        self, talk: Conversation[Any], decoding: Decoding, temperature: float = 0, seed: int = 0
    ) -> tuple[Conversation[Any], Draft]:
        reasoning = Reasoning(self.chat, talk.turns, self._room(talk) - decoding.max_new_tokens)
        return talk, Draft(self.chat, decoding, temperature, seed, reasoning)

    def _observe(self) -> None:
        plans = [
            (talk, Observation(self.chat, outcome, self.runner.boxes(talk.scene))) for talk, outcome in self._live()
        ]
        self.runner.observe(
            [
                (replace(talk, reasoning=reasoning), tokens, recorder)
                for talk, plan in plans
                for (reasoning, tokens), recorder in plan.readings()
            ]
        )
        for _, plan in plans:
            plan.finish()

    def _follow_up(self) -> None:
        asked = self._second_turns()
        replies, places = [], []
        for row, (_, need, talk) in enumerate(asked):
            for index, option in enumerate(need.options):
                for tokens in self.chat.spellings(option):
                    replies.append((talk, tokens))
                    places.append((row, index))
        spellings = defaultdict(list)
        for place, logprob in zip(places, self.runner.score(replies) if replies else (), strict=True):
            spellings[place].append(logprob)
        for (row, index), logprobs in spellings.items():
            outcome, need, _ = asked[row]
            values = outcome.values.setdefault(need, np.empty(len(need.options), np.float32))
            values[index] = np.logaddexp.reduce(logprobs)

    def _second_turns(self) -> list[tuple[Outcome, FollowUp, Conversation[Any]]]:
        """Each follow-up's conversation, taken on to where the model is done with any reasoning."""
        plans = [
            (
                outcome,
                need,
                *self._draft(replace(talk, turns=(talk.turns[0], outcome.reply.text, need.prompt)), FIRST_TOKEN),
            )
            for talk, outcome in self._live()
            for need in outcome.request.needs
            if isinstance(need, FollowUp)
        ]
        self.runner.write([(talk, draft) for *_, talk, draft in plans])
        for outcome, *_, draft in plans:
            outcome.error = outcome.error or draft.failure()
        return [
            (outcome, need, replace(talk, reasoning=draft.before_answer()))
            for outcome, need, talk, draft in plans
            if outcome.error is None
        ]
