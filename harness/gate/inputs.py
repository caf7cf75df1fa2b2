"""The documents that paths stand for: images, the files in folders, the pages of PDFs, and the rows of tables."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from harness.core.errors import HarnessError, QuestionError
from harness.core.media import InMemory, Media, Source, headers_of
from harness.core.pictures import BadMediaError, encode_as_shown
from harness.data.sheets import IMAGE, READERS, read_sheet
from harness.data.tables import image_path


class Document(NamedTuple):
    name: str
    media: Media | str
    """Or why it cannot be read."""
    page: int | None = None
    question: str | None = None
    """A table's own for this row, in place of the gate's."""
    pages: int = 1
    """How many pages its file has."""
    field: str | None = None
    """The table's, for its own question."""


def find_documents(paths: Iterable[Path | str]) -> Iterator[Document]:
    """One at a time, in the order given."""
    for path in map(_typed_path, paths):
        if os.path.isdir(path):  # noqa: PTH112, as Path's own raises for a name that is too long or out of reach
            yield from _in_folder(path)
        elif path.suffix.lower() in READERS:
            yield from _in_table(path)
        else:
            yield from _in_file(path)


def document_of(image: Image.Image | bytes | Path | str) -> Document:
    if isinstance(image, Image.Image):
        try:
            image = encode_as_shown(image)
        except BadMediaError as error:
            return Document("image", f"image: {error}")
    first, *others = _pages("image", InMemory(image)) if isinstance(image, bytes) else _in_file(_typed_path(image))
    if others:
        raise HarnessError(f"{first.name} has several pages; use `apply`, which takes each in turn")
    return first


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
                yield from _in_file(path)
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
            yield from (document._replace(question=question, field=field) for document in _in_file(path.parent / image))


def _in_file(path: Path) -> list[Document]:
    """Opening a pipe or a device could block for ever. Any other fault is named when the file is read."""
    with suppress(OSError):
        if path.exists() and not path.is_file():
            return [Document(str(path), f"{path}: not a file")]
    return _pages(str(path), path)


def _pages(name: str, source: Source) -> list[Document]:
    """The only page of a file is the same `Media` as in a table. A PDF's is numbered all the same."""
    try:
        headers = headers_of(media := Media.of(name, source))
    except QuestionError as error:
        return [Document(name, str(error))]
    if (pages := len(headers.frames)) == 1:
        return [Document(name, media, 1 if headers.units else None)]
    return [Document(name, replace(media, page=page), page, pages=pages) for page in range(1, pages + 1)]
