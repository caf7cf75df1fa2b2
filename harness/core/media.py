"""What a model looks at, and the one way that its bytes become pixels."""

import hashlib
import io
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

from PIL import Image, ImageOps, UnidentifiedImageError

from harness.core.errors import QuestionError, one_line

MAX_IMAGE_PIXELS = 89_000_000

LOADER_VERSION = 2
"""Goes up whenever some file comes to give other pixels. A gate's certificate records it."""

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
        return _hash(self.open())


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
    edit: Edit | None = None

    @classmethod
    def of(cls, name: str, source: Source, *, video: bool = False, until: float | None = None) -> "Media":
        with _naming(name):
            return cls(name, source, _current_hash(source), video, until)

    def identity(self) -> dict[str, object]:
        """All that decides what the model sees."""
        until = None if self.until is None else float(self.until)
        edit = {"edit": self.edit.identity()} if self.edit else {}
        return {"sha256": self.sha256, **({"until": until} if self.video else {}), **edit}

    def edited(self, image: Image.Image, frame: int = 0) -> Image.Image:
        return self.edit.apply(image, frame) if self.edit else image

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
                with self.source.open("rb") if isinstance(self.source, Path) else self.source.open() as file:
                    yield file
            finally:
                self._expect(_current_hash(self.source))

    def _expect(self, sha256: str) -> None:
        if sha256 != self.sha256:
            raise QuestionError(f"{self.name}: the file changed during the run")


def load_image(media: Media) -> Image.Image:
    """The image as a person sees it: upright, RGB, and on white where it was transparent."""
    content = media.read_bytes()
    try:
        image, pages = _open(content)
        if pages > 1:
            raise QuestionError(f"{media.name}: it has {pages} pages; save the one that is asked about on its own")
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise Image.DecompressionBombError
        upright = _on_white(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError as error:
        raise QuestionError(f"{media.name}: over the limit of {MAX_IMAGE_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise QuestionError(f"{media.name}: not an image in a format that Pillow reads") from error
    except (OSError, SyntaxError, ValueError, TypeError) as error:
        raise QuestionError(f"{media.name}: broken image ({one_line(error)})") from error
    return media.edited(upright)


def _open(content: bytes) -> tuple[Image.Image, int]:
    """The first page, and how many there are. Only a PDF or a TIFF has pages."""
    if content.startswith(b"%PDF-"):
        from harness.core.pdf import draw_page, open_pdf

        with open_pdf(content) as pdf:
            return draw_page(pdf, 0, MAX_IMAGE_PIXELS), len(pdf)
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(io.BytesIO(content))
    return image, getattr(image, "n_frames", 1) if image.format == "TIFF" else 1


def _on_white(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # a plain conversion would clip a 16-bit scan to white
        image = image.convert("I").point(lambda value: value / 257).convert("L")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


class _Stamp(NamedTuple):
    """Any write moves `changed`, which unlike `modified` cannot be set back."""

    inode: int
    size: int
    modified: int
    changed: int


def _current_hash(source: Source) -> str:
    if not isinstance(source, Path):
        return source.sha256
    status = source.stat()
    if abs(time.time_ns() - status.st_ctime_ns) < _SETTLED_NS:
        return _hash(source.open("rb"))
    return _settled_hash(source, _Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=16_384)
def _settled_hash(path: Path, stamp: _Stamp) -> str:
    return _hash(path.open("rb"))


def _hash(file: Any) -> str:
    with file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise QuestionError(f"{name}: {error.strerror or one_line(error)}") from error
