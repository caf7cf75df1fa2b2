"""The backend for any server that speaks the OpenAI chat API."""

from collections import Counter
from collections.abc import Collection, Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.core.calls import Call, Captured, Features, Generate, Read, Reply, ScoreOptions
from harness.core.errors import QuestionError, require_extra
from harness.core.example import Decoding
from harness.core.media import Media
from harness.core.progress import log
from harness.models.base import Backend, ModelConfig
from harness.models.openai.arguments import Address, OpenAIArguments
from harness.models.openai.completion import (
    Choice,
    Json,
    ReasoningState,
    find_options,
    image_part,
    messages,
    sampling,
    steps_needed,
)
from harness.models.requests import ImageRequests, Outcome, Request, RequestState, cannot_make

if TYPE_CHECKING:
    from harness.models.openai.server import Server

HARDWARE = "a server"


class OpenAIBackend(Backend):
    """A model behind an OpenAI-compatible server.

    Only `collect` talks to the server, or reads the key.
    """

    kind = "openai"

    def __init__(self, config: ModelConfig, cache_dir: Path) -> None:
        require_extra("openai", "--model openai", "openai")
        arguments = OpenAIArguments.read(config.model_args)
        self.address = Address.parse(arguments.base_url)
        hosted = self.address.is_openai if arguments.hosted is None else arguments.hosted
        self.arguments = arguments.model_copy(update={"hosted": hosted, "base_url": None})
        self.name = arguments.pretrained
        effort = arguments.further_fields().get("reasoning_effort")
        self._reasoning = ReasoningState(reasons=arguments.thinking or effort not in (None, "none"))
        with_logprobs = ("logprobs", "top_logprobs", "follow_up")
        self.capabilities = {"generate", "sampling", "any_temperature", "instructions"}
        self.capabilities |= set(with_logprobs if arguments.logprobs else ())
        self.reasons = dict.fromkeys(with_logprobs, "it needs log-probabilities, and logprobs=false is set")
        self._collecting: Generator[list[Outcome], None, None] | None = None
        log.info("Model: %s (openai, at %s)", self.name, self.address.url)

    def settings(self) -> dict[str, Any]:
        asking = self.arguments.model_dump(
            mode="json", include={"pretrained", "revision", "hosted", "omit", "logprobs", "top_logprobs"}
        )
        asking |= self.arguments.system_settings()
        if self.arguments.thinking:
            asking["thinking"] = True
        if further := self.arguments.further_fields():
            asking["further_fields"] = further
        return {"server": self.address.label, **asking, **self.arguments.image_settings()}

    def flags(self) -> dict[str, Any]:
        """Never `base_url`: it may be private, and repeating a result must not send images anywhere unasked."""
        arguments = self.arguments.model_dump(
            mode="json", exclude={"concurrency", "timeout", "retries"}, exclude_defaults=True
        )
        return {"model": "openai", "model_args": arguments}

    def hardware(self) -> str:
        return HARDWARE

    def box_frame(self, media: Media) -> tuple[int, int] | None:
        return self.arguments.preprocess(media).images[-1].size if self.arguments.boxes == "pixels" else None

    def collect(self, images: Iterable[ImageRequests]) -> Generator[list[Outcome], None, None]:
        self._collecting = self._collect(images)
        return self._collecting

    def close(self) -> None:
        """Cancels whatever is still in flight."""
        if self._collecting is not None:
            self._collecting.close()
            self._collecting = None

    def _collect(self, images: Iterable[ImageRequests]) -> Generator[list[Outcome], None, None]:
        from harness.core.remote import run_concurrently
        from harness.models.openai.server import Server

        server = Server(self.address, self.arguments, self._reasoning)
        calls = ServerCalls(server, self.capabilities)
        jobs = (
            partial(calls.answer, parts, request)
            for image in images
            for parts in [self._image_parts(image.media)]
            for request in image.requests
        )
        yield from run_concurrently(jobs, self.arguments.concurrency, server.connected())
        calls.warn_of_ties()

    def _image_parts(self, media: Media) -> list[Json] | QuestionError:
        try:
            return [image_part(frame) for frame in self.arguments.preprocess(media).images]
        except QuestionError as error:
            return error


@dataclass
class ServerQuestion:
    images: Sequence[Json]
    greedy: Choice | None = None


class ServerCalls:
    """The calls that one question takes, sent in turn so that the server can reuse the image's prefix."""

    def __init__(self, server: "Server", capabilities: Collection[str]) -> None:
        self.server, self.arguments, self.capabilities = server, server.arguments, capabilities
        self.follow_ups: Counter[tuple[str, ...]] = Counter()
        self.blind: Counter[tuple[str, ...]] = Counter()
        """By their options, the follow-ups on which the server listed none of them."""

    async def answer(self, images: Sequence[Json] | QuestionError, request: Request) -> Outcome:
        """Each need has calls of its own, so timing them costs no further one."""
        if isinstance(images, QuestionError):
            return Outcome(request, error=str(images))
        state = RequestState(request, self.capabilities, ServerQuestion(images))
        try:
            for call in state.in_turn(HARDWARE):
                state.supply(call, await self._result(state, call))
        except QuestionError as error:
            state.fail(error)
        return state.outcome

    def warn_of_ties(self) -> None:
        for options, count in (+self.blind).items():
            log.warning(
                "On %d of %d questions the server listed none of %s among the likeliest tokens, so those options tie",
                count,
                self.follow_ups[options],
                ", ".join(options),
            )

    async def _result(self, state: RequestState[ServerQuestion], call: Call) -> Any:
        images, prompt = state.image.images, state.prompt
        match call:
            case Generate(None, 0):
                return await self._greedy(state)
            case Generate(question, temperature, sample):
                seed = state.request.sample_seed(sample) if temperature else 0
                fields = sampling(self.arguments, prompt.decoding, temperature, seed)
                choice = await self._write(messages(images, question or prompt.text), fields)
                if temperature:
                    await self.server.check_samples()
                return choice.reply(prompt.decoding.until)
            case ScoreOptions(reply, second_turn, options):
                return await self._follow_up(messages(images, prompt.text, reply.text, second_turn), options)
            case Read():
                return await self._likeliest(state, call)
        raise cannot_make(call)

    async def _greedy(self, state: RequestState[ServerQuestion]) -> Reply:
        decoding, listed = state.prompt.decoding, any("top_logprobs" in need.requires for need in state.request.needs)
        top = self.arguments.top_logprobs if listed else 1  # llama.cpp gives none at all for a top 0
        fields = sampling(self.arguments, decoding) | (_logprobs(top) if self.arguments.logprobs else {})
        state.image.greedy = await self._write(messages(state.image.images, state.prompt.text), fields)
        reply = state.image.greedy.reply(decoding.until)
        if self.arguments.logprobs and reply.logprobs is None:
            raise QuestionError(
                "the reply is empty, and the server gave no log-probability for its end; logprobs=false keeps it"
            )
        return reply

    async def _likeliest(self, state: RequestState[ServerQuestion], call: Read) -> Captured:
        """A stored reply is asked for again, since a server reads no reply but its own."""
        import torch

        if state.image.greedy is None:
            again = await self._greedy(state)
            if (again.text, len(again.logprobs or ())) != (call.reply.text, len(call.reply.logprobs or ())):
                raise QuestionError("the server now gives another reply than the stored one; use a new --cache_dir")
        steps = state.image.greedy.steps[: len(call.reply.logprobs or ())] if state.image.greedy else []
        listed = [[top.known for top in step.top_logprobs or () if top.known is not None] for step in steps]
        if min(map(len, listed), default=0) < (top := call.hooks.top or 0):
            raise QuestionError(
                f"the server listed fewer than {top} tokens at a step; see top_logprobs in --model_args"
            )
        logprobs = torch.tensor([sorted(own, reverse=True)[:top] for own in listed])
        return Captured(logits=call.hooks.logits(logprobs).numpy())

    async def _write(self, conversation: list[Json], fields: Json) -> Choice:
        """Leading white space ends no reply. A server that may have stopped there is asked again without stops."""
        choice = await self.server.complete(conversation, fields)
        blank = not (choice.message.content or "").strip() and not choice.truncated
        if blank and not self.server.reasoning.reasons and any(stop[:1].isspace() for stop in fields.get("stop", ())):
            choice = await self.server.complete(conversation, {name: fields[name] for name in fields if name != "stop"})
        return choice

    async def _follow_up(self, conversation: list[Json], options: tuple[str, ...]) -> Features:
        fields = sampling(self.arguments, Decoding(max_new_tokens=steps_needed(options)))
        choice = await self.server.complete(conversation, fields | _logprobs(self.arguments.top_logprobs))
        if choice.truncated and not choice.steps:
            raise QuestionError("the follow-up ended before any token; if the model reasons, add thinking=true")
        if choice.steps and choice.steps[0].known is None:
            raise QuestionError("the server gave no valid log-probability for the follow-up's first token")
        listed = find_options(options, choice.steps)
        self.follow_ups[options] += 1
        self.blind[options] += listed.blind
        return listed.logprobs()


def _logprobs(top: int) -> Json:
    return {"logprobs": True, "top_logprobs": top}
