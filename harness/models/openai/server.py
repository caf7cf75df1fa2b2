"""Sends requests, and tells one question's failure from a server that can answer nothing."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
import openai
from PIL import Image

from harness.core.errors import HarnessError, QuestionError
from harness.core.progress import log
from harness.models.openai.address import Address
from harness.models.openai.arguments import OpenAIArguments
from harness.models.openai.completion import Choice, read_choice
from harness.models.openai.faults import STATUS_ADVICE, FaultError, describe, out_of_quota, redact
from harness.models.openai.fields import Json, image_part, messages

CONNECT_TIMEOUT = 5
CHECK_RETRIES = 2
CHECK_QUESTION = "What colour is this image? Answer in one word."
NO_KEY = "EMPTY"
"""The client insists on a key. A server that has none takes any."""


class Server:
    def __init__(self, address: Address, arguments: OpenAIArguments) -> None:
        key = _api_key()
        self.address, self.arguments = address, arguments
        self._secrets = {key, *address.secrets()}
        self._explained: set[str] = set()
        self._client = openai.AsyncOpenAI(
            api_key=key or NO_KEY,
            base_url=address.url,
            default_query=address.query,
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
        """Raises `QuestionError` if this question is at fault, and `HarnessError` if the run cannot go on."""
        try:
            return await self._send(conversation, fields, self.arguments.retries)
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
        blank = image_part(Image.new("RGB", (64, 64), "white"))
        try:
            await self._send(messages([blank], CHECK_QUESTION), fields, CHECK_RETRIES)
        except FaultError as fault:
            if fault.status != 429:
                raise self._stop(fault.cause, fault.said, fault.advice) from None
        except QuestionError:
            return  # a poor reply, but the server took the request

    async def _send(self, conversation: list[Json], fields: Json, retries: int) -> Choice:
        body = {"model": self.arguments.pretrained, "messages": conversation, **fields}
        if self.address.is_openai:
            body["store"] = False  # or the account's default may keep the images
        try:
            response = await self._client.post(
                "/chat/completions", cast_to=httpx2.Response, body=body, options={"max_retries": retries}
            )
        except openai.APIError as error:
            fault = describe(error, self._secrets)
            if out_of_quota(error):
                raise self._stop("the quota is used up", fault.said, STATUS_ADVICE[429]) from None
            raise fault from None
        if response.headers.get("content-type", "").startswith("text/html"):
            raise FaultError("the server's reply is a web page", "check base_url, which usually ends in /v1")
        choice = read_choice(response.content)
        _require_logprobs(choice, fields)
        return choice

    def _stop(self, cause: str, said: str, advice: str) -> HarnessError:
        quoted = f' ("{said}")' if said else ""
        return HarnessError(f"{self.arguments.pretrained} at {self.address.url}: {cause}{quoted}; {advice}")

    def _hide_query(self, record: logging.LogRecord) -> bool:
        """The transport logs each whole URL, in a program that has turned logging on."""
        if self.address.query:
            record.msg, record.args = redact(record.getMessage(), self._secrets), ()
        return True


def _require_logprobs(choice: Choice, fields: Json) -> None:
    if not fields.get("logprobs") or not choice.message.content:
        return
    if not choice.steps or (fields["top_logprobs"] > 1 and not choice.steps[0].top_logprobs):
        raise FaultError(
            f"the server left out the {'top ' if choice.steps else ''}log-probabilities",
            "add logprobs=false to --model_args to run the methods that need none",
        )


def _api_key() -> str:
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if not (key.isascii() and key.isprintable()):
        raise HarnessError("OPENAI_API_KEY holds a line break or a character that is not ASCII; set it again")
    return key
