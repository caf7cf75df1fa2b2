"""The review page's server. It is for one person on this machine, and answers only under the journal's secret."""

import io
import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

from pydantic import Field, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route

from harness.core.errors import HarnessError
from harness.core.media import load_image
from harness.core.schema import Settings
from harness.gate.pages import TURNS, Turn
from harness.gate.review import FieldReview
from harness.gate.web import LOOPBACK_NAMES, address_of, http_server, read_body
from harness.review import render_review

MOST_CHARACTERS = 10_000
LONGEST_SIDE = 2400
PRIVATE = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Frame-Options": "DENY"}


class Posted(Settings):
    key: str
    text: str = Field(max_length=MOST_CHARACTERS)


@contextmanager
def serving(review: FieldReview, listener: socket.socket) -> Iterator[str]:
    """Gives the page's address. The server runs in a thread, until the block ends."""
    routes = _Routes(review)
    own = [
        Route("/", routes.page),
        Route("/items", routes.items),
        Route("/pages/{sha256}/{number:int}/{turned:int}", routes.image),
        Route("/verdicts", routes.verdict, methods=["POST"]),
    ]
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=LOOPBACK_NAMES)
    server = http_server(Starlette(routes=[Mount(f"/{review.journal.token}", routes=own)], middleware=[hosts]))
    (thread := Thread(target=server.run, args=([listener],), name="harness-review", daemon=True)).start()
    try:
        yield f"{address_of(listener)}/{review.journal.token}/"
    finally:
        server.should_exit = True
        thread.join()


class _Routes:
    def __init__(self, review: FieldReview) -> None:
        self.review = review

    def page(self, request: Request) -> Response:
        review = self.review
        data = review.shown() | {"storage": f"harness-gate-{review.journal.token}", "next": review.next_step}
        page = render_review("fields", name=review.table.name, data=data, most_characters=MOST_CHARACTERS)
        return HTMLResponse(page.encode(errors="replace"), headers=PRIVATE)

    def items(self, request: Request) -> Response:
        after = request.query_params.get("after", "")
        shown = self.review.shown(int(after) if after.isdecimal() and len(after) < 10 else 0)
        return Response(json.dumps(shown), headers=PRIVATE, media_type="application/json")

    def image(self, request: Request) -> Response:
        asked = request.path_params
        if asked["sha256"] not in self.review.by_hash or asked["turned"] not in (0, *TURNS):
            return PlainTextResponse("There is no such page.", 404)
        try:
            image = load_image(self.review.page(asked["sha256"], asked["number"]))
        except HarnessError as error:
            return PlainTextResponse(str(error), 404)
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        Turn(asked["turned"]).apply(image).save(encoded := io.BytesIO(), "JPEG", quality=90)
        return Response(encoded.getvalue(), headers={"Cache-Control": "private, max-age=600"}, media_type="image/jpeg")

    async def verdict(self, request: Request) -> Response:
        try:
            posted = Posted.model_validate_json(await read_body(request, 8 * MOST_CHARACTERS))
        except ValidationError:
            return PlainTextResponse(f"A verdict has a key, and a text of at most {MOST_CHARACTERS:,} characters.", 422)
        if posted.key not in self.review.items:
            return PlainTextResponse("This field is not in the review that is running now.", 404)
        try:
            warning = await run_in_threadpool(self.review.decide, posted.key, posted.text)
            return JSONResponse({"warning": warning, "unclear": self.review.items[posted.key].unclear(posted.text)})
        except HarnessError as error:
            return PlainTextResponse(f"The server {error}.", 507)
