"""One receipt, saved in the many ways that scanners, phones and PDF tools save it."""

import io
import struct
import zlib

import av
import numpy as np
import pikepdf
from pikepdf import Dictionary, Name
from PIL import Image, ImageCms, ImageDraw, ImageFont

RECEIPT = Image.new("L", (400, 200), 235)
ImageDraw.Draw(RECEIPT).text((20, 30), "Quay Cafe\nTOTAL 42.10", fill=40, font=ImageFont.load_default(48))
GREYS = np.asarray(RECEIPT) / 255
FLAT = RECEIPT.resize((400, 96))
ON_ITS_SIDE = Image.Transpose.ROTATE_90
"""What orientation 6 undoes."""


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def exif(tags):
    (made := Image.Exif()).update(tags)
    return made


def tiff(*pages, order="<"):
    """Pages are samples and tags. Pillow cannot write most of these."""
    content = bytearray({"<": b"II*\0", ">": b"MM\0*"}[order] + bytes(4))
    link = 4
    for samples, given in pages:
        height, width = samples.shape
        tags = {256: width, 257: height, 258: 8 * samples.itemsize, 259: 1, 262: 1, 277: 1, 278: height}
        tags |= {339: "uif".index(samples.dtype.kind) + 1} | given
        data = samples.astype(samples.dtype.newbyteorder(order)).tobytes()
        if tags[258] == 12:
            data = np.packbits(np.unpackbits(samples.astype(">u2").view("u1")).reshape(-1, 16)[:, 4:]).tobytes()
        data = zlib.compress(data) if tags[259] == 8 else data
        tags |= {273: len(content), 279: len(data)}
        content += data + bytes(len(data) % 2)
        struct.pack_into(f"{order}I", content, link, len(content))
        content += struct.pack(f"{order}H", len(tags))
        for tag, value in sorted(tags.items()):
            kind, layout = (4, "HHII") if tag in (254, 273, 279) else (3, "HHIHxx")
            content += struct.pack(order + layout, tag, kind, 1, value)
        link = len(content)
        content += bytes(4)
    return bytes(content)


def samples(white, dtype, greys=GREYS):
    return (greys * white).astype(dtype)


def heic(image):
    """One HEVC frame, in the least boxes that make a HEIF file."""

    def box(name, *parts):
        return struct.pack(">I", 8 + sum(map(len, parts))) + name + b"".join(parts)

    with av.open(movie := io.BytesIO(), "w", "mp4") as container:
        stream = container.add_stream("libx265", options={"x265-params": "log-level=none:pools=none", "crf": "10"})
        stream.codec_context.width, stream.codec_context.height = image.size
        container.mux([*stream.encode(av.VideoFrame.from_image(image.convert("RGB"))), *stream.encode()])
    with av.open(io.BytesIO(movie.getvalue())) as container:
        setup, frame = container.streams.video[0].codec_context.extradata, bytes(next(container.demux()))
    start, plain = box(b"ftyp", b"heic", bytes(4), b"mif1heic"), bytes(4)
    properties = box(b"ipco", box(b"hvcC", setup), box(b"ispe", plain, struct.pack(">II", *image.size)))
    meta = [
        box(b"hdlr", bytes(8), b"pict", bytes(13)),
        box(b"pitm", plain, b"\0\1"),
        box(b"iloc", plain, struct.pack(">BxHHHHII", 0x44, 1, 1, 0, 1, len(start) + 8, len(frame))),
        box(b"iinf", plain, b"\0\1", box(b"infe", b"\2\0\0\0\0\1\0\0hvc1\0")),
        box(b"iprp", properties, box(b"ipma", plain, struct.pack(">IHBBB", 1, 1, 2, 0x81, 2))),
    ]
    return start + box(b"mdat", frame) + box(b"meta", plain, *meta)


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_AND_BLUE_SWAPPED = SRGB.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")


def _profile(kind, tag, body):
    header = struct.pack(">I4xI12s12x4s28x", 144 + len(body), 0x2100000, kind, b"acsp") + SRGB[68:80] + bytes(48)
    return header + struct.pack(">I4sII", 1, tag, 144, len(body)) + body


LINEAR_GREY = _profile(b"mntrGRAYXYZ ", b"kTRC", b"curv" + bytes(8))
_RAMP, _CORNERS = bytes(range(256)), bytes([255, 128, 128, 0, 128, 128] * 8)
BLACK_INK_ONLY = _profile(
    b"prtrCMYKLab ",
    b"A2B0",
    b"mft1\0\0\0\0\4\3\2\0" + (np.eye(3) * 65536).astype(">i4").tobytes() + _RAMP * 4 + _CORNERS + _RAMP * 3,
)


def pdf(*changes, total="TOTAL 42.10", **options):
    """Two inches by one."""
    document = pikepdf.new()
    page = document.add_blank_page(page_size=(144, 72))
    page.Resources = Dictionary(Font=Dictionary(F=Dictionary(Subtype=Name.Type1, BaseFont=Name.Helvetica)))
    page.Contents = document.make_stream(f"BT /F 12 Tf 8 50 Td (Quay Cafe) Tj 0 -32 Td ({total}) Tj ET".encode())
    for change in changes:
        change(document, page)
    document.save(file := io.BytesIO(), **options)
    return file.getvalue()


def in_tenths(document, page):
    page.UserUnit, page.MediaBox = 10, [0, 0, 14.4, 7.2]
    page.contents_add(b".1 0 0 .1 0 0 cm ", prepend=True)


def in_root(**entries):
    def change(document, page):
        for key, value in entries.items():
            document.Root[f"/{key}"] = value

    return change


def field(*without, form=False, subtype=Name.Widget):
    """The total as a filled-in field, less some of its keys."""

    def change(document, page):
        drawing = b"BT /F 12 Tf 2 6 Td (TOTAL 42.10) Tj ET"
        look = document.make_stream(drawing, Subtype=Name.Form, BBox=[0, 0, 100, 20], Resources=page.Resources)
        keys = {"AP": Dictionary(N=look), "FT": Name.Tx, "T": "total", "V": "TOTAL 42.10", "DA": "/F 12 Tf 0 g"}
        kept = {key: value for key, value in keys.items() if key not in without}
        page.Annots = [document.make_indirect(Dictionary(Subtype=subtype, Rect=[6, 12, 106, 32], F=4, **kept))]
        if form:
            document.Root.AcroForm = Dictionary(Fields=list(page.Annots), DR=page.Resources)

    return change
