"""What a model looks at, and the one way that its bytes become pixels."""

import hashlib
import io
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from PIL import Image

from harness.core.errors import QuestionError, one_line
from harness.core.pictures import BadMediaError, Headers, NotAPictureError, draw_page, read_headers

LOADER_VERSION = 2
"""Goes up whenever some file comes to give other pixels. A gate's certificate records it."""

SMALL_IMAGE = 256
"""The longest side of an image that a model may be shown at less cost."""

_SETTLED_NS = 2_000_000_000
"""File times can be this coarse, so a younger file may change again and keep its times."""


class Fixed(ABC):
    """Bytes that have no file of their own, and never change."""

    @abstractmethod
    def open(self) -> BinaryIO: ...

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    @cached_property
    def sha256(self) -> str:
        return file_hash(self)


@dataclass(frozen=True)
class InMemory(Fixed):
    content: bytes = field(repr=False)

    def open(self) -> BinaryIO:
        return io.BytesIO(self.content)


Source = Path | Fixed


class Edit(Protocol):
    """A change to the pixels, made each time that they are loaded."""

    def identity(self) -> dict[str, object]: ...

    def apply(self, image: Image.Image, frame: int) -> Image.Image: ...


@dataclass(frozen=True)
class Media:
    """An image, or a video up to a time. Names play no part in equality."""

    name: str = field(compare=False)
    """For messages and results, so relative to the dataset and never an absolute path."""
    source: Source = field(compare=False, repr=False)
    sha256: str
    video: bool = False
    until: float | None = None
    """The second at which the question is asked. `None` is the video's end."""
    edits: tuple[Edit, ...] = ()
    """Applied in turn."""
    page: int | None = None
    """From 1, in a file that has several."""
    loader: int = 1
    """The first `LOADER_VERSION` to show this file as today's does. Evidence lasts until the pixels change."""
    small: bool = field(default=False, compare=False)
    """Whether the file holds an image of at most `SMALL_IMAGE`."""

    @classmethod
    def of(cls, name: str, source: Source, *, video: bool = False, until: float | None = None) -> "Media":
        with _naming(name):
            media = cls(name, source, _current_hash(source), video, until)
        return media if video else _described(media)

    def identity(self) -> dict[str, object]:
        """All that decides what the model sees."""
        until = None if self.until is None else float(self.until)
        edit = {f"edit{place or ''}": each.identity() for place, each in enumerate(self.edits)}
        page = {"page": self.page} if self.page else {}
        loader = {"loader": self.loader} if self.loader > 1 else {}
        return {"sha256": self.sha256, **({"until": until} if self.video else {}), **edit, **page, **loader}

    def with_edit(self, edit: Edit) -> "Media":
        return replace(self, edits=(*self.edits, edit))

    def edited(self, image: Image.Image, frame: int = 0) -> Image.Image:
        for edit in self.edits:
            image = edit.apply(image, frame)
        return image

    def read_bytes(self) -> bytes:
        with _naming(self.name):
            content = self.source.read_bytes()
        self._expect(hashlib.sha256(content).hexdigest())
        return content

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """For reading parts of a large file. It is checked before and after, and hashed only if its times moved."""
        with _naming(self.name):
            self._expect(_current_hash(self.source))
            try:
                with _open(self.source) as file:
                    yield file
            finally:
                self._expect(_current_hash(self.source))

    def _expect(self, sha256: str) -> None:
        if sha256 != self.sha256:
            raise QuestionError(f"{self.name}: the file changed during the run")


def load_image(media: Media) -> Image.Image:
    """The image as a viewer shows it, in RGB."""
    with media.open() as file:
        headers = _headers(media)
        if (pages := len(headers.frames)) > 1 and media.page is None:
            raise BadMediaError(f"it has {pages} pages; save the one that is asked about on its own")
        if media.page is not None and not 1 <= media.page <= pages:
            raise BadMediaError(f"it has no page {media.page}")
        image = draw_page(file, headers, (media.page or 1) - 1)
    return media.edited(image)


def headers_of(media: Media) -> Headers:
    with media.open():
        return _headers(media)


def _headers(media: Media) -> Headers:
    return _file_headers(Media(media.name, media.source, media.sha256))


@lru_cache(maxsize=4)
def _file_headers(media: Media) -> Headers:
    """Remembered, so that a long file's headers are not read again for each page."""
    with _open(media.source) as file:
        return read_headers(file)


def _described(media: Media) -> Media:
    """What is refused now may have been misread before. Loading it gives the cause."""
    try:
        with _naming(media.name):
            headers = _headers(media)
    except QuestionError as error:
        return media if isinstance(error.__cause__, NotAPictureError) else replace(media, loader=2)
    return replace(media, loader=2 if headers.corrected else 1, small=headers.longest_side <= SMALL_IMAGE)


def _open(source: Source) -> BinaryIO:
    return source.open("rb") if isinstance(source, Path) else source.open()


def file_hash(source: Source) -> str:
    file: Any
    with _open(source) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _current_hash(source: Source) -> str:
    if not isinstance(source, Path):
        return source.sha256
    status = source.stat()
    if abs(time.time_ns() - status.st_ctime_ns) < _SETTLED_NS:
        return file_hash(source)
    return _settled_hash(source, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=16_384)
def _settled_hash(path: Path, *stamp: int) -> str:
    """Any write moves the change time, which unlike the modification time cannot be set back."""
    return file_hash(path)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise QuestionError(f"{name}: {error.strerror or one_line(error)}") from error
    except BadMediaError as error:
        raise QuestionError(f"{name}: {error}") from error
