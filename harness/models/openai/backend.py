"""The backend for a model behind an OpenAI-compatible server."""

import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.core.candidates import Candidates
from harness.core.cost import CostOf, Measurement
from harness.core.errors import QuestionError, require_extra
from harness.core.evidence import (
    GREEDY,
    Features,
    FollowUp,
    Greedy,
    Internal,
    Need,
    Reply,
    Reprompt,
    Samples,
    TokenLogprobs,
)
from harness.core.example import Decoding
from harness.core.media import Media
from harness.core.progress import log
from harness.core.tuning import Tuned
from harness.models.base import Backend, Outcome, Request, Visit
from harness.models.choice import ModelChoice
from harness.models.openai.arguments import Address, OpenAIArguments
from harness.models.openai.completion import Json, Thinker, find_options, image_part, messages, sampling, steps_needed

if TYPE_CHECKING:
    from harness.models.openai.server import Server


class OpenAIBackend(Backend):
    """Only `collect` talks to the server, or reads the key."""

    continues_replies = False

    def __init__(self, choice: ModelChoice, cache_dir: Path) -> None:
        require_extra("openai", "--model openai", "openai")
        arguments = OpenAIArguments.read(choice.model_args)
        self.address = Address.parse(arguments.base_url)
        hosted = self.address.is_openai if arguments.hosted is None else arguments.hosted
        self.arguments = arguments.model_copy(update={"hosted": hosted, "base_url": None})
        self.name = arguments.pretrained
        effort = arguments.further_fields().get("reasoning_effort")
        self._thinker = Thinker(reasons=arguments.thinking or effort not in (None, "none"))
        self._collecting: Generator[list[Outcome], None, None] | None = None
        log.info("Model: %s (openai, at %s)", self.name, self.address.url)

    def settings(self) -> dict[str, Any]:
        asking = self.arguments.model_dump(
            mode="json", include={"pretrained", "revision", "hosted", "omit", "logprobs", "top_logprobs"}
        )
        if self.arguments.thinking:
            asking["thinking"] = True
        if further := self.arguments.further_fields():
            asking["further_fields"] = further
        return {"backend": "openai", "server": self.address.label, **asking, **self.arguments.sight_settings()}

    def flags(self) -> dict[str, Any]:
        """Never `base_url`: it may be private, and repeating a result must not send images anywhere unasked."""
        arguments = self.arguments.model_dump(
            mode="json", exclude={"concurrency", "timeout", "retries"}, exclude_defaults=True
        )
        return {"model": "openai", "model_args": arguments}

    def refusal(self, need: Need[Any]) -> str | None:
        match need:
            case Greedy() | Samples() | Reprompt():
                return None
            case TokenLogprobs() | FollowUp():
                return None if self.arguments.logprobs else "it needs log-probabilities, and logprobs=false is set"
            case Internal() | Candidates():
                return "it needs the model's states or attention, which a server does not show; use --model hf"
            case Tuned():
                return "a server does not fine-tune; use --model hf"
        return f"a server cannot give {need.kind} evidence; use --model hf"

    def box_frame(self, media: Media) -> tuple[int, int] | None:
        return self.arguments.look(media).images[-1].size if self.arguments.boxes == "pixels" else None

    def collect(self, visits: Iterable[Visit]) -> Generator[list[Outcome], None, None]:
        self._collecting = self._collect(visits)
        return self._collecting

    def close(self) -> None:
        """Cancels whatever is still in flight."""
        if self._collecting is not None:
            self._collecting.close()
            self._collecting = None

    def _collect(self, visits: Iterable[Visit]) -> Generator[list[Outcome], None, None]:
        """Requests run on an event loop in another thread, where Ctrl-C can cancel them. This one encodes images."""
        from anyio.from_thread import start_blocking_portal

        from harness.models.openai.server import Server

        server = Server(self.address, self.arguments, self._thinker)
        questioning = ServerQuestions(server)
        pending: set[Future[Outcome]] = set()
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(server.connected()):
            try:
                for visit in visits:
                    try:
                        images = [image_part(image) for image in self.arguments.look(visit.media).images]
                    except QuestionError as error:
                        yield [Outcome(request, error=str(error)) for request in visit.requests]
                        continue
                    for request in visit.requests:
                        yield from _finished(pending, block=len(pending) >= self.arguments.concurrency)
                        pending.add(portal.start_task_soon(questioning.answer, images, request))
                while pending:
                    yield from _finished(pending, block=True)
            finally:
                for future in pending:
                    future.cancel()
        questioning.warn_of_ties()


def _finished(pending: set[Future[Outcome]], *, block: bool) -> Iterator[list[Outcome]]:
    """What has been answered is handed over before an error stops the run."""
    done, _ = wait(pending, None if block else 0, FIRST_COMPLETED)
    pending -= done
    if outcomes := [future.result() for future in done if future.exception() is None]:
        yield outcomes
    for future in done:
        future.result()


class ServerQuestions:
    """The requests that one question takes, sent in turn so that the server can reuse the image's prefix."""

    def __init__(self, server: "Server") -> None:
        self.server, self.arguments = server, server.arguments
        self.follow_ups: Counter[FollowUp] = Counter()
        self.blind: Counter[FollowUp] = Counter()
        """The follow-ups on which the server listed none of the options."""

    async def answer(self, images: Sequence[Json], request: Request) -> Outcome:
        """Each need has requests of its own, so timing them costs no further one."""
        outcome, seconds = Outcome(request), {}
        try:
            for need in sorted(request.needs, key=lambda need: need != GREEDY):
                if not isinstance(need, CostOf):
                    start = time.perf_counter()
                    outcome.values[need] = await self._value(images, outcome, need)
                    seconds[need] = time.perf_counter() - start
        except QuestionError as error:
            return Outcome(request, error=str(error))
        for cost in (need for need in request.needs if isinstance(need, CostOf)):
            outcome.values[cost] = Measurement(seconds=seconds[cost.need], hardware="a server")
        return outcome

    def warn_of_ties(self) -> None:
        for need, count in (+self.blind).items():
            log.warning(
                "On %d of %d questions the server listed none of %s among the likeliest tokens, so those options tie",
                count,
                self.follow_ups[need],
                ", ".join(need.options),
            )

    async def _value(self, images: Sequence[Json], outcome: Outcome, need: Need[Any]) -> Any:
        request = outcome.request
        question, decoding = request.prompt.text, request.prompt.decoding
        match need:
            case Greedy():
                return await self._greedy(messages(images, question), decoding)
            case Reprompt():
                return await self._write(
                    messages(images, need.ask(question)), decoding, sampling(self.arguments, decoding)
                )
            case Samples(count, temperature):
                draws = (sampling(self.arguments, decoding, temperature, request.sample_seed(i)) for i in range(count))
                return tuple([await self._write(messages(images, question), decoding, fields) for fields in draws])
            case FollowUp():
                return await self._follow_up(messages(images, question, outcome.reply.text, need.prompt), need)
        raise TypeError(f"a server cannot give {need.kind} evidence")

    async def _greedy(self, conversation: list[Json], decoding: Decoding) -> Reply:
        wanted = _logprobs(1) if self.arguments.logprobs else {}  # llama.cpp gives none at all for a top 0
        reply = await self._write(conversation, decoding, sampling(self.arguments, decoding) | wanted)
        if wanted and reply.logprobs is None:
            raise QuestionError(
                "the reply is empty, and the server gave no log-probability for its end; logprobs=false keeps it"
            )
        return reply

    async def _write(self, conversation: list[Json], decoding: Decoding, fields: Json) -> Reply:
        """Leading white space ends no reply. A server that may have stopped there is asked again without stops."""
        choice = await self.server.complete(conversation, fields)
        blank = not (choice.message.content or "").strip() and not choice.truncated
        if blank and not self.server.thinker.reasons and any(stop[:1].isspace() for stop in fields.get("stop", ())):
            choice = await self.server.complete(conversation, {name: fields[name] for name in fields if name != "stop"})
        return choice.reply(decoding.until)

    async def _follow_up(self, conversation: list[Json], need: FollowUp) -> Features:
        fields = sampling(self.arguments, Decoding(max_new_tokens=steps_needed(need.options)))
        choice = await self.server.complete(conversation, fields | _logprobs(self.arguments.top_logprobs))
        if choice.truncated and not choice.steps:
            raise QuestionError("the follow-up ended before any token; if the model reasons, add thinking=true")
        if choice.steps and choice.steps[0].known is None:
            raise QuestionError("the server gave no valid log-probability for the follow-up's first token")
        sighting = find_options(need.options, choice.steps)
        self.follow_ups[need] += 1
        self.blind[need] += sighting.blind
        return sighting.logprobs()


def _logprobs(top: int) -> Json:
    return {"logprobs": True, "top_logprobs": top}
