"""Image and PDF files as a viewer shows them. A file's bytes say what it is, never its name."""

import io
import math
import os
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import product
from pathlib import Path
from typing import Any, BinaryIO

from PIL import ExifTags, Image, ImageChops, ImageCms, ImageOps, TiffImagePlugin, UnidentifiedImageError

from harness.core.errors import one_line

MAX_IMAGE_PIXELS = 89_000_000
PDF_DPI = 200

_TAG = ExifTags.Base
_DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
_USUAL_WHITES = (1, 255, 2**12 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1)
_REDUCED_OR_MASK = 0b101
_BIG_TIFF = 43
_PDF, _PDF_HEADER_WITHIN = b"%PDF-", 1024
_PDFIUM = threading.Lock()
"""It serves one thread at a time."""
_MAX_STRETCH = 8
"""No scanner's two resolutions differ by more. A larger ratio is a header with one of them left out."""
_UNSEEN_LEVELS = 3
"""A profile that moves no colour by more than this, out of 255, is sRGB under another name."""


class BadMediaError(Exception):
    """Why a picture or video cannot be shown, worded to follow its name."""


class NotAPictureError(BadMediaError):
    """It is in no known format."""


@dataclass(frozen=True)
class Headers:
    """What is known of a file before any page is drawn."""

    frames: tuple[int, ...]
    """Where each page is among the file's images, some of which may be thumbnails."""
    corrected: bool
    """Whether it needs more than version 1 of the loader did: decoding, turning upright and laying on white."""
    units: tuple[float, ...] = ()
    """For a PDF alone: the points to a unit on each page."""
    repaired: bytes | None = field(default=None, repr=False)
    """A PDF to draw in the file's place."""
    longest_side: float = math.inf
    """Of an image file's first page, in pixels."""


def read_headers(file: BinaryIO) -> Headers:
    """Decodes no pixels."""
    with _explained():
        start = file.read(_PDF_HEADER_WITHIN + len(_PDF))
        if start.startswith(_PDF):
            return _pdf_headers(file)
        try:
            image = _open_image(file)
        except UnidentifiedImageError:
            if _PDF in start:  # tried last, since an image's comment may say it too
                return _pdf_headers(file)
            if start.startswith(tuple(TiffImagePlugin.PREFIXES)):
                raise BadMediaError("a TIFF that is damaged, or has rare samples; save it with 8 or 16 bits") from None
            raise
        frames: tuple[int, ...] = (image.tell(),)
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            frames = _tiff_pages(file, image.n_frames)
        image.seek(frames[0])
        corrected = _stretch(image) != 1 or _needs_levels(image) or _to_srgb(image) is not None
        return Headers(frames, corrected, longest_side=max(image.size))


def draw_page(file: BinaryIO, headers: Headers, index: int) -> Image.Image:
    with _explained():
        if headers.units:
            return _draw_pdf(headers.repaired or file, index, headers.units[index] * PDF_DPI / 72)
        image = _open_image(file)
        image.seek(headers.frames[index])
        return _as_shown(image)


def encode_as_shown(image: Image.Image) -> bytes:
    """A file of what a viewer would show for an image that is already open."""
    with _explained():
        if isinstance(image, TiffImagePlugin.TiffImageFile) and image.filename and image.tile:
            # Pillow scrambles a turned page of a file that it opened by name.
            with Path(os.fsdecode(image.filename)).open("rb") as file:
                again = _open_image(file)
                again.seek(image.tell())
                return encode_as_shown(again)
        shown = _as_shown(image)
        shown.info.clear()
        shown.save(encoded := io.BytesIO(), "PNG", compress_level=0)
        return encoded.getvalue()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            yield
    except Image.DecompressionBombError as error:
        raise BadMediaError(f"over the limit of {MAX_IMAGE_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise NotAPictureError("not an image in a format that Pillow reads, nor a PDF") from error
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, RuntimeError, LookupError, struct.error) as error:
        raise BadMediaError(f"broken image ({one_line(error)})") from error


def _check_size(width: float, height: float) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError


def _open_image(file: BinaryIO) -> Image.Image:
    _register_formats()
    image = Image.open(file)
    if image.info.get("exif"):
        with suppress(SyntaxError, struct.error):  # viewers ignore damaged Exif, and so does Pillow once it has tried
            image.getexif()
    return image


@cache
def _register_formats() -> None:
    """HEIC, and the deep grey TIFFs that Pillow can unpack but does not list."""
    import pi_heif

    pi_heif.register_heif_opener()
    known = TiffImagePlugin.OPEN_INFO
    for order, polarity in product((b"II", b"MM"), (0, 1)):
        known.setdefault((order, polarity, (1,), 1, (12,), ()), ("I;16", "I;12"))
        known.setdefault((b"II", polarity, (3,), 1, (64,), ()), ("F", "F;64F"))


def _tags(image: Image.Image) -> Any:
    """A TIFF's, for the current page. Pillow's `info` keeps values from other pages."""
    return getattr(image, "tag_v2", {})


def _tiff_pages(file: BinaryIO, frames: int) -> tuple[int, ...]:
    """From the tags alone, since Pillow cannot seek to a frame whose samples it does not know, such as a mask's."""
    file.seek(0)
    header = file.read(16)
    tags = TiffImagePlugin.ImageFileDirectory_v2(header if _BIG_TIFF in header[2:4] else header[:8])
    pages = []
    for frame in range(frames):
        file.seek(tags.next)
        tags.load(file)
        if not tags.get(_TAG.NewSubfileType, 0) & _REDUCED_OR_MASK and tags.get(_TAG.SubfileType) != 2:
            pages.append(frame)
    if not pages and _TAG.SubIFDs in tags:
        raise BadMediaError("only its thumbnail can be read, as in a camera's raw file; export it as JPEG")
    return tuple(pages or range(frames))


def _as_shown(image: Image.Image) -> Image.Image:
    stretch, to_srgb = _stretch(image), _to_srgb(image)
    _check_size(image.width * max(stretch, 1 / stretch), image.height)
    if _is_on_its_side(image):
        stretch = 1 / stretch
    shown = ImageOps.exif_transpose(image)
    if shown.mode in _DEEP_MODES:
        shown = _in_eight_bits(shown, _tags(image), _stated_white(image))
    elif _has_signed_bytes(image):
        shown = shown.point(lambda level: level ^ 128)
    shown = _on_white(shown, to_srgb)
    size = round(shown.width * max(stretch, 1)), round(shown.height / min(stretch, 1))
    return shown if size == shown.size else shown.resize(size, Image.Resampling.BICUBIC)


def _is_on_its_side(image: Image.Image) -> bool:
    """Pillow turns a TIFF as it loads it, and then drops the tag."""
    turned = image.width != _tags(image).get(_TAG.ImageWidth, image.width)
    return turned or image.getexif().get(_TAG.Orientation) in (5, 6, 7, 8)


def _stretch(image: Image.Image) -> float:
    """A stored pixel's width over its height."""
    across, down = _resolutions(image)
    try:
        ratio = float(down) / float(across)
    except (TypeError, ValueError, ZeroDivisionError):
        return 1
    return ratio if 1 / _MAX_STRETCH <= ratio <= _MAX_STRETCH and abs(ratio - 1) > 0.01 else 1


def _resolutions(image: Image.Image) -> Any:
    """In any unit. Where a JPEG's own header has no unit, Pillow's `dpi` repeats the first of Exif's two."""
    info, tags = image.info, _tags(image)
    if not tags:
        if "dpi" in info and (info.get("jfif_unit") or image.format not in ("JPEG", "MPO")):
            return info["dpi"]
        tags = image.getexif() if info.get("exif") else {}
        if _TAG.YResolution not in tags:
            return info.get("jfif_density") or info.get("aspect") or (1, 1)
    return tags.get(_TAG.XResolution), tags.get(_TAG.YResolution)


def _needs_levels(image: Image.Image) -> bool:
    """Whether its samples are not simply 8 or 16 bits from black to white."""
    if image.mode not in _DEEP_MODES:
        return _has_signed_bytes(image)
    plain = image.mode.startswith("I;16") and _stated_white(image) == 2**16 - 1
    return not plain or _tags(image).get(_TAG.PhotometricInterpretation) == 0 or "transparency" in image.info


def _has_signed_bytes(image: Image.Image) -> bool:
    """Pillow reads them as unsigned."""
    return image.mode == "L" and _tags(image).get(_TAG.SampleFormat) == (2,)


def _stated_white(image: Image.Image) -> int | None:
    if not image.mode.startswith("I;16") and (image.format, image.mode) != ("PPM", "I"):
        return None
    full = 2 ** int(_tags(image).get(_TAG.BitsPerSample, (16,))[0]) - 1
    [stated, *_] = _tags(image).get(_TAG.MaxSampleValue, (full,))
    return int(stated) if 255 < stated < full else int(full)


def _in_eight_bits(image: Image.Image, tags: Any, stated_white: int | None) -> Image.Image:
    """A plain conversion would clip every sample above 255 to white."""
    import numpy as np

    samples = np.asarray(image)
    if image.mode == "I" and tags and tags.get(_TAG.SampleFormat, (1,))[0] == 1:
        samples = samples.view("uint32")  # Pillow reads them as signed
    finite = np.isfinite(samples)
    black, white = 0.0, float(stated_white or 0)
    if not white:
        black, white = _likely_range(samples.min(initial=0, where=finite), samples.max(initial=0, where=finite))
    levels = (samples.astype(np.float32) - black) / ((white - black) / 255)
    if tags.get(_TAG.PhotometricInterpretation) == 0:
        levels = 255 - levels
    levels[~finite | (samples == image.info.get("transparency", np.nan))] = 255
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def _likely_range(low: float, high: float) -> tuple[float, float]:
    """Float, signed and 32-bit samples state no white. It is a usual one if the brightest is near it."""
    white = next((white for white in _USUAL_WHITES if white / 2 <= high <= white * 1.05), high)
    return float(low), float(white or 1)


def _to_srgb(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    profile = _tags(image).get(_TAG.InterColorProfile) if _tags(image) else image.info.get("icc_profile")
    mode = "CMYK" if image.mode == "CMYK" else "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    return _transform(profile, mode) if profile else None


@lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if it would change nothing. A profile that is damaged, or for other colours, is ignored as viewers do."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except (ImageCms.PyCMSError, TypeError):
        return None
    colours = list(product(range(0, 256, 51), repeat=Image.getmodebands(mode)))
    chart = Image.frombytes(mode, (len(colours), 1), b"".join(map(bytes, colours)))
    moved = ImageChops.difference(transform.apply(chart), chart.convert("RGB"))
    return transform if max(moved.tobytes()) > _UNSEEN_LEVELS else None


def _on_white(image: Image.Image, to_srgb: ImageCms.ImageCmsTransform | None) -> Image.Image:
    if image.has_transparency_data:
        image = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
    colours = to_srgb.apply(image.convert(to_srgb.input_mode)) if to_srgb else image.convert("RGB")
    if image.mode != "RGBA":
        return colours
    colours.putalpha(image.getchannel("A"))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), colours).convert("RGB")


def _pdf_headers(file: BinaryIO) -> Headers:
    """PDFium draws the pages, but tells nothing of their units or of fields that it leaves out."""
    import pikepdf

    file.seek(0)
    try:
        with pikepdf.open(file) as pdf:
            _check_has_own_pages(pdf)
            units = tuple(float(page.get("/UserUnit", 1)) for page in pdf.pages)
            repaired = _with_fields_shown(pdf)
    except pikepdf.PasswordError as error:
        raise BadMediaError("the PDF needs a password; save a copy without one") from error
    except (pikepdf.PdfError, AttributeError, TypeError, ValueError) as error:
        cause = one_line(error).replace(f"stream {file}", "").lstrip(": ")
        raise BadMediaError(f"cannot open the PDF ({cause})") from error
    return Headers(tuple(range(len(units))), repaired is not None or set(units) != {1}, units, repaired)


def _check_has_own_pages(pdf: Any) -> None:
    form = pdf.Root.get("/AcroForm", {})
    if "/XFA" in form and (pdf.Root.get("/NeedsRendering") or len(form.get("/Fields", ())) == 0):
        raise BadMediaError("a dynamic XFA form, whose page is a placeholder; print it to PDF from Adobe Reader")
    if "/Collection" in pdf.Root:
        raise BadMediaError("a PDF portfolio, whose page is a placeholder; save the files that it holds")
    if not len(pdf.pages):
        raise BadMediaError("the PDF has no pages")


def _with_fields_shown(pdf: Any) -> bytes | None:
    """A page that was split from its form keeps its fields, which PDFium draws only as part of a form."""
    import pikepdf

    formless = "/AcroForm" not in pdf.Root
    annotations = (each for page in pdf.pages for each in page.get("/Annots", ()))
    widgets = (
        each for each in annotations if isinstance(each, pikepdf.Dictionary) and each.get("/Subtype") == "/Widget"
    )
    loose = [each for each in widgets if formless or not (_inherits(each, "/FT") and _inherits(each, "/T"))]
    if not loose:
        return None
    if formless:
        pdf.Root.AcroForm = pikepdf.Dictionary(Fields=[])
    for widget in loose:
        if "/AP" in widget:  # it holds its own drawing, as a stamp does
            widget.Subtype = pikepdf.Name.Stamp
    with warnings.catch_warnings(action="ignore"):  # of the fields that the form does not list
        pdf.save(repaired := io.BytesIO(), fix_metadata_version=False)
    return repaired.getvalue()


def _inherits(node: Any, key: str, depth: int = 32) -> bool:
    return key in node or (depth > 0 and "/Parent" in node and _inherits(node.Parent, key, depth - 1))


def _draw_pdf(source: BinaryIO | bytes, index: int, scale: float) -> Image.Image:
    import pypdfium2

    try:
        with _PDFIUM, pypdfium2.PdfDocument(source) as pdf:
            pdf.init_forms()  # or filled-in fields would be blank
            _check_size(*(side * scale for side in pdf.get_page_size(index)))
            page: Image.Image = pdf[index].render(scale=scale).to_pil().convert("RGB")
    except pypdfium2.PdfiumError as error:
        raise BadMediaError(f"cannot draw the PDF ({one_line(error)})") from error
    return page
