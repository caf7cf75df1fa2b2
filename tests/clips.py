"""Small videos, some with frames that show their own index."""

from dataclasses import dataclass, field
from fractions import Fraction

import av
import numpy as np
from PIL import Image

BITS = 12


@dataclass
class Recipe:
    """How to encode a clip. The container comes from the path's suffix."""

    fps: float = 10
    codec: str = "libx264"
    pixels: str = "yuv420p"
    options: dict = field(default_factory=lambda: {"x264-params": "keyint=12:scenecut=0:bframes=3:b-adapt=0"})
    container: dict = field(default_factory=dict)
    ticks: list | None = None
    """Each frame's time, in units of 1 / fps."""
    display: tuple | None = None
    """Degrees anticlockwise, then whether to mirror left to right."""
    pixel_aspect: Fraction | None = None
    sound: float = 0
    """Seconds of silence, from zero."""
    sound_first: bool = False
    """Whether the sound is the file's first stream."""
    title: str = ""

    def write(self, path, frames):
        rate = Fraction(self.fps).limit_denominator(1001)
        with av.open(str(path), "w", container_options=self.container) as output:
            output.metadata.update({"title": self.title} if self.title else {})
            sound = _add_sound(output) if self.sound_first else None
            video = self._add_video(output, rate, frames[0].size) if frames else None
            if self.sound:
                output.mux(_silence(sound or _add_sound(output), self.sound))
            for tick, image in zip(self.ticks or range(len(frames)), frames, strict=True):
                frame = av.VideoFrame.from_image(image)
                frame.pts, frame.time_base = tick, 1 / rate
                output.mux(video.encode(frame))
            if frames:
                output.mux(video.encode())
        return path

    def _add_video(self, output, rate, size):
        video = output.add_stream(self.codec, rate, options=dict(self.options))
        codec = video.codec_context
        (codec.width, codec.height), codec.pix_fmt, codec.thread_count = size, self.pixels, 1
        if self.display:
            video.set_display_rotation(*self.display)
        if self.pixel_aspect:
            video.codec_context.sample_aspect_ratio = self.pixel_aspect
        return video


def write_clip(path, frames, fps=1):
    """Lossless but for rounding, at any size."""
    return Recipe(fps, pixels="yuv444p", options={"qp": "0"}).write(path, frames)


def numbered(count, size=(96, 32)):
    """Frame n is n in binary, as black and white bars."""
    bars = ((np.arange(count)[:, None] >> np.arange(BITS)) % 2 * 255).astype(np.uint8)
    return [Image.fromarray(row[None]).resize(size, Image.Resampling.NEAREST).convert("RGB") for row in bars]


def number_of(image):
    bars = np.asarray(image.convert("L").resize((BITS, 1), Image.Resampling.BOX))[0]
    return int((bars > 127) @ (1 << np.arange(BITS)))


def _add_sound(output):
    return output.add_stream("aac", 8000, layout="mono")


def _silence(sound, seconds):
    frame = av.AudioFrame.from_ndarray(np.zeros((1, int(8000 * seconds)), np.float32), "fltp", "mono")
    frame.sample_rate, frame.pts = 8000, 0
    return [*sound.encode(frame), *sound.encode()]
