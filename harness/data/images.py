"""Images and videos that stay on disk, each hashed once."""

import io
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

import pyarrow as pa

from harness.core.errors import QuestionError
from harness.core.media import Fixed, Media

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".flv")


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


class VideoPath(str):
    """A path from a `Video` column, which is a video however it ends."""


@dataclass(frozen=True)
class Embedded(Fixed):
    """An image or video inside a dataset's memory-mapped Arrow file."""

    name: str | None
    cell: Any = field(repr=False)
    """A one-element slice of the column of bytes."""
    video: bool

    def open(self) -> BinaryIO:
        return io.BufferedReader(pa.BufferReader(self.cell[0].as_buffer()))  # Arrow's own cannot `read(-1)`

    def place(self) -> Hashable:
        """Equal for rows that are views of the same stored bytes."""
        return self.cell.buffers()[1].address, self.cell.offset


@dataclass(frozen=True)
class Unreadable:
    name: str
    cause: str


class Images:
    """Turns what `doc_to_visual` gives into `Media`. Paths, and names, are relative to `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._files: dict[str, Media | Unreadable] = {}
        self._embedded: dict[Hashable, Media] = {}

    def get(self, value: object) -> Media | Unreadable:
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if isinstance(value, Embedded):
            return self._from_cell(value)
        if value is None or value == "":
            return Unreadable("", "the row names no image or video")
        if not isinstance(value, str | Path):
            raise ValueError(f"expected one image or video column or path, not a {type(value).__name__}")
        if (path := str(value)) not in self._files:
            video = isinstance(value, VideoPath) or is_video_name(path)
            self._files[path] = self._from_file(self._root / path.replace("\\", "/"), video)
        return self._files[path]

    def _from_file(self, path: Path, video: bool) -> Media | Unreadable:
        name = path.relative_to(self._root).as_posix() if path.is_relative_to(self._root) else path.name
        try:
            return Media.of(name, path, video=video)
        except QuestionError as error:
            return Unreadable(name, str(error))

    def _from_cell(self, image: Embedded) -> Media:
        if (place := image.place()) not in self._embedded:
            video = image.video or is_video_name(image.name or "")
            media = Media.of("", image, video=video)
            unnamed = f"{'video' if video else 'image'}-{media.sha256[:12]}"
            name = PureWindowsPath(image.name).name if image.name else unnamed
            self._embedded[place] = replace(media, name=name)
        return self._embedded[place]
