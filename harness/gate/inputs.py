"""The documents that paths stand for: images, the files in folders, the pages of PDFs, and the rows of tables."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, ImageOps, ImageSequence

from harness.core.errors import HarnessError, QuestionError, one_line
from harness.core.media import MAX_IMAGE_PIXELS, InMemory, Media, Source
from harness.core.pdf import draw_page, open_pdf
from harness.data.tables.cells import IMAGE
from harness.data.tables.formats import READERS, read_sheet
from harness.data.tables.layout import image_path


class Document(NamedTuple):
    name: str
    media: Media | str
    """Or why it cannot be read."""
    page: int | None = None
    question: str | None = None
    """A table's own for this row, in place of the gate's."""
    pages: int = 1
    """How many pages its file has."""


def find_documents(paths: Iterable[Path | str]) -> Iterator[Document]:
    """One at a time, in the order given."""
    for path in (Path(each).expanduser() for each in paths):
        if path.is_dir():
            yield from _in_folder(path)
        elif path.suffix.lower() in READERS:
            yield from _in_table(path)
        else:
            yield from _in_file(path)


def document_of(image: Image.Image | bytes | Path | str) -> Document:
    if isinstance(image, Image.Image):
        return _document("image", _encoded(image))
    if isinstance(image, bytes):
        return _document("image", InMemory(image))
    pages = _in_file(Path(image).expanduser())
    if (first := next(pages)) and next(pages, None):
        raise HarnessError(f"{image} has several pages; use `apply`, which takes each in turn")
    return first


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
            if not image:
                raise HarnessError(f"there is no {IMAGE}")
        except HarnessError as error:
            yield Document(str(path), f"{path}, {row.place}: {error}")
        else:
            yield from (document._replace(question=question) for document in _in_file(path.parent / image))


def _in_file(path: Path) -> Iterator[Document]:
    if path.exists() and not path.is_file():
        yield Document(str(path), f"{path}: not a file")
    elif path.suffix.lower() == ".pdf":
        yield from _pdf_pages(path)
    elif path.suffix.lower() in (".tif", ".tiff"):
        yield from _tiff_pages(path)
    else:
        yield _document(str(path), path)


def _pdf_pages(path: Path) -> Iterator[Document]:
    try:
        with open_pdf(path) as pdf:
            for index in range(len(pdf)):
                yield _pdf_page(path, pdf, index)._replace(page=index + 1, pages=len(pdf))
    except OSError as error:
        yield Document(str(path), f"{path}: cannot open the PDF ({one_line(error)})")


def _pdf_page(path: Path, pdf: Any, index: int) -> Document:
    try:
        return _document(str(path), _encoded(draw_page(pdf, index, MAX_IMAGE_PIXELS)))
    except OSError as error:
        return Document(str(path), f"{path}: {one_line(error)}")


def _tiff_pages(path: Path) -> Iterator[Document]:
    try:
        with Image.open(path) as image:
            if (pages := getattr(image, "n_frames", 1)) == 1:
                yield _document(str(path), path)
                return
            for number, frame in enumerate(ImageSequence.Iterator(image), 1):
                yield _document(str(path), _encoded(frame))._replace(page=number, pages=pages)
    except (OSError, SyntaxError, ValueError, TypeError, Image.DecompressionBombError) as error:
        yield Document(str(path), f"{path}: broken image ({one_line(error)})")


def _document(name: str, source: Source) -> Document:
    try:
        return Document(name, Media.of(name, source))
    except QuestionError as error:
        return Document(name, str(error))


def _encoded(image: Image.Image) -> InMemory:
    """Raw TIFF keeps any mode, and costs no time."""
    ImageOps.exif_transpose(image).save(file := io.BytesIO(), "TIFF", compression="raw")
    return InMemory(file.getvalue())
