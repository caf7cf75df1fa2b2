"""Opens a batch of images, and makes their questions' calls together, in rounds of bounded size."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence, Sized
from dataclasses import replace
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np
import torch

from harness.core.calls import Captured, Embed, Features, Generate, Hooks, Read, Reply, ScoreOptions
from harness.core.errors import QuestionError
from harness.core.example import Decoding
from harness.core.needs import Need
from harness.models.chat import FIRST_TOKEN, Chat, Draft, Reasoning
from harness.models.hf.recorder import Recorder
from harness.models.hf.runner import Conversation, Runner
from harness.models.measuring import measure
from harness.models.requests import ImageRequests, Measurement, Outcome, Request, RequestState, complete

ROUND_TOKENS = 4096
"""The most that one image's replies may add up to in a round, unless one question needs more."""

Prepared = list[tuple[ImageRequests, Any]]
State = RequestState[Any]


class Engine:
    def __init__(self, chat: Chat, runner: Runner[Any], model: Any, capabilities: Collection[str]) -> None:
        self.chat, self.runner, self.model, self.capabilities = chat, runner, model, capabilities

    def prepare(self, image: ImageRequests) -> Sized:
        """Empty where no call will need the image."""
        needed = any(need.requires != {"embeddings"} for request in image.requests for need in request.needs)
        return self.runner.prepare(image.media) if needed else ()

    @torch.inference_mode()
    def work(self, batch: Prepared) -> Iterator[list[Outcome]]:
        needs = {need for image, _ in batch for request in image.requests for need in request.needs}
        image_states = any("image_states" in need.requires for need in needs)
        opened = iter(self.runner.open([own for _, own in batch if len(own)], image_states=image_states))
        scenes = [next(opened) if len(own) else None for _, own in batch]
        rounds = (self._rounds(image.requests, scene) for (image, _), scene in zip(batch, scenes, strict=True))
        for parts in zip_longest(*rounds, fillvalue=()):
            outcomes = _Round(self).run(states := [state for part in parts for state in part])
            for state in (state for state in states if state.outcome.error is None):
                state.outcome.costs = {need: self._measure(state, need) for need in state.request.timed}
            yield outcomes
            for scene in (scene for scene in scenes if scene is not None):
                self.runner.rewind(scene)

    def _rounds(self, requests: Sequence[Request], scene: Any) -> Iterator[list[State]]:
        reasons = self.chat.closing or self.chat.reasoning.thinking
        states: list[State] = []
        tokens = 0
        for state in (RequestState(request, self.capabilities, scene) for request in requests):
            replies = 2 + sum(isinstance(call, Generate) and call.temperature > 0 for call in state.pending())
            length = state.prompt.decoding.max_new_tokens + (self.chat.reasoning.max_reasoning_tokens if reasons else 0)
            if tokens and tokens + replies * length > ROUND_TOKENS:
                yield states
                states, tokens = [], 0
            states.append(state)
            tokens += replies * length
        yield states

    def _measure(self, state: State, need: Need[Any]) -> Measurement:
        """Collects one kind of evidence again, alone, from where the greedy answer leaves the cache."""
        reply = state.outcome.reply

        def answer() -> None:
            self.runner.rewind(state.image)
            self.runner.score([(Conversation(state.image, state.prompt.turns(), reply.reasoning), reply.tokens)])

        def collect() -> None:
            _Round(self).run([RequestState(state.outcome.alone(need), self.capabilities, state.image)])

        return measure(collect, str(self.model.device), prepare=answer)


class _Round:
    """Writes the replies, then looks inside them, then asks about them."""

    def __init__(self, engine: Engine) -> None:
        self.chat, self.runner, self.model = engine.chat, engine.runner, engine.model
        self._room = cache(self.runner.room)

    def run(self, states: Sequence[State]) -> list[Outcome]:
        for state in (state for state in states if state.image is not None):
            room = self._room(Conversation(state.image, state.prompt.turns()))
            if (excess := state.prompt.decoding.max_new_tokens - room) > 0:
                state.fail(
                    f"{state.prompt.media.name}: prompt and reply exceed the model's context by {excess:,} tokens; "
                    "lower longest_edge or max_new_tokens"
                )
        return complete(states, {Generate: self.generate, Read: self.read, ScoreOptions: self.score, Embed: self.embed})

    def generate(self, calls: Sequence[tuple[State, Generate]]) -> list[Reply | QuestionError]:
        drafts = [
            self._draft(
                Conversation(state.image, state.prompt.turns(call.question)),
                state.prompt.decoding,
                call.temperature,
                state.request.sample_seed(call.sample) if call.temperature else 0,
            )
            for state, call in calls
        ]
        self.runner.write(drafts)
        return [draft.error() or draft.reply() for _, draft in drafts]

    def read(self, calls: Sequence[tuple[State, Read]]) -> list[Captured]:
        """Equal tokens are read once, whatever needs them."""
        passes = [(state, call.reply.reasoning, self._tokens(state, call)) for state, call in calls]
        hooks: dict[tuple[State, tuple[int, ...], tuple[int, ...]], list[Hooks]] = defaultdict(list)
        for own, (_, call) in zip(passes, calls, strict=True):
            hooks[own].append(call.hooks)
        recorders = {own: Recorder(each, self.runner.boxes(own[0].image)) for own, each in hooks.items()}
        self.runner.observe(
            [
                (Conversation(state.image, state.prompt.turns(), reasoning), tokens, recorder)
                for (state, reasoning, tokens), recorder in recorders.items()
            ]
        )
        return [recorders[own].captured(call.hooks) for own, (_, call) in zip(passes, calls, strict=True)]

    def score(self, calls: Sequence[tuple[State, ScoreOptions]]) -> list[Features | QuestionError]:
        """Each conversation is first taken on to where the model is done with any reasoning."""
        drafts = [
            self._draft(Conversation(state.image, (state.prompt.text, call.reply.text, call.prompt)), FIRST_TOKEN)
            for state, call in calls
        ]
        self.runner.write(drafts)
        options = [
            [] if draft.error() else [*map(self.chat.spellings, call.options)]
            for (_, call), (_, draft) in zip(calls, drafts, strict=True)
        ]
        replies = [
            (replace(talk, reasoning=draft.before_answer()), tokens)
            for (talk, draft), own in zip(drafts, options, strict=True)
            for spellings in own
            for tokens in spellings
        ]
        logprobs = iter(self.runner.score(replies) if replies else ())
        return [
            draft.error() or np.array([np.logaddexp.reduce([next(logprobs) for _ in each]) for each in own], np.float32)
            for (_, draft), own in zip(drafts, options, strict=True)
        ]

    def embed(self, calls: Sequence[tuple[State, Embed]]) -> list[Features]:
        weights = self.model.get_input_embeddings().weight
        return [weights[self.chat.encode(call.text)].float().cpu().numpy() for _, call in calls]

    def _tokens(self, state: State, call: Read) -> tuple[int, ...]:
        if call.text is None:
            return call.reply.tokens
        return self.chat.as_reply(call.text, state.prompt.decoding.max_new_tokens)

    def _draft(
        self, talk: Conversation[Any], decoding: Decoding, temperature: float = 0, seed: int = 0
    ) -> tuple[Conversation[Any], Draft]:
        reasoning = Reasoning(self.chat, talk.turns, self._room(talk) - decoding.max_new_tokens)
        return talk, Draft(self.chat, decoding, temperature, seed, reasoning)
