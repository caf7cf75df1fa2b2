"""What a backend is asked about one question, and the calls that it takes to answer."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NotRequired, TypedDict, TypeVar

import numpy as np

from harness.core.calls import Call, Captured, Generate, Reply
from harness.core.errors import HarnessError, QuestionError
from harness.core.example import Prompt
from harness.core.hashing import derive_seed
from harness.core.media import Media
from harness.core.needs import GREEDY, Context, Earlier, Need, replies_in

OVERFLOW = "the model's numbers overflowed; try dtype=bfloat16 or dtype=float32"

Image = TypeVar("Image")


class Measurement(TypedDict):
    """What one need costs for one question alone, once its greedy answer is written."""

    seconds: float
    hardware: str
    flops: NotRequired[int]
    peak_bytes: NotRequired[int]


@dataclass(frozen=True)
class Request:
    """The evidence that one question still lacks."""

    prompt: Prompt
    needs: tuple[Need[Any], ...]
    reply: Reply | None = None
    """The greedy reply, where it is known already."""
    seed: int = 0
    timed: tuple[Need[Any], ...] = ()
    """Those of the needs whose cost is to be measured."""
    earlier: Earlier = field(default_factory=dict, compare=False)

    def sample_seed(self, index: int) -> int:
        """Depends on the question and the sample alone, never on their place in a batch."""
        return derive_seed(self.seed, self.prompt.media.identity(), self.prompt.text, index)


@dataclass(frozen=True)
class ImageRequests:
    """All the requests about one image, so that it is encoded once."""

    media: Media
    requests: Sequence[Request]

    def failed(self, cause: object) -> list["Outcome"]:
        return [Outcome(request, error=str(cause)) for request in self.requests]


@dataclass
class Outcome:
    """A value for each of a request's needs, or the reason why there is none."""

    request: Request
    values: dict[Need[Any], Any] = field(default_factory=dict)
    error: str | None = None
    costs: dict[Need[Any], Measurement] = field(default_factory=dict)

    @property
    def reply(self) -> Reply:
        """The greedy reply, which came with the request or has been written since."""
        reply: Reply = self.request.reply or self.values[GREEDY]
        return reply

    def add_costs(self, measure: Callable[[Request], Measurement]) -> None:
        """Unless it has failed, `measure` is given a request for each timed need alone."""
        reply = self.request.reply or self.values.get(GREEDY)  # a sampler comes before there is one
        for need in self.request.timed if self.error is None else ():
            self.costs[need] = measure(replace(self.request, needs=(need,), reply=reply, timed=()))


class RequestState(Generic[Image]):
    """Takes a request's needs through their calls. A call that several of them make is made once."""

    def __init__(self, request: Request, capabilities: Collection[str], image: Image) -> None:
        """`image` is the backend's own form of it."""
        self.request, self.prompt, self.image, self.outcome = request, request.prompt, image, Outcome(request)
        context = Context(request.prompt, request.earlier, capabilities)
        self._steps = {need: need.collect(context) for need in request.needs}
        self._waiting: dict[Need[Any], Sequence[Call] | None] = dict.fromkeys(request.needs)
        self._results: dict[Call, Any] = {Generate(): request.reply} if request.reply else {}
        self._seconds: dict[Need[Any] | Call, float] = dict.fromkeys(request.needs, 0.0)

    def pending(self) -> list[Call]:
        """The calls that it waits for. With none, the outcome is final."""
        for need in list(self._waiting):
            self._advance(need)
        waiting = () if self.outcome.error else self._waiting.values()
        return list(dict.fromkeys(call for calls in waiting for call in calls or () if call not in self._results))

    def in_turn(self, hardware: str) -> Iterator[Call]:
        """One call at a time, to be supplied before the next. The time between them makes the outcome's costs."""
        while calls := self.pending():
            start = time.perf_counter()
            yield calls[0]
            self._seconds[calls[0]] = 0 if calls[0] == Generate() else time.perf_counter() - start
        for need in self.request.timed:
            self.outcome.costs[need] = {"seconds": self._seconds[need], "hardware": hardware}

    def supply(self, call: Call, result: Any) -> None:
        """A `QuestionError` as the result fails the question."""
        self._results[call] = result
        if isinstance(result, QuestionError) or not _is_finite(result):
            self.fail(result if isinstance(result, QuestionError) else OVERFLOW)

    def fail(self, cause: object) -> None:
        self.outcome.error = self.outcome.error or str(cause)

    def _advance(self, need: Need[Any]) -> None:
        start = time.perf_counter()
        try:
            while not self.outcome.error and all(call in self._results for call in self._waiting[need] or ()):
                calls, steps = self._waiting[need], self._steps[need]
                self._seconds[need] += sum(self._seconds.get(call, 0) for call in calls or ())
                self._waiting[need] = next(steps) if calls is None else steps.send([*map(self._results.get, calls)])
        except StopIteration as finished:
            self.outcome.values[need] = finished.value
            del self._waiting[need]
        except QuestionError as error:
            self.fail(error)
        self._seconds[need] += time.perf_counter() - start


Handler = Callable[[list[tuple[RequestState[Any], Any]]], Iterable[Any]]
"""Given calls of one type with their requests, gives each one's result."""


def complete(states: Sequence[RequestState[Any]], handlers: Mapping[type, Handler]) -> list[Outcome]:
    """Makes all the requests' calls in batches, those of an earlier type in `handlers` first."""
    while pending := [(state, call) for state in states for call in state.pending()]:
        batches = ([pair for pair in pending if type(pair[1]) is kind] for kind in handlers)
        if not (batch := next(filter(None, batches), None)):
            raise cannot_make(pending[0][1])
        for (state, call), result in zip(batch, handlers[type(batch[0][1])](batch), strict=True):
            state.supply(call, result)
    return [state.outcome for state in states]


Batch = list[tuple[ImageRequests, Any]]
"""Each image's requests, with the backend's own form of it."""


def prefetched(
    images: Iterable[ImageRequests], prepare: Callable[[ImageRequests], Any], is_full: Callable[[Batch], bool]
) -> Iterator[tuple[Batch, list[Outcome]]]:
    """Batches, each with the outcomes of the images that could not be prepared. Another thread prepares the next."""
    remaining = iter(images)

    def next_batch() -> tuple[Batch, list[Outcome]]:
        batch: Batch = []
        failed: list[Outcome] = []
        for image in remaining:
            try:
                batch.append((image, prepare(image)))
            except QuestionError as error:
                failed += image.failed(error)
            if is_full(batch):
                break
        return batch, failed

    with ThreadPoolExecutor(max_workers=1) as loader:
        upcoming = loader.submit(next_batch)
        while any(prepared := upcoming.result()):
            upcoming = loader.submit(next_batch)
            yield prepared


def cannot_make(call: Call) -> HarnessError:
    return HarnessError(f"this backend cannot make the call {type(call).__name__}; name what it takes in `requires`")


def _is_finite(result: Any) -> bool:
    if isinstance(result, Captured):
        return all(np.isfinite(part).all() for part in (result.states, result.attention))
    numbers = [result] if isinstance(result, np.ndarray) else [reply.logprobs or () for reply in replies_in(result)]
    return all(np.isfinite(each).all() for each in numbers)
