"""Keeps a fixed number of calls in flight, and caches each reply as it arrives."""

from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait

from anyio.from_thread import BlockingPortal, start_blocking_portal
from pydantic import BaseModel

from harness.core.errors import HarnessError, QuestionError
from harness.core.progress import progress_bar
from harness.llm.cache import Reply, ReplyCache
from harness.llm.call import Call
from harness.llm.service import Service

CONCURRENCY = 8
GRACE = 3
"""Seconds for which a run that must stop still waits for the replies that it has paid for."""

Outcome = tuple[str, Reply | QuestionError]


class Batch:
    """Requests run on an event loop in another thread, where Ctrl-C can cancel them. This one encodes images."""

    def __init__(self, model: str, schema: type[BaseModel], cache: ReplyCache) -> None:
        self._service = Service(model, schema.model_json_schema())
        self._schema, self._cache = schema, cache
        self._pending: set[Future[Outcome]] = set()

    def send(self, calls: Mapping[str, Call], purpose: str) -> dict[str, Reply | QuestionError]:
        """`calls` and their outcomes go by cache key."""
        outcomes = {}
        with (
            progress_bar(purpose, len(calls), "call") as bar,
            start_blocking_portal() as portal,
            portal.wrap_async_context_manager(self._service.http),
        ):
            try:
                for key, outcome in self._outcomes(calls, portal):
                    outcomes[key] = outcome
                    bar.update()
            except HarnessError:
                wait(self._pending, GRACE)
                raise
            finally:
                for future in self._pending:
                    future.cancel()
        return outcomes

    def _outcomes(self, calls: Mapping[str, Call], portal: BlockingPortal) -> Iterator[Outcome]:
        for key, call in calls.items():
            yield from self._finished(block=len(self._pending) >= CONCURRENCY)
            if reply := self._cache.get(key):  # a run that shares the cache got there first
                yield key, reply
                continue
            try:
                self._pending.add(portal.start_task_soon(self._ask, key, call.prompt, call.jpeg()))
            except QuestionError as error:
                yield key, error
        while self._pending:
            yield from self._finished(block=True)

    def _finished(self, *, block: bool) -> Iterator[Outcome]:
        done, self._pending = wait(self._pending, None if block else 0, FIRST_COMPLETED)
        return (future.result() for future in done)

    async def _ask(self, key: str, prompt: str, jpeg: bytes | None) -> Outcome:
        try:
            reply = await self._service.answer(prompt, jpeg)
        except QuestionError as error:
            return key, error
        self._cache.put(key, reply, usable=not isinstance(reply.read(self._schema), QuestionError))
        return key, reply
