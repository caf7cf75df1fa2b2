"""Feeds a runner batches of images that fit in memory, and makes their questions' calls in rounds of bounded size."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence, Sized
from functools import partial
from itertools import zip_longest
from typing import Any, Protocol

import torch

from harness.core.calls import Captured, Embed, Features, Generate, Hooks, Read, ScoreOptions
from harness.core.errors import HarnessError, QuestionError, out_of_memory
from harness.core.media import Media
from harness.core.progress import log
from harness.models.chat import Chat
from harness.models.checkpoint import LocalBackend
from harness.models.decoding import ChatCalls, Conversation, Decoder, State
from harness.models.hardware import release_memory, trim_heap
from harness.models.hf.capture import Recorder
from harness.models.requests import (
    Batch,
    Image,
    ImageRequests,
    Measurement,
    Outcome,
    Request,
    RequestState,
    complete,
    prefetched,
)
from harness.models.runtime import avoid_cudnn_attention, embeddings, measure

ROUND_TOKENS = 4096
"""The most that one image's replies may add up to in a round, unless one question needs more."""
AUTO_ON_CPU = 8
AUTO_ON_GPU = 16
AUTO_TOKENS = 32_768  # bounds the pixels that wait in the host's memory
GROW_AFTER = 8
PADDING_TOKENS = 8192


class Runner(Decoder[Image], Protocol[Image]):
    """What the engine asks of a loaded model."""

    @property
    def most_images(self) -> int | None:
        """In a batch, whatever the batch size."""

    def prepare(self, media: Media) -> Sized:
        """Decode and resize; the length is in tokens. This runs in another thread, while the model works."""

    def open(self, prepared: Sequence[Any], *, image_states: bool) -> list[Image]:
        """`image_states` says whether a recorder will ask for the image tokens' states."""

    def rewind(self, cached: Image) -> None:
        """Forget the conversations so far, and keep the image."""

    def boxes(self, cached: Image) -> Features | None:
        """[image tokens, 4]: where each looks, if that is known."""

    def observe(self, replies: Sequence[tuple[Conversation[Image], Sequence[int], Recorder]]) -> None:
        """Read each reply's tokens, and show its recorder the states and attention."""


class Engine:
    def __init__(self, chat: Chat, runner: Runner[Any], model: Any, backend: LocalBackend) -> None:
        self.chat, self.runner, self.model, self.backend = chat, runner, model, backend
        avoid_cudnn_attention()

    def collect(self, images: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        return Batcher(self).collect(images)

    def prepare(self, image: ImageRequests) -> Sized:
        """Empty where no call will need the image."""
        needed = any(need.requires != {"embeddings"} for request in image.requests for need in request.needs)
        return self.runner.prepare(image.media) if needed else ()

    @torch.inference_mode()
    def work(self, batch: Batch) -> Iterator[list[Outcome]]:
        needs = {need for image, _ in batch for request in image.requests for need in request.needs}
        image_states = any("image_states" in need.requires for need in needs)
        opened = iter(self.runner.open([own for _, own in batch if len(own)], image_states=image_states))
        caches = [next(opened) if len(own) else None for _, own in batch]
        rounds = (self._rounds(image.requests, cached) for (image, _), cached in zip(batch, caches, strict=True))
        for parts in zip_longest(*rounds, fillvalue=()):
            outcomes = self._complete(states := [state for part in parts for state in part])
            for state in states:
                state.outcome.add_costs(partial(self._measure, state))
            yield outcomes
            for cached in (cached for cached in caches if cached is not None):
                self.runner.rewind(cached)

    def _rounds(self, requests: Sequence[Request], cached: Any) -> Iterator[list[State]]:
        reasons = self.chat.closing or self.chat.reasoning.thinking
        states: list[State] = []
        tokens = 0
        for state in (RequestState(request, self.backend.capabilities, cached) for request in requests):
            replies = 2 + sum(isinstance(call, Generate) and call.temperature > 0 for call in state.pending())
            length = state.prompt.decoding.max_new_tokens + (self.chat.reasoning.max_reasoning_tokens if reasons else 0)
            if tokens and tokens + replies * length > ROUND_TOKENS:
                yield states
                states, tokens = [], 0
            states.append(state)
            tokens += replies * length
        yield states

    def _measure(self, state: State, request: Request) -> Measurement:
        """Collects one kind of evidence again, alone, from where the greedy answer leaves the cache."""
        reply = state.outcome.reply

        def answer() -> None:
            self.runner.rewind(state.image)
            self.runner.score([(Conversation(state.image, state.prompt.turns(), reply.reasoning), reply.tokens)])

        def collect() -> None:
            self._complete([RequestState(request, self.backend.capabilities, state.image)])

        return measure(collect, str(self.model.device), prepare=answer)

    def _complete(self, states: Sequence[State]) -> list[Outcome]:
        """Writes the replies, then looks inside them, then asks about them."""
        text = ChatCalls(self.chat, self.runner)
        for state in (state for state in states if state.image is not None):
            room = text.room(Conversation(state.image, state.prompt.turns()))
            if (excess := state.prompt.decoding.max_new_tokens - room) > 0:
                state.fail(
                    f"{state.prompt.media.name}: prompt and reply exceed the model's context by {excess:,} tokens; "
                    "lower longest_edge or max_new_tokens"
                )
        return complete(states, {Generate: text.generate, Read: self.read, ScoreOptions: text.score, Embed: self.embed})

    def read(self, calls: Sequence[tuple[State, Read]]) -> list[Captured | QuestionError]:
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

    def embed(self, calls: Sequence[tuple[State, Embed]]) -> list[Features]:
        return [embeddings(self.model, self.chat.encode(call.text)) for _, call in calls]

    def _tokens(self, state: State, call: Read) -> tuple[int, ...]:
        if call.text is None:
            return call.reply.tokens
        return self.chat.as_reply(call.text, state.prompt.decoding.max_new_tokens)


class Batcher:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.auto = engine, engine.backend.batch_size == "auto"
        self.size = engine.runner.most_images or engine.backend.images_per_batch(AUTO_ON_CPU, AUTO_ON_GPU)
        self.largest, self.fitted = self.size, 0

    def collect(self, images: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        for batch, failed in prefetched(images, self.engine.prepare, self._is_full):
            if failed:
                yield failed
            yield from self._work_through(batch)
            trim_heap()

    def _is_full(self, batch: Batch) -> bool:
        return len(batch) >= self.size or (self.auto and sum(len(prepared) for _, prepared in batch) >= AUTO_TOKENS)

    def _work_through(self, queue: Batch) -> Iterator[list[Outcome]]:
        """Out of memory halves the images in a batch, and then the questions of one image."""
        while queue:
            batch, queue = _similar(queue, self.size)
            unfinished = yield from self._attempt(batch)
            self.fitted = 0 if unfinished else self.fitted + 1
            if not unfinished:
                if self.fitted % GROW_AFTER == 0:  # one outsize input says little about the others
                    self.size = min(2 * self.size, self.largest)
                continue
            if not self.auto:
                raise HarnessError(f"out of memory at --batch_size {self.size}; use --batch_size auto")
            if len(batch) > 1:
                self.size = len(batch) // 2
                log.warning("Out of memory; going on with batches of %d", self.size)
                queue = unfinished + queue
                continue
            [(image, prepared)] = unfinished
            yield from self._alone(image, prepared)

    def _alone(self, image: ImageRequests, prepared: object) -> Iterator[list[Outcome]]:
        """An image whose requests, together, have run out of memory with nothing else in the batch."""
        if len(image.requests) == 1:
            yield image.failed(f"{image.media.name}: out of memory even alone; lower longest_edge or max_video_pixels")
            return
        middle = len(image.requests) // 2
        for half in (image.requests[:middle], image.requests[middle:]):
            for rest, _ in (yield from self._attempt([(ImageRequests(image.media, half), prepared)])):
                yield from self._alone(rest, prepared)

    def _attempt(self, batch: Batch) -> Generator[list[Outcome], None, Batch]:
        """Returns what was left when memory ran out."""
        finished: set[int] = set()
        try:
            for outcomes in self.engine.work(batch):
                finished.update(id(outcome.request) for outcome in outcomes)
                yield outcomes
        except (RuntimeError, MemoryError) as error:
            if not out_of_memory(error):
                raise
        else:
            return []
        release_memory()  # out here, since the traceback holds the batch's tensors
        left = [([each for each in image.requests if id(each) not in finished], image, own) for image, own in batch]
        return [(ImageRequests(image.media, requests), own) for requests, image, own in left if requests]


def _similar(queue: Batch, most: int) -> tuple[Batch, Batch]:
    """The first images, and the rest. The cache pads each to the longest, so one that would add much waits."""
    lengths = [len(prepared) for _, prepared in queue[:most]]
    while len(lengths) * max(lengths) - sum(lengths) > PADDING_TOKENS:
        lengths.pop()
    return queue[: len(lengths)], queue[len(lengths) :]
