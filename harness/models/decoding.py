"""Writes a chat model's replies and scores its options, whichever engine supplies the tokens."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Generic, Protocol

import numpy as np

from harness.core.calls import Features, Generate, Reply, ScoreOptions
from harness.core.errors import QuestionError
from harness.core.example import Decoding
from harness.core.text import UNFINISHED, answer_start, may_open_reasoning
from harness.models.chat import Chat, Turns
from harness.models.requests import OVERFLOW, Image, RequestState

FIRST_TOKEN = Decoding(max_new_tokens=1)
"""Enough to pass a follow-up's reasoning, or to see that it has none."""

State = RequestState[Any]


class Reasoning:
    """Follows a reply, token by token, to where its answer starts."""

    def __init__(self, chat: Chat, turns: Turns, room: int) -> None:
        """`room` is what the model's context has to spare beside the prompt and the answer."""
        self.chat = chat
        self.budget = max(min(chat.reasoning.max_reasoning_tokens, room), 0)
        self.opened = bool(chat.closing) and len(turns) % 2 == 1
        self.unfinished = self.opened
        self.length = 0
        """In tokens."""
        self.overlap = ""
        """The end of the closing mark, where one token holds both that and the start of the answer."""
        self._text, self._count, self._passed = "", 0, False

    @property
    def may_open(self) -> bool:
        return self._count <= self.budget and may_open_reasoning(self._text)

    def follow(self, token: int) -> None:
        if self._passed:
            return
        before = len(self._text)
        self._text += self.chat.spelling(token)
        self._count += 1
        start = answer_start(self._text, opened=self.opened)
        self.unfinished = start is None
        if start is None or 0 < start == len(self._text):
            self.length = self._count
        elif start:
            self.length, self.overlap, self._passed = self._count - 1, self._text[before:start].strip(), True

    def failure(self) -> str | None:
        if not self.unfinished and self.length <= self.budget:
            return None
        if self.length <= self.budget:
            return f"{UNFINISHED}: the model ended its turn there"
        if self.budget < self.chat.reasoning.max_reasoning_tokens:
            return f"{UNFINISHED} before the model's context was full; lower longest_edge or max_new_tokens"
        return f"{UNFINISHED} within {self.budget:,} tokens; raise max_reasoning_tokens in --model_args"


class SequenceState:
    """A reply being written. Temperature 0 is greedy. Its limit and stop strings apply after any `reasoning`."""

    def __init__(
        self, chat: Chat, decoding: Decoding, temperature: float = 0, seed: int = 0, reasoning: Reasoning | None = None
    ) -> None:
        self.chat, self.decoding, self.temperature, self.reasoning = chat, decoding, temperature, reasoning
        self.seed, self.random = seed, np.random.default_rng(seed)
        self.most_tokens = decoding.max_new_tokens + (reasoning.budget if reasoning else 0)
        self.tokens: list[int] = []
        self.logprobs: list[float] = []
        self.entropies: list[float] = []
        self.done = self._truncated = False
        self.refused: QuestionError | None = None
        """Why the engine would not write it."""
        self._start = 0
        self._end: int | None = None

    def blank_copy(self) -> "SequenceState":
        """To try tokens on, before this one has taken any."""
        return SequenceState(self.chat, self.decoding, self.temperature, self.seed, copy(self.reasoning))

    def add(self, token: int, logprob: float, entropy: float | None = None) -> None:
        """An answer may be over and yet go on for a few tokens, while they might still spell an opening mark."""
        self.tokens.append(token)
        self.logprobs.append(logprob)
        if entropy is not None:
            self.entropies.append(entropy)
        if reasoning := self.reasoning:
            reasoning.follow(token)
            if reasoning.length != self._start:
                self._start, self._end = reasoning.length, None
        ended = token in self.chat.end_tokens or not math.isfinite(logprob)
        if self._end is None:
            stopped = ended or self._met_stop_text()
            if stopped or len(self.tokens) - self._start >= self.decoding.max_new_tokens:
                self._end, self._truncated = len(self.tokens), not stopped
        over = self._end is not None and not (reasoning and reasoning.may_open)
        self.done = ended or over or (reasoning is not None and reasoning.length > reasoning.budget)

    def error(self) -> QuestionError | None:
        if self.refused or not all(map(math.isfinite, self.logprobs)):
            return self.refused or QuestionError(OVERFLOW)
        cause = self.reasoning.failure() if self.reasoning else None
        return QuestionError(cause) if cause else None

    def reply(self) -> Reply:
        answer = slice(self._start, self._end)
        text = self._text(self.tokens[answer])
        for stop in self.decoding.until:
            text = text.partition(stop)[0]
        return Reply(
            text.rstrip(),
            tuple(self.tokens[answer]),
            tuple(self.logprobs[answer]),
            tuple(self.entropies[answer]) if self.entropies else None,
            truncated=self._truncated,
            reasoning=tuple(self.tokens[: self._start]),
        )

    def before_answer(self) -> tuple[int, ...]:
        """The tokens after which another answer can stand in for this one."""
        overlap = self.chat.encode(self.reasoning.overlap) if self.reasoning else []
        return (*self.tokens[: self._start], *overlap)

    def _met_stop_text(self) -> bool:
        text = self._text(self.tokens[self._start :]) if self.decoding.until else ""
        return any(stop in text for stop in self.decoding.until)

    def _text(self, tokens: Sequence[int]) -> str:
        text = self.chat.decode([token for token in tokens if token not in self.chat.end_tokens]).lstrip()
        return text.removeprefix(self.reasoning.overlap if self.reasoning else "").lstrip()


@dataclass(frozen=True)
class Conversation(Generic[Image]):
    image: Image
    turns: Turns
    reasoning: tuple[int, ...] = ()
    """Tokens that the model has written since, and that are read as part of the prompt."""


class Decoder(Protocol[Image]):
    def room(self, conversation: Conversation[Image]) -> int:
        """How many more tokens the model's context holds."""

    def write(self, sequences: Sequence[tuple[Conversation[Image], SequenceState]]) -> None:
        """Continue each conversation until its sequence is done."""

    def score(self, replies: Sequence[tuple[Conversation[Image], Sequence[int]]]) -> Sequence[float | QuestionError]:
        """The log-probability that each conversation's reply opens with the given tokens."""


class ChatCalls:
    """Handles, for one round, the calls that read nothing inside the model."""

    def __init__(self, chat: Chat, decoder: Decoder[Any]) -> None:
        self.chat, self.decoder, self.room = chat, decoder, cache(decoder.room)

    def generate(self, calls: Sequence[tuple[State, Generate]]) -> list[Reply | QuestionError]:
        sequences = []
        for state, call in calls:
            conversation = Conversation(state.image, state.prompt.turns(call.question))
            seed = state.request.sample_seed(call.sample) if call.temperature else 0
            sequences.append((conversation, self._new(conversation, state.prompt.decoding, call.temperature, seed)))
        self.decoder.write(sequences)
        return [sequence.error() or sequence.reply() for _, sequence in sequences]

    def score(self, calls: Sequence[tuple[State, ScoreOptions]]) -> list[Features | QuestionError]:
        """Each conversation is first taken on to where the model is done with any reasoning."""
        asked = (Conversation(state.image, (state.prompt.text, call.reply.text, call.prompt)) for state, call in calls)
        self.decoder.write(sequences := [(each, self._new(each, FIRST_TOKEN)) for each in asked])
        options = [
            [] if sequence.error() else [*map(self.chat.spellings, call.options)]
            for (_, call), (_, sequence) in zip(calls, sequences, strict=True)
        ]
        replies = [
            (replace(conversation, reasoning=sequence.before_answer()), tokens)
            for (conversation, sequence), own in zip(sequences, options, strict=True)
            for spellings in own
            for tokens in spellings
        ]
        scores = iter(self.decoder.score(replies) if replies else ())
        return [
            sequence.error() or _by_option([[next(scores) for _ in spellings] for spellings in own])
            for (_, sequence), own in zip(sequences, options, strict=True)
        ]

    def _new(
        self, asked: Conversation[Any], decoding: Decoding, temperature: float = 0, seed: int = 0
    ) -> SequenceState:
        reasoning = Reasoning(self.chat, asked.turns, self.room(asked) - decoding.max_new_tokens)
        return SequenceState(self.chat, decoding, temperature, seed, reasoning)


def _by_option(scores: list[list[Any]]) -> Features | QuestionError:
    """An option has the probability of all its spellings."""
    errors = [score for own in scores for score in own if isinstance(score, QuestionError)]
    return errors[0] if errors else np.array([np.logaddexp.reduce(own) for own in scores], np.float32)
