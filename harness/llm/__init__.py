"""The one Gemini client, and the one place that decides whether data may go to it.

It answers calls from the cache, and pays only for the rest. google-genai is imported only when a call goes out.
"""

import io
import os
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel, field_validator

from harness.core.errors import HarnessError, QuestionError
from harness.core.files import check_writable
from harness.core.hashing import digest
from harness.core.media import Media, load_image
from harness.core.progress import log, progress_bar
from harness.core.schema import Settings
from harness.llm.cache import GeminiReply, ReplyCache, Shape

Role = Literal["questions", "extract", "judge"]
ROLES: tuple[Role, ...] = get_args(Role)
DEFAULT_MODEL = "gemini-3.8-flash"
KEY_VARIABLES = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
"""In the order in which google-genai reads them."""
LONGEST_EDGE = 3072
"""It keeps a request well below the service's limit of size."""
CONCURRENCY = 8
GRACE = 3
"""Seconds for which a run that must stop still waits for the replies that it has paid for."""


@dataclass(frozen=True)
class Call:
    """One thing to ask Gemini."""

    prompt: str
    media: Media | None = None

    def identity(self) -> dict[str, object]:
        return {"prompt": self.prompt, "media": self.media.identity() if self.media else None}

    def jpeg(self) -> bytes | None:
        """The upright image, without the file's metadata."""
        if self.media is None:
            return None
        image, encoded = load_image(self.media), io.BytesIO()
        image.thumbnail((LONGEST_EDGE, LONGEST_EDGE))
        image.info.clear()
        image.save(encoded, "JPEG", quality=92, subsampling=0)
        return encoded.getvalue()


class UnpaidError(HarnessError):
    """A call would have to be paid for, in a run that spends nothing."""


class Gemini:
    def __init__(self, model: str, cache_dir: Path, *, pays: bool = True) -> None:
        self.model, self.pays = model, pays
        self.versions: set[str] = set()
        """The model versions behind the usable replies so far, cached ones included."""
        self._cache = ReplyCache(cache_dir)

    def ask(self, calls: Sequence[Call], schema: type[Shape], purpose: str) -> list[Shape | QuestionError]:
        """One value or error per call, in order. `purpose` labels the progress, as in "judging answers".

        Raises `HarnessError` if no call can succeed. What has arrived by then is cached.
        """
        shape = digest(schema.model_json_schema())
        keys = [digest(self.model, call.identity(), shape) for call in calls]
        distinct = dict(zip(keys, calls, strict=True))
        replies: dict[str, GeminiReply | QuestionError] = {
            key: reply for key in distinct if (reply := self._cache.get(key))
        }
        if missing := {key: call for key, call in distinct.items() if key not in replies}:
            if not self.pays:
                raise UnpaidError(f"{purpose} takes {len(missing):,} paid calls to {self.model}")
            replies |= self._send(missing, schema, purpose.capitalize(), cached=len(replies))
        values = self._read(replies, schema)
        return [values[key] for key in keys]

    def _send(
        self, calls: Mapping[str, Call], schema: type[BaseModel], purpose: str, cached: int
    ) -> dict[str, GeminiReply | QuestionError]:
        """By cache key. Each reply is cached as it arrives."""
        from harness.core.remote import run_concurrently
        from harness.llm.service import GeminiService

        service = GeminiService(self.model, schema.model_json_schema(), find_key())
        check_writable(self._cache.folder)
        log.info("%s: %d call%s to %s (%d more cached)", purpose, len(calls), "s"[: len(calls) - 1], self.model, cached)
        replies: dict[str, GeminiReply | QuestionError] = {}

        async def fetch(key: str, prompt: str, jpeg: bytes | None) -> None:
            try:
                if not (reply := self._cache.get(key)):  # a run that shares the cache may have got there first
                    reply = await service.answer(prompt, jpeg)
                    self._cache.put(key, reply, usable=not isinstance(reply.read(schema), QuestionError))
                replies[key] = reply
            except QuestionError as error:
                replies[key] = error

        def jobs() -> Iterator[Callable[[], Awaitable[None]]]:
            for key, call in calls.items():
                try:
                    yield partial(fetch, key, call.prompt, call.jpeg())
                except QuestionError as error:
                    replies[key] = error

        with (
            progress_bar(purpose, len(calls), "call") as bar,
            closing(run_concurrently(jobs(), CONCURRENCY, service.http, GRACE)) as finished,
        ):
            for done in finished:
                bar.update(len(done))
        return replies

    def _read(
        self, replies: Mapping[str, GeminiReply | QuestionError], schema: type[Shape]
    ) -> dict[str, Shape | QuestionError]:
        values: dict[str, Shape | QuestionError] = {}
        unusable = 0
        for key, reply in replies.items():
            if isinstance(reply, QuestionError):
                values[key] = reply
                continue
            values[key] = reply.read(schema)
            if isinstance(values[key], QuestionError):
                unusable += 1
            else:
                self._note(reply.version)
        if unusable:
            log.warning(
                "Unusable replies from Gemini: %d. To pay for them again, delete %s", unusable, self._cache.unusable
            )
        return values

    def _note(self, version: str) -> None:
        if version != self.model and version not in self.versions:
            log.warning("Gemini was asked for %s, but the version that answered is %s", self.model, version)
        self.versions.add(version)


class GeminiChoice(Settings):
    gemini: tuple[Role, ...] | None = None
    """The roles that Gemini plays. Unset, it plays all of them on public data, if there is a key."""
    gemini_model: str = DEFAULT_MODEL

    def gemini_for(self, role: Role, *, public: bool, cache_dir: Path) -> Gemini | None:
        """A client, or `None` where the role falls to its local stand-in."""
        wanted = public and bool(find_key()) if self.gemini is None else role in self.gemini
        return Gemini(self.gemini_model, cache_dir, pays=self.pays) if wanted else None

    @property
    def pays(self) -> bool:
        return True

    @field_validator("gemini", mode="before")
    @classmethod
    def _read_roles(cls, value: object) -> tuple[Role, ...] | None:
        if value is None:
            return None
        parts = value if isinstance(value, list | tuple) else [value]
        names = {name.strip().lower() for part in parts for name in str(part).split(",") if name.strip()}
        if not parts or names == {"none"}:
            return ()
        if not names or not names <= {*ROLES, "all"}:
            raise ValueError(f"expected all, none, or some of {', '.join(ROLES)}")
        return tuple(role for role in ROLES if names & {role, "all"})

    @field_validator("gemini_model")
    @classmethod
    def _check_model(cls, value: str) -> str:
        name = value.strip().removeprefix("models/")
        if not re.fullmatch(r"\w+(?:[.-]\w+)*", name, re.ASCII):
            raise ValueError(f"expected a name such as {DEFAULT_MODEL}")
        return name


def find_key() -> str:
    """The key, or an empty string."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in KEY_VARIABLES)), "")
