"""Puts a failed request into words, and says whether another try can help."""

import re
from dataclasses import dataclass
from typing import Literal

import httpx2
from google.genai.errors import APIError

from harness.core.errors import HarnessError, one_line
from harness.llm.key import WITHOUT_GEMINI, without_key

LONGEST_WAIT = 120
"""Seconds. A rate limit that lasts longer is a used-up quota."""

_DAILY_OR_NO_QUOTA = re.compile(r"PerDay|per day|limit: 0\b|credits are depleted|spending cap", re.IGNORECASE)
_BAD_KEY = re.compile(r"API[ _]key", re.IGNORECASE)
_RETRY_DELAY = re.compile(r"'retryDelay': '(\d+(?:\.\d+)?)s'")
_LATER = "run the same command later to resume"


@dataclass(frozen=True)
class Fault:
    cause: str
    """Goes into results, so it quotes nothing that the service sent."""
    advice: str
    """What to do if every call fails like this."""
    said: str = ""
    """The service's own words, for the terminal alone."""
    blame: Literal["service", "rate", "unknown"] = "unknown"
    """Where it is unknown, the call itself may be at fault."""
    retries: int = 0
    wait: float = 0
    """Seconds for which the service asked to be left alone."""

    def stop(self) -> HarnessError:
        words = "".join(filter(str.isprintable, " ".join(without_key(self.said).split())))[:200]
        quoted = f' ("{words}")' if words else ""
        return HarnessError(f"{self.cause}{quoted}; {self.advice}, {WITHOUT_GEMINI}")


def describe(error: Exception, model: str) -> Fault:
    if isinstance(error, APIError):
        return _refusal(error, model)
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError | httpx2.UnsupportedProtocol):
        return Fault("Gemini cannot be reached", "check the network", one_line(error), "service", retries=2)
    if isinstance(error, TimeoutError | httpx2.TimeoutException):
        return Fault("Gemini did not answer in time", _LATER)
    if isinstance(error, httpx2.HTTPError):
        return Fault("the connection to Gemini broke", "check the network", one_line(error), retries=2)
    return Fault("what came back is not a reply from Gemini", "check your proxy and GOOGLE_GEMINI_BASE_URL")


def _refusal(error: APIError, model: str) -> Fault:
    status, said, details = error.code, str(error.message or ""), str(error.details)
    if status in (401, 403) or (status == 400 and _BAD_KEY.search(details)):
        advice = "check GEMINI_API_KEY and GOOGLE_API_KEY, which wins if both are set"
        return Fault("Gemini refused the key", advice, said, "service")
    if status == 404:
        return Fault(f"Gemini has no model {model}", "name another with --gemini_model", said, "service")
    if status in (402, 429):
        wait = _asked_wait(error)
        cause, advice = "Gemini's quota is used up", f"raise it or {_LATER}"
        if status == 402 or wait > LONGEST_WAIT or _DAILY_OR_NO_QUOTA.search(details):
            return Fault(cause, advice, said, "service")
        return Fault(cause, advice, said, "rate", retries=6, wait=wait)
    if status == 408 or status >= 500:
        return Fault(f"Gemini answered HTTP {status}", _LATER, said, retries=4)
    return Fault(f"Gemini answered HTTP {status}", "check --gemini_model and your account", said)


def _asked_wait(error: APIError) -> float:
    if delay := _RETRY_DELAY.search(str(error.details)):
        return float(delay[1])
    header = error.response.headers.get("retry-after", "")
    return float(header) if header.isdecimal() else 0
