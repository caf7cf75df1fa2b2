"""Sends requests, and tells one question's failure from a server that can answer nothing."""

import logging
import os
import re
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial

import anyio
import httpx2
import openai
from PIL import Image

from harness.core.errors import QuestionError, one_line
from harness.core.example import Decoding
from harness.core.progress import log
from harness.core.remote import LONGEST_WAIT, FaultError, Retrier, check_key, redact, retry_after
from harness.core.text import REASONING_MARKS, THINKING_SWITCH, UNFINISHED, answer_start
from harness.models.openai import ollama
from harness.models.openai.arguments import Address, OpenAIArguments
from harness.models.openai.completion import (
    OUT_OF_TOKENS,
    Choice,
    Json,
    ReasoningState,
    image_part,
    messages,
    read_choice,
    sampling,
    with_room_to_reason,
)
from harness.models.openai.refusals import LOGPROBS, RefusedFieldsError, leaving_out, named_in, without

CONNECT_TIMEOUT = 5
FIRST_DELAY = 0.5
CHECK_RETRIES = 2
CHECK_REASONING_TOKENS = 1024
CHECK_QUESTION = "What colour is this image? Answer in one word."
NO_KEY = "EMPTY"
"""The client insists on a key. A server that has none takes any."""
TOO_LONG = re.compile(r"context[ _](length|size|window)|model length|too (long|large)", re.IGNORECASE)
OUTPUT_LIMIT = re.compile(r"output limit was reached", re.IGNORECASE)
STATUS_ADVICE = {
    401: "set OPENAI_API_KEY to a key that it accepts",
    403: "check that OPENAI_API_KEY may use this model",
    404: "check that pretrained is the server's name for the model, and base_url, which usually ends in /v1",
    429: "wait or raise the quota, then run the same command to resume",
}


class OutputLimitError(FaultError):
    """OpenAI's answer when reasoning has used up every token."""


def describe(error: openai.APIError, secrets: Collection[str], retries: int) -> FaultError:
    """`retries` is how many it gets if another try can help."""
    if isinstance(error, openai.APITimeoutError):
        advice = "check that it is running, raise timeout or lower concurrency"
        return FaultError("the request timed out", advice, retries=retries)
    if not isinstance(error, openai.APIStatusError):
        advice = "check base_url, and that the server is running"
        said = redact(one_line(error.__cause__ or error), secrets)
        return FaultError("the connection failed", advice, said, retries=retries)
    status, wait = error.status_code, retry_after(error.response.headers)
    message = error.message.partition(" - ")[2] or str(error.body or "")
    cause, advice = f"the server answered HTTP {status}", STATUS_ADVICE.get(status) or _advice(status, message)
    said = "" if status == 401 else redact(message, secrets)  # a refused key comes back half masked
    if status == 400 and OUTPUT_LIMIT.search(message):
        return OutputLimitError(UNFINISHED, OUT_OF_TOKENS, said, status=status)
    if status == 429 and (error.code == "insufficient_quota" or wait > LONGEST_WAIT):
        return FaultError("the quota is used up", advice, said, "service")
    if status == 429:
        cause += " (rate limit); lower concurrency or raise retries"
    elif status == 413 or (status == 400 and TOO_LONG.search(message)):
        cause += " (too long); lower longest_edge, max_frames, max_new_tokens or max_reasoning_tokens"
    hint = error.response.headers.get("x-should-retry")
    transient = hint == "true" or (hint != "false" and (status in (408, 409, 429) or status >= 500))
    retries = retries if transient and wait <= LONGEST_WAIT else 0
    refused = named_in(message) if status in (400, 422) and not TOO_LONG.search(message) else ()
    return RefusedFieldsError(cause, advice, said, status=status, retries=retries, wait=wait, fields=refused)


def _advice(status: int, message: str) -> str:
    if status < 400:
        return "redirects are not followed, so give the final address as base_url"
    if status < 500 and re.search("reasoning_effort|chat_template_kwargs", message):
        return "check reasoning_effort, chat_template_kwargs and extra_body in --model_args"
    return "see the server's log, and check that the model takes images"


class Server:
    def __init__(self, address: Address, arguments: OpenAIArguments, reasoning: ReasoningState) -> None:
        check_key(key := os.environ.get("OPENAI_API_KEY", "").strip(), "OPENAI_API_KEY")
        self.address, self.arguments, self.reasoning = address, arguments, reasoning
        self._looking = anyio.Lock()
        self._is_ollama = self._samples_checked = False
        self._secrets = {key, *address.secrets()}
        self._explained: set[str] = set()
        self._retrier = Retrier(FIRST_DELAY, prefix=f"{arguments.pretrained} at {address.url}: ")
        self._client = openai.AsyncOpenAI(
            api_key=key or NO_KEY,
            base_url=address.url,
            default_query=address.query,
            max_retries=0,
            timeout=httpx2.Timeout(arguments.timeout, connect=min(arguments.timeout, CONNECT_TIMEOUT)),
            http_client=openai.DefaultAsyncHttpxClient(auth=address.login, follow_redirects=False),
        )

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        transport_log = logging.getLogger("httpx2")
        transport_log.addFilter(self._hide_query)
        try:
            async with self._client:
                yield
        finally:
            transport_log.removeFilter(self._hide_query)

    async def complete(self, conversation: list[Json], fields: Json) -> Choice:
        """The answer, after any reasoning. Once the model is seen to reason, each request has room for that.

        Raises `QuestionError` if this question is at fault, and `HarnessError` if the run cannot go on.
        """
        reasoning, budget = self.reasoning, self.arguments.max_reasoning_tokens
        if not reasoning.reasons:
            with suppress(OutputLimitError):
                choice = await self._ask(conversation, fields)
                if not choice.shows_reasoning and (choice.truncated or "stop" in fields):
                    await self._look_for_reasoning()
                if not choice.shows_reasoning and not reasoning.reasons:
                    return choice
            self._note_reasoning()
        try:
            choice = await self._ask(conversation, roomy := with_room_to_reason(fields, budget))
        except OutputLimitError as fault:
            await self._check(roomy)
            raise QuestionError(f"{fault.cause}; {fault.advice}") from None
        if not choice.shows_reasoning:
            await self._look_for_reasoning()
        return choice.after_reasoning(opened=bool(reasoning.opened) and not choice.shows_reasoning)

    async def check_samples(self) -> None:
        """Stops the run if the server, which has just drawn one, is known to leave out part of the distribution."""
        if not self._is_ollama or self._samples_checked or "top_k" in self.arguments.omit:
            return
        url, body = f"{self.address.url.removesuffix('/v1')}/api/show", {"model": self.arguments.pretrained}
        try:
            shown = (await self._client.post(url, cast_to=httpx2.Response, body=body)).json()
            narrowing = ollama.narrowing(shown.get("parameters", ""))
        except (openai.APIError, ValueError, AttributeError, TypeError):
            cause = "Ollama ignores a request's top_k, and /api/show did not give the model's own"
            raise self._retrier.stop(FaultError(cause, ollama.ADVICE)) from None
        if narrowing:
            cause = f"Ollama samples with its own {' and '.join(narrowing)}, which no request can turn off"
            raise self._retrier.stop(FaultError(cause, ollama.ADVICE))
        self._samples_checked = True

    def _note_reasoning(self) -> None:
        if not self.reasoning.reasons:
            log.info("The model reasons, so each request gets %d more tokens", self.arguments.max_reasoning_tokens)
        self.reasoning.reasons = True

    async def _look_for_reasoning(self) -> None:
        """Reasoning that is cut short can look like an answer, so one trivial question is let run to its end."""
        async with self._looking:
            if self.reasoning.opened is not None or self.arguments.hosted:
                return
            fields = sampling(self.arguments, Decoding(max_new_tokens=CHECK_REASONING_TOKENS))
            try:
                choice = await self._send(_trivial_question(), fields, CHECK_RETRIES)
            except (FaultError, QuestionError) as error:
                log.warning("Cannot tell whether the model reasons (%s); if it does, add thinking=true", error)
                self.reasoning.opened = False
                return
            text = choice.message.content or ""
            self.reasoning.opened = bool(answer_start(text)) and not text.lstrip().startswith(tuple(REASONING_MARKS))
            if choice.shows_reasoning:
                self._note_reasoning()

    async def _ask(self, conversation: list[Json], fields: Json) -> Choice:
        try:
            return await self._send(conversation, fields, self.arguments.retries)
        except OutputLimitError:
            raise
        except FaultError as fault:
            if fault.status != 429:
                await self._check(fields)
            if fault.said and fault.cause not in self._explained:
                self._explained.add(fault.cause)
                log.warning("A question failed with: %s", fault.said)
            raise QuestionError(fault.cause) from None

    async def _check(self, fields: Json) -> None:
        """Stops the run if the same fields also fail on a trivial question.

        Counting failures could not tell: a resumed run asks only the questions that failed before.
        """
        try:
            await self._send(_trivial_question(), fields, CHECK_RETRIES)
        except FaultError as fault:
            if fault.status != 429:
                raise self._retrier.stop(await self._with_whole_advice(fault, fields)) from None
        except QuestionError:
            return  # a poor reply, but the server took the request

    async def _with_whole_advice(self, fault: FaultError, fields: Json) -> FaultError:
        """A server may name one refused field at a time, so the trivial question is asked until it names no more."""
        refused: set[str] = set()
        latest, thinking = fault, False
        while isinstance(latest, RefusedFieldsError) and (new := (fields.keys() & latest.fields) - refused):
            refused |= new
            rest = without(fields, refused) | self.arguments.further_fields()
            try:
                choice = await self._retrier.send(partial(self._post, _trivial_question(), rest, CHECK_RETRIES))
                thinking = choice.truncated and not choice.message.content and not choice.shows_reasoning
            except FaultError as another:
                latest = another
            except QuestionError:
                break
        return replace(fault, advice=leaving_out(refused, self.arguments.omit, thinking=thinking)) if refused else fault

    async def _send(self, conversation: list[Json], fields: Json, retries: int) -> Choice:
        """With the template's switch for thinking, unless the server has no such thing."""
        further = self.arguments.further_fields()
        post = partial(self._post, conversation, fields | further, retries)
        if self.arguments.hosted or not self.reasoning.switchable:
            return await self._retrier.send(post)
        variables = {THINKING_SWITCH: self.arguments.thinking, **further.get("chat_template_kwargs", {})}
        try:
            return await self._retrier.send(partial(post, chat_template_kwargs=variables))
        except FaultError as fault:
            if fault.status not in (400, 422) or not re.search(f"chat_template|{THINKING_SWITCH}", fault.said):
                raise
            if self.reasoning.switchable:
                log.warning("The server refuses chat_template_kwargs, so thinking is left as the server has it")
            self.reasoning.switchable = False
        return await self._retrier.send(post)

    async def _post(self, conversation: list[Json], fields: Json, retries: int, **override: Json) -> Choice:
        if self.arguments.system_prompt is not None:
            conversation = [{"role": "system", "content": self.arguments.system_prompt}, *conversation]
        body = {"model": self.arguments.pretrained, "messages": conversation, **fields, **override}
        if self.address.is_openai:
            body["store"] = False  # or the account's default may keep the images
        if self._is_ollama:  # it knows no other limit
            body["max_tokens"] = body["max_completion_tokens"]
        try:
            response = await self._client.post("/chat/completions", cast_to=httpx2.Response, body=body)
        except openai.APIError as error:
            raise describe(error, self._secrets, retries) from None
        if response.headers.get("content-type", "").startswith("text/html"):
            raise FaultError("the server's reply is a web page", "check base_url, which usually ends in /v1")
        choice = read_choice(response.content)
        if choice.fingerprint == ollama.FINGERPRINT:
            self._is_ollama = True
            if "max_tokens" not in body:
                return await self._post(conversation, fields, retries, **override)
            if not choice.truncated and (choice.tokens or 0) > body["max_tokens"] + 1:  # it may count the end
                raise QuestionError("Ollama wrote more tokens than the request's max_tokens")
        _require_logprobs(choice, fields)
        return choice

    def _hide_query(self, record: logging.LogRecord) -> bool:
        """The transport logs each whole URL, in a program that has turned logging on."""
        if self.address.query:
            record.msg, record.args = redact(record.getMessage(), self._secrets), ()
        return True


def _trivial_question() -> list[Json]:
    return messages([image_part(Image.new("RGB", (64, 64), "white"))], CHECK_QUESTION)


def _require_logprobs(choice: Choice, fields: Json) -> None:
    if not fields.get("logprobs") or not choice.message.content:
        return
    if not choice.steps or (fields["top_logprobs"] > 1 and not choice.steps[0].top_logprobs):
        cause = f"the server left out the {'top ' if choice.steps else ''}log-probabilities"
        raise RefusedFieldsError(cause, leaving_out(LOGPROBS), fields=LOGPROBS)
