"""What a model looks at, and the one way that its bytes become pixels."""

import hashlib
import io
import warnings
from dataclasses import dataclass, field
from typing import Protocol

from PIL import Image, ImageOps, UnidentifiedImageError

from harness.core.errors import QuestionError, one_line

MAX_IMAGE_PIXELS = 89_000_000


class Source(Protocol):
    """Bytes that stay on disk until they are needed. A `Path` is one."""

    def read_bytes(self) -> bytes: ...


@dataclass(frozen=True)
class InMemory:
    """A source for bytes that have no file."""

    content: bytes = field(repr=False)

    def read_bytes(self) -> bytes:
        return self.content


@dataclass(frozen=True)
class Media:
    """An image. Two are equal when their bytes are, whatever their names."""

    name: str = field(compare=False)
    """For messages and results, so relative to the dataset and never an absolute path."""
    source: Source = field(compare=False, repr=False)
    sha256: str

    @classmethod
    def of(cls, name: str, source: Source) -> "Media":
        return cls(name, source, hashlib.sha256(_read(name, source)).hexdigest())

    def identity(self) -> dict[str, object]:
        """All that decides what the model sees."""
        return {"sha256": self.sha256}

    def read_bytes(self) -> bytes:
        content = _read(self.name, self.source)
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise QuestionError(f"{self.name}: the file changed during the run")
        return content


def load_image(media: Media) -> Image.Image:
    """The image as a person sees it: upright, RGB, and on white where it was transparent."""
    content = media.read_bytes()
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(io.BytesIO(content))
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise Image.DecompressionBombError
        return _on_white(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError as error:
        raise QuestionError(f"{media.name}: over the limit of {MAX_IMAGE_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise QuestionError(f"{media.name}: not an image in a format that Pillow reads") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise QuestionError(f"{media.name}: broken image ({one_line(error)})") from error


def _on_white(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # a plain conversion would clip a 16-bit scan to white
        image = image.convert("I").point(lambda value: value / 257).convert("L")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _read(name: str, source: Source) -> bytes:
    try:
        return source.read_bytes()
    except OSError as error:
        raise QuestionError(f"{name}: {error.strerror or one_line(error)}") from error
