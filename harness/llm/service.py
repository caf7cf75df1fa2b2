"""Sends requests through google-genai, and tells one call's failure from a service that can answer nothing."""

import random
from typing import Any

import anyio
import httpx2
from google import genai
from google.genai import errors, types

from harness.core.errors import HarnessError, QuestionError
from harness.llm.cache import Reply
from harness.llm.faults import Fault, describe
from harness.llm.key import require_key
from harness.llm.response import read_reply

TIMEOUT = 120.0
CONNECT_TIMEOUT = 10
FIRST_DELAY = 1.0
"""Seconds before the first retry. Each later one waits twice as long."""
MAX_OUTPUT_TOKENS = 16_384
"""Generous, since thinking counts against it."""
THINKING = {"gemini-3.8-flash": types.ThinkingLevel.LOW}
"""Models differ in the levels that they take, so any other keeps its own default."""
CHECK_PROMPT = "This is a connection check. Reply with the shortest JSON that fits the schema."


class Service:
    def __init__(self, model: str, schema: dict[str, Any]) -> None:
        # A redirect would take the key's header along to another host.
        self.http = httpx2.AsyncClient(follow_redirects=False, event_hooks={"request": [_limit_connecting]})
        self._client = genai.Client(
            api_key=require_key(), enterprise=False, http_options=types.HttpOptions(httpx_async_client=self.http)
        )
        self._model = model
        self._config = types.GenerateContentConfig(
            response_mime_type="application/json",
            response_json_schema=schema,
            max_output_tokens=MAX_OUTPUT_TOKENS,
            thinking_config=types.ThinkingConfig(thinking_level=THINKING[model]) if model in THINKING else None,
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
            automatic_continuation=False,
            should_return_http_response=True,
        )
        self._answered = 0
        self._checking = anyio.Lock()
        self._stopped: HarnessError | None = None

    async def answer(self, prompt: str, jpeg: bytes | None) -> Reply:
        """Raises `QuestionError` if this call is at fault, and `HarnessError` if the run cannot go on."""
        image = [types.Part.from_bytes(data=jpeg, mime_type="image/jpeg")] if jpeg else []
        outcome = await self._persist([*image, types.Part(text=prompt)])
        if isinstance(outcome, Reply):
            return outcome
        await self._check()
        raise QuestionError(outcome.cause)

    async def _check(self) -> None:
        """Stops the run if a trivial call fails too.

        Counting failures could not tell: a resumed run makes only the calls that failed before.
        """
        answered = self._answered
        async with self._checking:
            if self._answered == answered:
                outcome = await self._persist([types.Part(text=CHECK_PROMPT)])
                if isinstance(outcome, Fault):
                    raise self._stop(outcome)

    async def _persist(self, parts: list[types.Part]) -> Reply | Fault:
        """A reply, or a fault that outlasted its retries and may be this call's own."""
        retries, answered = 0, self._answered
        while isinstance(outcome := await self._send(parts), Fault):
            if outcome.blame == "rate" and self._answered > answered:  # others get through, so the quota is not gone
                retries, answered = 0, self._answered
            if retries >= outcome.retries:
                if outcome.blame != "unknown":
                    raise self._stop(outcome)
                break
            await anyio.sleep(outcome.wait + FIRST_DELAY * 2**retries * random.uniform(1, 1.25))
            retries += 1
        return outcome

    async def _send(self, parts: list[types.Part]) -> Reply | Fault:
        if self._stopped:
            raise self._stopped
        try:
            with anyio.fail_after(TIMEOUT):
                response = await self._client.aio.models.generate_content(
                    model=self._model, contents=types.Content(role="user", parts=parts), config=self._config
                )
            reply = read_reply((response.sdk_http_response and response.sdk_http_response.body) or "")
        except (errors.APIError, httpx2.HTTPError, TimeoutError, ValueError) as error:
            return describe(error, self._model)
        self._answered += 1
        return reply

    def _stop(self, fault: Fault) -> HarnessError:
        self._stopped = self._stopped or fault.stop()
        return self._stopped


async def _limit_connecting(request: httpx2.Request) -> None:
    """google-genai sets one timeout for all stages, and a dead network should not take that long to show."""
    request.extensions["timeout"] = httpx2.Timeout(None, connect=CONNECT_TIMEOUT).as_dict()
