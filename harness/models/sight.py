"""The pixels that a model is shown, under limits that are the same for every backend."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from harness.core.media import Media, load_image
from harness.core.schema import Settings
from harness.core.video import load_frames


@dataclass(frozen=True)
class Sight:
    images: list[Image.Image]
    times: list[float] | None = None
    """For a video, each frame's second."""

    def stacked(self) -> NDArray[np.uint8]:
        return np.stack([np.asarray(image) for image in self.images])


class SightLimits(Settings):
    """The `--model_args` that every backend takes."""

    longest_edge: int | None = Field(None, ge=16)
    max_frames: int = Field(32, ge=1, le=1024)
    max_video_pixels: int = Field(8_000_000, ge=1024)
    """Over all the frames together."""
    boxes: Literal["auto", "thousandths", "pixels"] = "auto"
    """The scale on which the model writes boxes. It changes how replies are scored, not the replies."""

    def look(self, media: Media) -> Sight:
        if not media.video:
            return Sight([self._shrink(load_image(media))])
        frames = load_frames(media, self.max_frames, self.max_video_pixels)
        images = [self._shrink(media.edited(image, index)) for index, image in enumerate(frames.images)]
        return Sight(images, frames.times)

    def sight_settings(self) -> dict[str, Any]:
        video = {"max_frames": self.max_frames, "max_video_pixels": self.max_video_pixels}
        return {"longest_edge": self.longest_edge, "video": video}

    def _shrink(self, image: Image.Image) -> Image.Image:
        if self.longest_edge is None or max(image.size) <= self.longest_edge:
            return image
        width, height = (max(1, round(side * self.longest_edge / max(image.size))) for side in image.size)
        return image.resize((width, height), Image.Resampling.LANCZOS)
