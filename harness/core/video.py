"""The frames of a video that a model is shown: one a second up to the question's time, under a budget."""

import math
from dataclasses import dataclass

from PIL import Image

from harness.core.errors import QuestionError
from harness.core.media import Media


@dataclass(frozen=True)
class Frames:
    images: list[Image.Image]
    """Upright, RGB and all of one size."""
    times: list[float]
    """Evenly spaced seconds. Each image is what a player shows at its time."""


def load_frames(media: Media, max_frames: int, max_pixels: int) -> Frames:
    """At least one frame and at most `max_frames`, which together hold at most `max_pixels`."""
    from harness.core.clip import BadVideoError, open_clip

    try:
        with media.open() as file, open_clip(file) as clip:
            times = _times(clip.clamp(media.until), min(max_frames, max_pixels))
            images: list[Image.Image] = []
            for image in clip.images_at(times):
                size = images[0].size if images else _fit(*clip.shown_size(image), max_pixels // len(times))
                images.append(image.resize(size, Image.Resampling.LANCZOS))
            return Frames(images, times)
    except BadVideoError as error:
        raise QuestionError(f"{media.name}: {error}") from error


def _times(last: float, most: int) -> list[float]:
    """Counted back from `last`, since a question is most often about what is in view when it is asked."""
    count = min(math.floor(last) + 1, most)
    step = last / (count - 1) if last >= most > 1 else 1
    return [abs(round(last - back * step, 6)) for back in range(count - 1, 0, -1)] + [last]


def _fit(width: int, height: int, pixels: int) -> tuple[int, int]:
    scale = min(1, math.sqrt(pixels / (width * height)))
    height = min(max(1, int(height * scale)), pixels)
    return min(max(1, int(width * scale)), pixels // height), height
