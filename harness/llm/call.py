"""One thing to ask Gemini."""

import io
from dataclasses import dataclass

from harness.core.media import Media, load_image

LONGEST_EDGE = 3072
"""It keeps a request well below the service's limit of size."""


@dataclass(frozen=True)
class Call:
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
