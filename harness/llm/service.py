"""Gemini's API through google-genai: what is sent, how a response is read, and what each fault means."""

import re
from functools import partial
from typing import Any

import anyio
import httpx2
from google import genai
from google.genai import errors, types
from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from harness.core.errors import HarnessError, QuestionError, one_line
from harness.core.remote import LONGEST_WAIT, FaultError, Retrier, check_key, redact, retry_after
from harness.llm.cache import GeminiReply

TIMEOUT = 120.0
CONNECT_TIMEOUT = 10
FIRST_DELAY = 1.0
MAX_OUTPUT_TOKENS = 16_384
"""Generous, since thinking counts against it."""
THINKING = {"gemini-3.8-flash": types.ThinkingLevel.LOW}
"""Models differ in the levels that they take, so any other keeps its own default."""
CHECK_PROMPT = "This is a connection check. Reply with the shortest JSON that fits the schema."
SHORTEST_KEY = 8
"""A shorter one is a proxy's placeholder, and hiding it would garble ordinary words."""

_WITHOUT_GEMINI = ", or go on without Gemini with --gemini none"
_KNOWN_REASONS = {*types.BlockedReason.__members__, *types.FinishReason.__members__}
_DAILY_OR_NO_QUOTA = re.compile(r"PerDay|per day|limit: 0\b|credits are depleted|spending cap", re.IGNORECASE)
_BAD_KEY = re.compile(r"API[ _]key", re.IGNORECASE)
_RETRY_DELAY = re.compile(r"'retryDelay': '(\d+(?:\.\d+)?)s'")
_LATER = "run the same command later to resume"


class GeminiService:
    def __init__(self, model: str, schema: dict[str, Any], key: str) -> None:
        if not key:
            raise HarnessError(f"Gemini needs a key; set GEMINI_API_KEY{_WITHOUT_GEMINI}")
        check_key(key, "the Gemini key", _WITHOUT_GEMINI)
        # A redirect would take the key's header along to another host.
        self.http = httpx2.AsyncClient(follow_redirects=False, event_hooks={"request": [_limit_connecting]})
        self._client = genai.Client(
            api_key=key, enterprise=False, http_options=types.HttpOptions(httpx_async_client=self.http)
        )
        self._model, self._secret = model, key if len(key) >= SHORTEST_KEY else ""
        self._config = types.GenerateContentConfig(
            response_mime_type="application/json",
            response_json_schema=schema,
            max_output_tokens=MAX_OUTPUT_TOKENS,
            thinking_config=types.ThinkingConfig(thinking_level=THINKING[model]) if model in THINKING else None,
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
            automatic_continuation=False,
            should_return_http_response=True,
        )
        self._retrier = Retrier(FIRST_DELAY, suffix=_WITHOUT_GEMINI)
        self._checking = anyio.Lock()

    async def answer(self, prompt: str, jpeg: bytes | None) -> GeminiReply:
        """Raises `QuestionError` if this call is at fault, and `HarnessError` if the run cannot go on."""
        image = [types.Part.from_bytes(data=jpeg, mime_type="image/jpeg")] if jpeg else []
        try:
            return await self._retrier.send(partial(self._post, *image, types.Part(text=prompt)))
        except FaultError as fault:
            await self._check()
            raise QuestionError(fault.cause) from None

    async def _check(self) -> None:
        """Stops the run if a trivial call fails too.

        Counting failures could not tell: a resumed run makes only the calls that failed before.
        """
        answered = self._retrier.answered
        async with self._checking:
            try:
                if self._retrier.answered == answered:
                    await self._retrier.send(partial(self._post, types.Part(text=CHECK_PROMPT)))
            except FaultError as fault:
                raise self._retrier.stop(fault) from None

    async def _post(self, *parts: types.Part) -> GeminiReply:
        try:
            with anyio.fail_after(TIMEOUT):
                response = await self._client.aio.models.generate_content(
                    model=self._model, contents=types.Content(role="user", parts=[*parts]), config=self._config
                )
            body = (response.sdk_http_response and response.sdk_http_response.body) or ""
            return _read_reply(body.replace(self._secret, "***") if self._secret else body)
        except (errors.APIError, httpx2.HTTPError, TimeoutError, ValueError) as error:
            fault = describe(error, self._model)
        fault.said = redact(fault.said, [self._secret])
        raise fault


async def _limit_connecting(request: httpx2.Request) -> None:
    """google-genai sets one timeout for all stages, and a dead network should not take that long to show."""
    request.extensions["timeout"] = httpx2.Timeout(None, connect=CONNECT_TIMEOUT).as_dict()


def describe(error: Exception, model: str) -> FaultError:
    if isinstance(error, errors.APIError):
        return _status_fault(error, model)
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError | httpx2.UnsupportedProtocol):
        return FaultError("Gemini cannot be reached", "check the network", one_line(error), "service", retries=2)
    if isinstance(error, TimeoutError | httpx2.TimeoutException):
        return FaultError("Gemini did not answer in time", _LATER)
    if isinstance(error, httpx2.HTTPError):
        return FaultError("the connection to Gemini broke", "check the network", one_line(error), retries=2)
    return FaultError("what came back is not a reply from Gemini", "check your proxy and GOOGLE_GEMINI_BASE_URL")


def _status_fault(error: errors.APIError, model: str) -> FaultError:
    status, said, details = error.code, str(error.message or ""), str(error.details)
    if status in (401, 403) or (status == 400 and _BAD_KEY.search(details)):
        advice = "check GEMINI_API_KEY and GOOGLE_API_KEY, which wins if both are set"
        return FaultError("Gemini refused the key", advice, said, "service")
    if status == 404:
        return FaultError(f"Gemini has no model {model}", "name another with --gemini_model", said, "service")
    if status in (402, 429):
        delay = _RETRY_DELAY.search(details)
        wait = float(delay[1]) if delay else retry_after(error.response.headers)
        cause, advice = "Gemini's quota is used up", f"raise it or {_LATER}"
        if status == 402 or wait > LONGEST_WAIT or _DAILY_OR_NO_QUOTA.search(details):
            return FaultError(cause, advice, said, "service")
        return FaultError(cause, advice, said, "quota", retries=6, wait=wait)
    if status == 408 or status >= 500:
        return FaultError(f"Gemini answered HTTP {status}", _LATER, said, retries=4)
    return FaultError(f"Gemini answered HTTP {status}", "check --gemini_model and your account", said)


class _Message(BaseModel, alias_generator=to_camel):
    """The fields that we read. google-genai's own reading can raise on the model's text, and warns with the API's."""


class _Part(_Message):
    text: str = ""
    thought: bool = False


class _Content(_Message):
    parts: list[_Part] = []


class _Candidate(_Message):
    content: _Content = _Content()
    finish_reason: str | None = None


class _Feedback(_Message):
    block_reason: str | None = None


class _Response(_Message):
    candidates: list[_Candidate] = []
    prompt_feedback: _Feedback = _Feedback()
    model_version: str = ""


def _read_reply(body: str) -> GeminiReply:
    """Raises `ValueError` if the body is not the API's."""
    response = _Response.model_validate_json(body)
    if not response.model_fields_set:
        raise ValueError("some other JSON")
    version = re.sub(r"[^\w.*/@-]", "", response.model_version)[:100].removeprefix("models/") or "unreported"
    if fault := _unfinished(response):
        return GeminiReply(version=version, text="", fault=fault)
    parts = response.candidates[0].content.parts
    return GeminiReply(version=version, text="".join(part.text for part in parts if not part.thought), fault=None)


def _unfinished(response: _Response) -> str | None:
    if block := response.prompt_feedback.block_reason:
        return f"Gemini blocked the prompt ({_known(block)})"
    if not response.candidates:
        return "Gemini's reply is empty"
    finish = response.candidates[0].finish_reason
    if finish in ("MAX_TOKENS", "CONTINUATION"):
        return "Gemini's reply was cut off"
    return None if finish == "STOP" else f"Gemini did not finish its reply ({_known(finish)})"


def _known(reason: str | None) -> str | None:
    return reason if reason in _KNOWN_REASONS else "no known reason"
