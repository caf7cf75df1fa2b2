"""Puts a failed request into words, both as one question's failure and as a reason to stop the run."""

import re
from collections.abc import Collection
from typing import get_args

import openai

from harness.core.errors import one_line
from harness.models.openai.arguments import Omissible
from harness.models.openai.fields import EXTENSIONS

LONGEST_WAIT = 120
"""The `openai` client does not wait for a longer `Retry-After`."""
TOO_LONG = re.compile(r"context[ _](length|size|window)|model length|too (long|large)", re.IGNORECASE)
STATUS_ADVICE = {
    401: "set OPENAI_API_KEY to a key that it accepts",
    403: "check that OPENAI_API_KEY may use this model",
    404: "check that pretrained is the server's name for the model, and base_url, which usually ends in /v1",
    429: "wait or raise the quota, then run the same command to resume",
}


class FaultError(Exception):
    """A failure that may be the question's or the whole server's."""

    def __init__(self, cause: str, advice: str, said: str = "", *, status: int | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        """Goes into results, so it quotes nothing that the server sent."""
        self.advice = advice
        """What to do if every request fails like this."""
        self.said = said
        """The server's own words, without secrets, for the terminal alone."""
        self.status = status


def describe(error: openai.APIError, secrets: Collection[str]) -> FaultError:
    if isinstance(error, openai.APITimeoutError):
        return FaultError("the request timed out", "check that it is running, raise timeout or lower concurrency")
    if not isinstance(error, openai.APIStatusError):
        said = redact(one_line(error.__cause__ or error), secrets)
        return FaultError("the connection failed", "check base_url, and that the server is running", said)
    status = error.status_code
    message = error.message.partition(" - ")[2] or str(error.body or "")
    cause = f"the server answered HTTP {status}"
    if status == 429:
        cause += " (rate limit); lower concurrency or raise retries"
    elif status == 413 or (status == 400 and TOO_LONG.search(message)):
        cause += " (too long); lower longest_edge, max_frames or max_new_tokens"
    said = "" if status == 401 else redact(message, secrets)  # a refused key comes back half masked
    return FaultError(cause, STATUS_ADVICE.get(status) or _advice(status, message), said, status=status)


def out_of_quota(error: openai.APIError) -> bool:
    """A rate limit that no retry will outlast."""
    if not isinstance(error, openai.RateLimitError):
        return False
    wait = error.response.headers.get("retry-after", "")
    return error.code == "insufficient_quota" or (wait.isdecimal() and float(wait) > LONGEST_WAIT)


def redact(text: str, secrets: Collection[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return "".join(filter(str.isprintable, " ".join(text.split())))[:300]


def _advice(status: int, message: str) -> str:
    if status < 400:
        return "redirects are not followed, so give the final address as base_url"
    words = set(re.findall(r"\w+", message.lower())) if status < 500 else set()
    if words & {*EXTENSIONS, "max_tokens"} and not TOO_LONG.search(message):
        return "if it takes only OpenAI's own fields, add hosted=true to --model_args"
    if words & {"logprobs", "top_logprobs"}:
        return "add logprobs=false, or a lower top_logprobs, to --model_args"
    if refused := words & set(get_args(Omissible)):
        return f"to leave that field out, add omit={','.join(sorted(refused))} to --model_args"
    return "see the server's log, and check that the model takes images"
