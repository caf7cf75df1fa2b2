"""Keeps a fixed number of questions in flight, and hands each back as it finishes."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait

from anyio.from_thread import start_blocking_portal

from harness.core.errors import QuestionError
from harness.core.progress import log
from harness.models.base import Outcome, Visit
from harness.models.openai.address import Address
from harness.models.openai.arguments import OpenAIArguments
from harness.models.openai.fields import image_part
from harness.models.openai.questioning import Questioning
from harness.models.openai.server import Server


def collect(
    address: Address, arguments: OpenAIArguments, visits: Iterable[Visit]
) -> Generator[list[Outcome], None, None]:
    """Requests run on an event loop in another thread, where Ctrl-C can cancel them. This one encodes images."""
    server = Server(address, arguments)
    questioning = Questioning(server)
    pending: set[Future[Outcome]] = set()
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(server.connected()):
        try:
            for visit in visits:
                try:
                    images = [image_part(image) for image in arguments.look(visit.media).images]
                except QuestionError as error:
                    yield [Outcome(request, error=str(error)) for request in visit.requests]
                    continue
                for request in visit.requests:
                    yield from _finished(pending, block=len(pending) >= arguments.concurrency)
                    pending.add(portal.start_task_soon(questioning.answer, images, request))
            while pending:
                yield from _finished(pending, block=True)
        finally:
            for future in pending:
                future.cancel()
    _warn_of_ties(questioning)


def _finished(pending: set[Future[Outcome]], *, block: bool) -> Iterator[list[Outcome]]:
    """What has been answered is handed over before an error stops the run."""
    done, _ = wait(pending, None if block else 0, FIRST_COMPLETED)
    pending -= done
    if outcomes := [future.result() for future in done if future.exception() is None]:
        yield outcomes
    for future in done:
        future.result()


def _warn_of_ties(questioning: Questioning) -> None:
    for need, count in (+questioning.blind).items():
        log.warning(
            "On %d of %d questions the server listed none of %s among the likeliest tokens, so those options tie",
            count,
            questioning.follow_ups[need],
            ", ".join(need.options),
        )
