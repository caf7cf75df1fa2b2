"""The frames of a video that a model is shown: one a second up to the question's time, under a budget."""

from __future__ import annotations

import io
import math
import struct
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

from PIL import Image

from harness.core.errors import one_line, require_extra
from harness.core.media import Media
from harness.core.pictures import BadMediaError

if TYPE_CHECKING:  # PyAV is an extra
    import av
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

    Packet: TypeAlias = av.Packet[Any]

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".flv")
MAX_HOURS = 4
MAX_FRAME_PIXELS = 36_000_000

# Only containers that hold their own frames: a playlist would make FFmpeg open other files or URLs.
_SELF_CONTAINED = {"format_whitelist": "mov,matroska,avi,mpegts,flv", "protocol_whitelist": "none"}
_FORMAT_NAMES = "MP4, MOV, MKV, WebM, AVI, MPEG-TS or FLV"
_MICROSECONDS = 1_000_000
_ROUNDING = 1e-6
_END_SLACK = 1
"""The seconds by which a whole video may end before its header says."""


@dataclass(frozen=True)
class Frames:
    images: list[Image.Image]
    """Upright, RGB and all of one size."""
    times: list[float]
    """Evenly spaced seconds. Each image is what a player shows at its time."""


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def require_decoder() -> None:
    require_extra("video", "reading a video", "av")


def load_frames(media: Media, max_frames: int, max_pixels: int) -> Frames:
    """At least one frame and at most `max_frames`, which together hold at most `max_pixels`."""
    require_decoder()
    import av

    with media.open() as file:
        try:
            with closing(Clip(file)) as clip:
                times = _times(clip.clamp(media.until), min(max_frames, max_pixels))
                images: list[Image.Image] = []
                for image in clip.images_at(times):
                    size = images[0].size if images else _fit(*clip.shown_size(image), max_pixels // len(times))
                    images.append(image.resize(size, Image.Resampling.LANCZOS))
                return Frames(images, times)
        except (av.FFmpegError, OSError) as error:
            raise BadMediaError(f"broken video ({error.strerror or one_line(error)})") from error


def _times(last: float, most: int) -> list[float]:
    """Counted back from `last`, since a question is most often about what is in view when it is asked."""
    count = min(math.floor(last) + 1, most)
    step = last / (count - 1) if last >= most > 1 else 1
    return [abs(round(last - back * step, 6)) for back in range(count - 1, 0, -1)] + [last]


def _fit(width: int, height: int, pixels: int) -> tuple[int, int]:
    scale = min(1, math.sqrt(pixels / (width * height)))
    height = min(max(1, int(height * scale)), pixels)
    return min(max(1, int(width * scale)), pixels // height), height


class Clip:
    """Finds the frame on show at a given second, decoding from the keyframe before it.

    Seconds count from the start of playback. Ticks are the video stream's own timestamps.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._bytes = file, file.seek(0, io.SEEK_END)
        if not self._bytes:
            raise BadMediaError("the file is empty")
        self._container, self._stream = _open(file)
        self._tick = float(self._stream.time_base or 1)
        self._first_tick = self._stream.start_time or 0
        # Sound may start first, which delays the picture, or before zero, which does not.
        self._origin = max((self._container.start_time or 0) / _MICROSECONDS, min(self._first_tick * self._tick, 0))
        # AVI stores frames in decoding order with no display times, so B-frames must be counted from the start.
        self._avi = self._container.format.name == "avi"
        self._counted = self._avi and self._stream.codec_context.has_b_frames
        self._turns: list[Image.Transpose] = []

    def close(self) -> None:
        self._container.close()

    def clamp(self, until: float | None) -> float:
        """`until` if it is within the video, else the last frame's second."""
        last, end = self._ending()
        return float(until) if until is not None and until < end - _ROUNDING else max(0.0, round(last, 6))

    def images_at(self, times: Sequence[float]) -> Iterator[Image.Image]:
        """The upright picture on show at each of the ascending `times`."""
        ticks = [self._ticks(time) for time in times]
        runs = [list(run) for _, run in groupby(ticks, lambda tick: self._counted or self._seek(tick)[0])]
        for number, frame in enumerate(chain.from_iterable(map(self._frames_at, runs))):
            if number == 0:
                self._turns = _turns(frame)
            image = frame.to_image()
            for turn in self._turns:
                image = image.transpose(turn)
            yield image

    def shown_size(self, image: Image.Image) -> tuple[int, int]:
        """The size in square pixels of an image from `images_at`."""
        stretch = self._stream.sample_aspect_ratio or 1
        if Image.Transpose.TRANSPOSE in self._turns:
            return image.width, math.ceil(image.height * stretch)
        return math.ceil(image.width * stretch), image.height

    def _ticks(self, seconds: float) -> int:
        return math.floor((self._origin + seconds + _ROUNDING) / self._tick)

    def _ending(self) -> tuple[float, float]:
        """When the last frame appears and when it ends, by the last packets: a header may be absent or wrong."""
        stated = (self._stream.duration or 0) * self._tick or (self._container.duration or 0) / _MICROSECONDS
        _check_length(stated if self._stream.duration else stated - self._origin)
        last = end = reached = -math.inf
        for packet in self._seek(self._ticks(stated or MAX_HOURS * 3600) - 1)[1]:
            if packet.is_corrupt and packet.stream_index == self._stream.index:
                raise BadMediaError("the video is cut off")
            if packet.pts is not None and not packet.is_discard:
                start = float(packet.pts * packet.time_base)
                stop = start + float((packet.duration or 0) * packet.time_base)
                reached = max(reached, stop)
                if packet.stream_index == self._stream.index:
                    last, end = max(last, start - self._origin), max(end, stop - self._origin)
                    _check_length(last)
        if self._is_cut_off(reached):
            raise BadMediaError("the video is cut off")
        if last == -math.inf:
            raise BadMediaError("the video holds no frames")
        return last, end

    def _is_cut_off(self, reached: float) -> bool:
        """By the index, or by a length that the header states and FFmpeg did not estimate."""
        index = self._stream.index_entries
        if len(index) and (entry := index[len(index) - 1]).pos + entry.size > self._bytes:
            return True
        if self._avi:
            return reached + _END_SLACK < self._stream.frames * self._tick
        stated = self._container.duration if self._stream.duration is None else None
        return stated is not None and reached + _END_SLACK < stated / _MICROSECONDS

    def _frames_at(self, ticks: Iterable[int]) -> Iterator[VideoFrame]:
        """One pass of the decoder, for ticks that follow the same keyframe."""
        wanted = deque(ticks)
        shown, later = self._decode_from(wanted[0])
        for tick, frame in later:
            while wanted and wanted[0] < tick:
                wanted.popleft()
                yield shown
            if not wanted:
                return
            shown = _checked(frame)
        yield from (shown for _ in wanted)

    def _decode_from(self, tick: int) -> tuple[VideoFrame, Iterator[tuple[int, VideoFrame]]]:
        """A frame at or before `tick`, or else the video's first, and those after it."""
        key: int | None = tick + 1
        while key is not None:  # some keyframes only begin a gradual refresh, and give no picture at once
            key, packets = (None, self._rewind()) if self._counted else self._seek(key - 1)
            frames = self._decode(packets, key)
            if (first := next(frames, None)) and (key is None or first[0] <= tick):
                return _checked(first[1]), frames
        raise BadMediaError("no frame of the video can be decoded")

    def _decode(self, packets: Iterable[Packet], key: int | None) -> Iterator[tuple[int, VideoFrame]]:
        """Frames that precede the keyframe on screen are left out, as they depend on what was skipped."""
        slots: deque[int | None] = deque()
        previous = -math.inf
        for packet in packets:
            if packet.stream_index != self._stream.index:
                continue
            if self._counted:
                slots.append(packet.dts)
            for frame in self._stream.decode(packet):
                tick = slots.popleft() if slots else frame.pts
                if tick is None or tick < previous:
                    raise BadMediaError("its frames' times are missing or out of order; encode it again")
                if key is None or tick >= key:
                    previous = tick
                    yield tick, frame

    def _seek(self, tick: int) -> tuple[int | None, Iterator[Packet]]:
        """A keyframe at or shortly before `tick`, and the packets from it on. `None` is the file's start.

        FFmpeg may land late, between keyframes or nowhere, so each miss asks for an earlier place.
        """
        back = 0
        while tick - back >= self._first_tick:
            packets = self._packets_near(tick - back)
            own = (packet for packet in packets if packet.stream_index == self._stream.index)
            key = next((packet for packet in own if packet.is_keyframe or (packet.dts or 0) > tick), None)
            if key is not None and key.is_keyframe and key.pts is not None and key.pts <= tick:
                return key.pts, chain([key], packets)
            back = 2 * back or math.ceil(1 / self._tick)
        return None, self._rewind()

    def _packets_near(self, tick: int) -> Iterator[Packet]:
        import av

        try:
            self._container.seek(tick, stream=self._stream)
        except av.FFmpegError:
            return
        yield from self._packets()

    def _rewind(self) -> Iterator[Packet]:
        """Opens the file again once a packet is asked for, since not every container can seek to its start."""
        self._container.close()
        self._container, self._stream = _open(self._file)
        yield from self._packets()

    def _packets(self) -> Iterator[Packet]:
        for packet in self._container.demux():
            if self._avi:
                packet.pts = packet.dts
            yield packet


def _open(file: BinaryIO) -> tuple[InputContainer, VideoStream]:
    import av
    from av.stream import Disposition

    file.seek(0)
    try:
        container = av.open(file, "r", container_options=_SELF_CONTAINED)
    except av.FFmpegError as error:
        raise BadMediaError(f"broken, cut off or not an {_FORMAT_NAMES} video") from error
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not streams:
        raise BadMediaError("the file holds no video, only sound or other data")
    stream = max(streams, key=lambda stream: bool(stream.disposition & Disposition.default))
    if not stream.codec_context:
        raise BadMediaError("PyAV has no decoder for this video's codec; encode it as H.264")
    _check_size(stream.codec_context.width, stream.codec_context.height)
    return container, stream


def _check_length(seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise BadMediaError(f"over the limit of {MAX_HOURS} hours; cut it into shorter videos")


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise BadMediaError(f"over the limit of {MAX_FRAME_PIXELS:,} pixels a frame; scale it down")


def _checked(frame: VideoFrame) -> VideoFrame:
    """The decoder paints over damage, which then spreads to the frames that follow."""
    if frame.is_corrupt:
        raise BadMediaError("broken video (a frame is damaged)")
    _check_size(frame.width, frame.height)
    return frame


def _turns(frame: VideoFrame) -> list[Image.Transpose]:
    """What the display matrix does, as it maps a pixel (x, y) to (ax + cy, bx + dy)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return []
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    swapped = abs(b) > abs(a)
    needed = {
        Image.Transpose.TRANSPOSE: swapped,
        Image.Transpose.FLIP_LEFT_RIGHT: (c if swapped else a) < 0,
        Image.Transpose.FLIP_TOP_BOTTOM: (b if swapped else d) < 0,
    }
    return [turn for turn in needed if needed[turn]]
