"""`harness gate serve`: a gate behind HTTP. An upload is held in memory, and only until it is answered."""

import asyncio
import os
import secrets
import socket
from collections.abc import AsyncGenerator, Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from typing import Annotated, Any, NoReturn, cast

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import ConfigDict, Field
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser

from harness.core.errors import HarnessError, QuestionError, one_line
from harness.core.media import Media, load_image
from harness.core.progress import log
from harness.core.schema import Settings
from harness.gate.apply import NO_QUESTION, Gate
from harness.gate.batching import RequestBatcher
from harness.gate.certificate import Certificate
from harness.gate.decisions import Decision
from harness.gate.export import Status, status_of
from harness.gate.inputs import document_of
from harness.gate.pages import MOST_PAGES
from harness.gate.questions import Question
from harness.gate.reader import DocumentJob
from harness.gate.web import LOOPBACK, http_server, is_loopback, listen, read_body

TOKEN = "HARNESS_GATE_TOKEN"
LEAST_TOKEN = 16
MOST_QUESTIONS, MOST_CHARACTERS = 100, 1000
_FILE = {"type": "string", "format": "binary"}
UPLOAD = {
    "required": True,
    "content": {
        "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _FILE}, "required": ["file"]}},
        "application/octet-stream": {"schema": _FILE},
    },
}
REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The upload is no whole form with one file."},
    401: {"description": "The token is missing or wrong."},
    408: {"description": "The upload took too long."},
    413: {"description": "The upload has too many bytes or pages."},
    422: {"description": "The file is no image or PDF, or a question cannot be asked."},
    502: {"description": "The model failed."},
    503: {"description": "The queue is full."},
}


class ServeConfig(Settings):
    host: str = LOOPBACK
    port: int = Field(8000, ge=0, le=65535)
    max_megabytes: float = Field(25, gt=0)
    max_pages: int = Field(20, ge=1, le=MOST_PAGES)
    max_queue: int = Field(32, ge=1)

    def token(self) -> str | None:
        token = os.environ.get(TOKEN, "").strip()
        if not token and not is_loopback(self.host):
            raise HarnessError(f"other machines can reach --host {self.host}, so set {TOKEN} to a secret for clients")
        if 0 < len(token) < LEAST_TOKEN:
            raise HarnessError(f"{TOKEN} must have at least {LEAST_TOKEN} characters")
        return token or None

    def listen(self) -> socket.socket:
        self.token()
        return listen(self.port, self.host)


class Asking(Settings):
    model_config = ConfigDict(defer_build=False)

    question: list[Annotated[str, Field(max_length=MOST_CHARACTERS)]] = Field([], max_length=MOST_QUESTIONS)
    """Fields or questions, in place of all the gate's."""
    field: str | None = Field(None, max_length=MOST_CHARACTERS)
    """Of a question that is worded per document."""
    separate_pages: bool = False
    name: str = Field("upload", max_length=MOST_CHARACTERS)
    """For the decisions, where the upload is no form."""


@dataclass
class Decided:
    status: Status
    decisions: list[Decision]


@dataclass
class Health:
    status: str
    gate: str
    waiting: int
    failures: int
    """The latest uploads in a row on which the model failed."""


@dataclass
class About:
    gate: str
    void: bool
    questions: list[Question]
    certificate: Certificate
    limits: dict[str, float]
    drift: str | None


def serve(gate: Gate, config: ServeConfig, listener: socket.socket) -> None:
    """Until it is stopped by a signal."""
    with closing(RequestBatcher(gate)) as batcher:
        http_server(make_app(batcher, config)).run([listener])


def make_app(batcher: RequestBatcher, config: ServeConfig) -> FastAPI:
    service, gate = _Service(batcher, config), batcher.gate
    # The interactive pages are left out, since they load scripts from other hosts.
    app = FastAPI(title="harness gate", version=version("abstention-harness"), docs_url=None, redoc_url=None)
    guarded = [Depends(service.authorize)]

    @app.get("/health")
    async def health(response: Response) -> Health:
        """It needs no token. A void gate answers 503, since it accepts nothing."""
        response.status_code = 503 if gate.void else 200
        return Health("void" if gate.void else "ok", gate.identity(), service.waiting, service.failures)

    @app.get("/gate", dependencies=guarded)
    async def about() -> About:
        """What it asks, what it promises, and its limits."""
        limits, record = config.model_dump(exclude={"host", "port"}), gate.record
        return About(gate.identity(), bool(gate.void), record.questions, gate.certificate, limits, gate.drift.finding())

    @app.post("/decisions", dependencies=guarded, responses=REFUSALS, openapi_extra={"requestBody": UPLOAD})
    async def decisions(request: Request, asking: Annotated[Asking, Query()]) -> Decided:
        """Upload one image, TIFF or PDF, and get a decision for each field."""
        found = await service.decide(request, asking)
        return Decided(status_of(found), found)

    return app


class _Service:
    """Its counts change on the event loop alone."""

    def __init__(self, batcher: RequestBatcher, config: ServeConfig) -> None:
        self.batcher, self.config, self.token = batcher, config, config.token()
        self.most_bytes = int(config.max_megabytes * 1e6)
        self.waiting = self.held = 0
        """The uploads that are whole and unanswered, and the bytes of all. A stalled one has no place in the queue."""
        self.failures = 0

    async def authorize(
        self,
        request: Request,
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if self.token is None:
            if "origin" in request.headers or not is_loopback(request.url.hostname or ""):
                raise HTTPException(403, f"without {TOKEN}, this gate answers only programs on its own machine")
        elif given is None or not secrets.compare_digest(given.credentials.encode(), self.token.encode()):
            raise HTTPException(401, "send the header `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"})

    async def decide(self, request: Request, asking: Asking) -> list[Decision]:
        received = 0

        def take(size: int) -> None:
            nonlocal received
            self._check_room(size)
            self.held, received = self.held + size, received + size

        try:
            self._check_room(0)
            name, content = await _file_in(request, await read_body(request, self.most_bytes, take))
            self._check_room(0)
            self.waiting += 1
            try:
                jobs = await run_in_threadpool(self._jobs, name or asking.name, content, asking)
                return await self._unless_abandoned(request, jobs)
            finally:
                self.waiting -= 1
        finally:
            self.held -= received

    def _check_room(self, size: int) -> None:
        if self.waiting >= self.config.max_queue or self.held + size > self.config.max_queue * self.most_bytes:
            raise HTTPException(503, f"the queue of {self.config.max_queue} uploads is full", {"Retry-After": "1"})

    def _jobs(self, name: str, content: bytes, asking: Asking) -> list[DocumentJob]:
        gate, document = self.batcher.gate, document_of(content, name[:MOST_CHARACTERS])
        if isinstance(document.media, str):
            raise HTTPException(422, document.media)
        if document.pages > self.config.max_pages:
            raise HTTPException(413, f"it has {document.pages:,} pages, over the limit of {self.config.max_pages}")
        try:
            asked = gate.questions(asking.question, asking.field)
        except HarnessError as error:
            raise HTTPException(422, str(error)) from error
        if not asked:
            raise HTTPException(422, f"{NO_QUESTION.partition(';')[0]}; add ?question=…")
        documents = document.separated() if asking.separate_pages else [document]
        return [gate.job(each, asked, separate_pages=asking.separate_pages) for each in documents]

    async def _unless_abandoned(self, request: Request, jobs: Sequence[DocumentJob]) -> list[Decision]:
        answer, gone = asyncio.wrap_future(self.batcher.submit(jobs)), asyncio.ensure_future(request.receive())
        try:
            either: list[asyncio.Future[Any]] = [answer, gone]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not answer.done():
                raise HTTPException(400, "the client has gone")
        finally:
            gone.cancel()
            answer.cancel()
        if error := answer.exception():
            self._fail(one_line(error))
        if status_of(found := answer.result()) == "failed":
            await run_in_threadpool(_check_pages, jobs)
            self._fail(found[0].cause)
        self.failures = 0
        return found

    def _fail(self, cause: str | None) -> NoReturn:
        self.failures += 1
        log.error("A document could not be decided: %s", cause)
        raise HTTPException(502, "the model failed; the server's log says why")


def _check_pages(jobs: Sequence[DocumentJob]) -> None:
    """A file whose header is sound may still be cut short."""
    try:
        for page in (page.media for job in jobs for page in job.document.separated()):
            load_image(cast(Media, page))
    except QuestionError as error:
        raise HTTPException(422, str(error)) from error


async def _file_in(request: Request, body: bytes) -> tuple[str | None, bytes]:
    """A form's one file and its name, or else the body itself."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return None, body

    async def parts() -> AsyncGenerator[bytes, None]:
        yield body

    parser = MultiPartParser(request.headers, parts(), max_files=1, max_fields=0)
    parser.spool_max_size = len(body)  # so that nothing goes to disk
    try:
        with_files = list((await parser.parse()).values())
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"send a form with one file, and any question in the address ({error})") from error
    if not with_files or not isinstance(file := with_files[0], UploadFile):
        raise HTTPException(400, "the form holds no whole file")
    return file.filename, await file.read()
