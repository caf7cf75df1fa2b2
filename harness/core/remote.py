"""Requests to a service over HTTP: whether it answers, what is retried, what stops the run, and how many at once."""

import random
import time
from collections.abc import Awaitable, Callable, Collection, Generator, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Literal, TypeVar, cast

import anyio
from anyio.from_thread import start_blocking_portal
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_exponential

from harness.core.errors import HarnessError

LONGEST_WAIT = 120
"""Seconds. A rate limit that lasts longer is a used-up quota."""
_HUB_WAIT = 10

T = TypeVar("T")


@dataclass(eq=False, repr=False)
class FaultError(Exception):
    """A failed request, in words."""

    cause: str
    """Goes into results, so it quotes nothing that the service sent."""
    advice: str
    """What to do if every request fails like this."""
    said: str = ""
    """The service's own words, without secrets, for the terminal alone."""
    blame: Literal["service", "quota", "unknown"] = "unknown"
    """Where it is unknown, the request itself may be at fault. Otherwise the run stops after the last retry."""
    status: int | None = None
    retries: int = 0
    wait: float = 0
    """Seconds for which the service asked to be left alone."""

    def __str__(self) -> str:
        return self.cause


class Retrier:
    """Retries the requests of one run, and sends no more once one of them has stopped it."""

    def __init__(self, first_delay: float, *, prefix: str = "", suffix: str = "") -> None:
        """Each delay is twice the one before. `prefix` and `suffix` go around the message that stops the run."""
        self.answered = 0
        self._backoff = wait_exponential(first_delay, max=32 * first_delay)
        self._prefix, self._suffix = prefix, suffix
        self._stopped: HarnessError | None = None

    async def send(self, request: Callable[[], Awaitable[T]]) -> T:
        """Raises `FaultError` if the request may be at fault, and `HarnessError` if the run cannot go on."""
        answered = self.answered

        def renew_retries(state: RetryCallState) -> None:
            """While other requests get through, the quota is not gone."""
            nonlocal answered
            if _fault(state).blame == "quota" and self.answered > answered:
                state.attempt_number, answered = 1, self.answered

        retrying = AsyncRetrying(
            retry=retry_if_exception_type(FaultError),
            after=renew_retries,
            stop=lambda state: state.attempt_number > _fault(state).retries,
            wait=lambda state: _fault(state).wait + self._backoff(state) * random.uniform(1, 1.25),
            sleep=anyio.sleep,
            reraise=True,
        )
        try:
            return await retrying(self._attempt, request)
        except FaultError as fault:
            if fault.blame == "unknown":
                raise
            raise self.stop(fault) from None

    def stop(self, fault: FaultError) -> HarnessError:
        """The error that ends the run, which is that of the first fault to do so."""
        quoted = f' ("{fault.said}")' if fault.said else ""
        message = f"{self._prefix}{fault.cause}{quoted}; {fault.advice}{self._suffix}"
        self._stopped = self._stopped or HarnessError(message)
        return self._stopped

    async def _attempt(self, request: Callable[[], Awaitable[T]]) -> T:
        if self._stopped:
            raise self._stopped
        reply = await request()
        self.answered += 1
        return reply


def _fault(state: RetryCallState) -> FaultError:
    return cast(FaultError, state.outcome and state.outcome.exception())


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that a response asks us to wait, or 0."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            return max(0, float(headers.get(name, "")) / per_second)
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return 0


def redact(text: str, secrets: Collection[str]) -> str:
    """A service's words as one short, printable line."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return "".join(filter(str.isprintable, " ".join(text.split())))[:300]


def check_key(key: str, name: str, suffix: str = "") -> None:
    """The HTTP library would refuse such a header too, but would show it."""
    if not (key.isascii() and key.isprintable()):
        raise HarnessError(f"{name} holds a line break or a character that is not ASCII; set it again{suffix}")


def run_concurrently(
    jobs: Iterable[Callable[[], Awaitable[T]]],
    limit: int,
    connection: AbstractAsyncContextManager[object],
    grace: float = 0,
) -> Generator[list[T], None, None]:
    """The results as they arrive, with at most `limit` jobs in flight.

    Jobs run on an event loop in another thread, where Ctrl-C can cancel them. This one draws them from `jobs`, and
    so can encode images meanwhile. If one stops the run, the others get `grace` seconds to finish.
    """
    pending: set[Future[T]] = set()
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(connection):
        try:
            for job in jobs:
                yield from _finished(pending, block=len(pending) >= limit)
                pending.add(portal.start_task_soon(job))
            while pending:
                yield from _finished(pending, block=True)
        except HarnessError:
            wait(pending, grace)
            raise
        finally:
            for future in pending:
                future.cancel()


def _finished(pending: set[Future[T]], *, block: bool) -> Iterator[list[T]]:
    """What has been answered is handed over before an error stops the run."""
    done, _ = wait(pending, None if block else 0, FIRST_COMPLETED)
    pending -= done
    if results := [future.result() for future in done if future.exception() is None]:
        yield results
    for future in done:
        future.result()


def hub_answers() -> bool:
    """With any status, and never under `HF_HUB_OFFLINE`. Its client would retry each file for half a minute."""
    import httpx2
    from huggingface_hub import constants, get_session

    try:
        get_session().head(constants.ENDPOINT, timeout=_HUB_WAIT, follow_redirects=False)
    except (httpx2.TransportError, ConnectionError):
        return False
    return True
