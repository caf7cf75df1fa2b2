"""The documents that paths stand for: images, the files in folders, PDFs, and the rows of tables."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from harness.core.errors import HarnessError, QuestionError
from harness.core.media import InMemory, Media, Source, headers_of
from harness.core.pictures import BadMediaError, encode_as_shown
from harness.data.sheets import IMAGE, READERS, read_sheet
from harness.data.tables import image_path
from harness.gate.pages import pages_in

PAGE_MARK = "#page="


class Document(NamedTuple):
    file: str
    media: Media | str
    """Or why it cannot be read."""
    pages: int = 1
    numbered: bool = False
    """Whether its pages go by number, as a PDF's only one does too."""
    question: str | None = None
    """A table's own for this row, in place of the gate's."""
    field: str | None = None
    """The table's, for its own question."""

    @property
    def name(self) -> str:
        """It tells apart the pages of one file, where each is a document."""
        is_part = isinstance(self.media, Media) and self.media.page
        return f"{self.file}{PAGE_MARK}{self.media.page}" if is_part else self.file  # type: ignore[union-attr]

    def separated(self) -> "list[Document]":
        """Each page as a document of its own."""
        if isinstance(self.media, str):
            return [self]
        return [self._replace(media=page, pages=1) for page in pages_in(self.media, self.pages)]


def find_documents(paths: Iterable[Path | str]) -> Iterator[Document]:
    """One at a time, in the order given."""
    for path in map(_typed_path, paths):
        if os.path.isdir(path):  # noqa: PTH112, as Path's own raises for a name that is too long or out of reach
            yield from _in_folder(path)
        elif path.suffix.lower() in READERS:
            yield from _in_table(path)
        else:
            yield _in_file(path)


def document_of(image: Image.Image | bytes | Path | str, name: str = "image") -> Document:
    """`name` is for one that has no file."""
    if isinstance(image, Image.Image):
        try:
            image = encode_as_shown(image)
        except BadMediaError as error:
            return Document(name, f"{name}: {error}")
    return _document(name, InMemory(image)) if isinstance(image, bytes) else _in_file(_typed_path(image))


def _typed_path(path: Path | str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111, as Path's own raises for a name such as ~$scan.png


def _in_folder(folder: Path) -> Iterator[Document]:
    """Hidden files and tables are passed over. Links are followed, to each folder once."""
    unlisted: list[OSError] = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=unlisted.append, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if path.suffix.lower() not in READERS:
                yield _in_file(path)
    yield from (Document(error.filename, f"{error.filename}: {error.strerror}") for error in unlisted)


def _in_table(path: Path) -> Iterator[Document]:
    try:
        sheet = read_sheet(path)
    except HarnessError as error:
        yield Document(str(path), str(error))
        return
    column = next((name for name in ("question", "questions") if name in sheet.columns), None)
    for row in sheet.rows:
        try:
            question, image = (column and row.text(column)) or None, image_path(row, path.parent)
            field = row.text("field") or None
            if not image:
                raise HarnessError(f"there is no {IMAGE}")
        except HarnessError as error:
            place = f"{path}, {row.place}"  # as its name too, or a file of decisions would keep one such row alone
            yield Document(place, f"{place}: {error}")
        else:
            yield _in_file(path.parent / image)._replace(question=question, field=field)


def _in_file(path: Path) -> Document:
    """Opening a pipe or a device could block for ever. Any other fault is named when the file is read."""
    with suppress(OSError):
        if path.exists() and not path.is_file():
            return Document(str(path), f"{path}: not a file")
    return _document(str(path), path)


def _document(name: str, source: Source) -> Document:
    try:
        headers = headers_of(media := Media.of(name, source))
    except QuestionError as error:
        return Document(name, str(error))
    return Document(name, media, len(headers.frames), len(headers.frames) > 1 or bool(headers.units))
