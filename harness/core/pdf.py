"""A PDF's pages as images."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pypdfium2
from PIL import Image

DPI = 200
_SCALE = DPI / 72


@contextmanager
def open_pdf(source: Path | bytes) -> Iterator[Any]:
    """Any fault is an `OSError`, as in Pillow."""
    try:
        with pypdfium2.PdfDocument(source) as pdf:
            pdf.init_forms()  # or filled-in fields would be blank
            yield pdf
    except pypdfium2.PdfiumError as error:
        raise OSError(str(error)) from error


def draw_page(pdf: Any, index: int, max_pixels: int) -> Image.Image:
    try:
        width, height = pdf.get_page_size(index)
        if width * height * _SCALE**2 > max_pixels:
            raise OSError(f"the page is over the limit of {max_pixels:,} pixels")
        page: Image.Image = pdf[index].render(scale=_SCALE).to_pil().copy()
    except pypdfium2.PdfiumError as error:
        raise OSError(str(error)) from error
    return page
