"""Images that stay on disk, each hashed once."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from harness.core.errors import QuestionError
from harness.core.media import Media


@dataclass(frozen=True)
class Embedded:
    """An image inside a dataset's memory-mapped Arrow file."""

    name: str | None
    cell: Any = field(repr=False)
    """A one-element slice of the column of bytes."""

    def read_bytes(self) -> bytes:
        return bytes(self.cell[0].as_py())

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
            return Unreadable("", "the row names no image")
        if not isinstance(value, str | Path):
            raise ValueError(f"expected one image column or path, not a {type(value).__name__}")
        if (path := str(value)) not in self._files:
            self._files[path] = self._from_file(self._root / path.replace("\\", "/"))
        return self._files[path]

    def _from_file(self, path: Path) -> Media | Unreadable:
        name = path.relative_to(self._root).as_posix() if path.is_relative_to(self._root) else path.name
        try:
            return Media.of(name, path)
        except QuestionError as error:
            return Unreadable(name, str(error))

    def _from_cell(self, image: Embedded) -> Media:
        if (place := image.place()) not in self._embedded:
            media = Media.of("", image)
            name = PureWindowsPath(image.name).name if image.name else f"image-{media.sha256[:12]}"
            self._embedded[place] = replace(media, name=name)
        return self._embedded[place]
