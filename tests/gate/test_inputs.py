"""Each kind of file reaches the model as a viewer shows it, through a table and through the gate alike."""

import io
import json
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pikepdf
import pyarrow as pa
import pytest
from PIL import Image, ImageOps

from harness.core.errors import QuestionError
from harness.core.media import InMemory, Media, load_image
from harness.data.examples import Embedded, Images
from harness.evaluate.bundle import StoredMedia
from harness.gate.inputs import document_of, find_documents
from tests import picture_files as files
from tests.picture_files import FLAT, GREYS, ON_ITS_SIDE, RECEIPT, exif, field, in_root, pdf, samples, saved, tiff

PAGE, TURNED = np.asarray(RECEIPT), np.asarray(RECEIPT.transpose(ON_ITS_SIDE))
THUMBNAIL = PAGE[::5, ::5]
LINEAR = np.where(GREYS > 0.04045, ((GREYS + 0.055) / 1.055) ** 2.4, GREYS / 12.92)
FAX = {282: 204, 283: 98}

UNCHANGED = {
    "png": lambda: saved(RECEIPT, "PNG", dpi=(300, 300)),
    "jpeg": lambda: saved(RECEIPT, "JPEG", quality=95),
    "turned jpeg": lambda: saved(RECEIPT.transpose(ON_ITS_SIDE), "JPEG", exif=exif({274: 6}), quality=95),
    "jpeg in sRGB": lambda: saved(RECEIPT.convert("RGB"), "JPEG", icc_profile=files.SRGB, quality=95),
    "jpeg with a damaged profile": lambda: saved(RECEIPT, "JPEG", icc_profile=b"junk", quality=95),
    "jpeg with half a resolution": lambda: saved(RECEIPT, "JPEG", dpi=(300, 1), quality=95),
    "cmyk jpeg": lambda: saved(RECEIPT.convert("CMYK"), "JPEG", quality=95),
    "tiff": lambda: saved(RECEIPT, "TIFF", compression="tiff_lzw"),
    "turned tiff": lambda: tiff((TURNED, {274: 6})),
    "white-is-zero tiff": lambda: tiff((255 - PAGE, {262: 0})),
    "big tiff": lambda: saved(RECEIPT, "TIFF", big_tiff=True),
    "webp": lambda: saved(RECEIPT, "WEBP", lossless=True),
    "avif": lambda: saved(RECEIPT, "AVIF", quality=95),
}
CORRECTED = {
    "fax": lambda: saved(FLAT, "TIFF", dpi=(204, 98)),
    "narrow": lambda: saved(RECEIPT.resize((200, 200)), "TIFF", dpi=(100, 200)),
    "fax without a unit": lambda: tiff((np.asarray(FLAT), FAX | {296: 1})),
    "turned fax": lambda: tiff((np.asarray(FLAT.transpose(ON_ITS_SIDE)), {274: 6, 282: 98, 283: 204})),
    "flat png": lambda: saved(FLAT, "PNG", dpi=(204, 98)),
    "flat bmp": lambda: saved(FLAT, "BMP", dpi=(204, 98)),
    "flat jpeg": lambda: saved(FLAT, "JPEG", dpi=(204, 98), quality=95),
    "flat by exif": lambda: saved(FLAT, "JPEG", exif=exif(FAX | {296: 2}), quality=95),
    "flat turned jpeg": lambda: saved(FLAT.transpose(ON_ITS_SIDE), "JPEG", dpi=(98, 204), exif=exif({274: 6})),
    "16-bit pgm": lambda: b"P5 400 200 65535\n" + samples(65535, ">u2").tobytes(),
    "10-bit pgm": lambda: b"P5 400 200 1023\n" + samples(1023, ">u2").tobytes(),
    "12 bits": lambda: tiff((samples(4095, "u2"), {258: 12})),
    "12 bits, big-endian": lambda: tiff((samples(4095, "u2"), {258: 12}), order=">"),
    "12 bits of 16": lambda: tiff((samples(4095, "u2"), {281: 4095})),
    "16-bit white-is-zero": lambda: tiff((samples(65535, "u2", 1 - GREYS), {262: 0})),
    "16-bit white-is-zero, big-endian": lambda: tiff((samples(65535, "u2", 1 - GREYS), {262: 0}), order=">"),
    "signed, big-endian, deflated": lambda: tiff((samples(4095, "i2"), {259: 8}), order=">"),
    "signed bytes": lambda: tiff(((PAGE.astype(int) - 128).astype("i1"), {})),
    "32 bits, big-endian, deflated": lambda: tiff((samples(2**32 - 1, "u4"), {259: 8}), order=">"),
    "16 bits, big-endian, deflated": lambda: tiff((samples(4095, "u2"), {259: 8, 281: 4095}), order=">"),
    "32 bits": lambda: tiff((samples(2**32 - 1, "u4"), {})),
    "16 bits of 32": lambda: tiff((samples(65535, "i4"), {})),
    "floats": lambda: tiff((samples(1, "f4"), {})),
    "floats to 255": lambda: tiff((samples(255, "f4"), {})),
    "floats, white-is-zero": lambda: tiff((samples(1, "f4", 1 - GREYS), {262: 0})),
    "floats, big-endian, deflated": lambda: tiff((samples(1, "f4"), {259: 8}), order=">"),
    "linear grey": lambda: saved(Image.fromarray(samples(255, "u1", LINEAR)), "PNG", icc_profile=files.LINEAR_GREY),
}
ONCE_REFUSED = {
    "thumbnail last": lambda: tiff((PAGE, {}), (THUMBNAIL, {254: 1})),
    "thumbnail first": lambda: tiff((THUMBNAIL, {255: 2}), (PAGE, {})),
    "64-bit floats": lambda: tiff((samples(1, "f8"), {259: 8})),
    "mask": lambda: tiff((PAGE, {}), (PAGE, {254: 4, 262: 4})),
    "png with damaged exif": lambda: saved(RECEIPT, "PNG", exif=b"Exif\0\0junk and more"),
    "webp with damaged exif": lambda: saved(RECEIPT, "WEBP", exif=b"Exif\0\0II*\0", lossless=True),
    "heic": lambda: files.heic(RECEIPT),
}
PDFS = {
    "plain": (lambda: pdf(), 1),
    "byte order mark first": (lambda: b"\xef\xbb\xbf" + pdf(), 1),
    "mail header first": (lambda: b"Content-Type: application/pdf\r\n" * 20 + pdf(), 1),
    "only its owner has a password": (lambda: pdf(encryption=pikepdf.Encryption(owner="o", user="")), 1),
    "form": (lambda: pdf(field(form=True), total=""), 1),
    "stamp": (lambda: pdf(field(subtype=pikepdf.Name.Stamp), total=""), 1),
    "user unit": (lambda: pdf(files.in_tenths, object_stream_mode=pikepdf.ObjectStreamMode.generate), 2),
    "split from its form": (lambda: pdf(field(), total=""), 2),
    "split from its parent field": (lambda: pdf(field("FT", "T", "V", form=True), total=""), 2),
}
XFA = pikepdf.Dictionary(Fields=[], XFA=[])
REFUSED = {
    "dynamic XFA form": lambda: pdf(in_root(NeedsRendering=True, AcroForm=XFA)),
    "portfolio": lambda: pdf(in_root(Collection=pikepdf.Dictionary())),
    "needs a password": lambda: pdf(encryption=pikepdf.Encryption(owner="o", user="u")),
    "cannot open the PDF": lambda: b"%PDF-1.7 and no more",
    "has rare samples": lambda: tiff((samples(1, "f2"), {})),
    "only its thumbnail": lambda: tiff((THUMBNAIL, {254: 1, 330: 0})),
}


@pytest.fixture(autouse=True)
def _fields_outside_a_form_are_meant():
    warnings.simplefilter("ignore", pikepdf.PageCopyWarning)


def both_ways(content, path):
    path.write_bytes(content)
    [found], in_table = find_documents([path]), Images(path.parent).get(path.name)
    assert (found.media, found.pages) == (in_table, 1)
    assert document_of(content).media == in_table
    embedded = Images(path.parent).get(Embedded(None, pa.array([content]), video=False))
    assert (embedded, load_image(embedded)) == (in_table, load_image(in_table))
    return in_table


def difference(image, reference):
    assert image.mode == "RGB"
    assert image.size == pytest.approx(reference.size, abs=1)
    return np.abs(np.asarray(image.resize(reference.size), float) - np.asarray(reference.convert("RGB"))).mean()


@pytest.mark.parametrize("kind", [*UNCHANGED, *CORRECTED, *ONCE_REFUSED])
def test_an_image_looks_like_the_receipt_whatever_its_suffix(kind, tmp_path):
    content, path = (UNCHANGED | CORRECTED | ONCE_REFUSED)[kind](), tmp_path / "scan.pdf"
    assert difference(load_image(both_ways(content, path)), RECEIPT) < 3
    if kind not in ONCE_REFUSED:
        with Image.open(path) as opened:
            assert difference(load_image(document_of(opened).media), RECEIPT) < 3


@pytest.mark.parametrize("kind", UNCHANGED)
def test_an_ordinary_image_keeps_its_pixels_and_its_key(kind):
    media = Media.of("scan", InMemory(content := UNCHANGED[kind]()))
    assert media.identity() == {"sha256": media.sha256}
    assert (
        load_image(media).tobytes() == ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB").tobytes()
    )


def test_a_dim_pgm_stays_dim():
    media = Media.of("scan", InMemory(b"P5 1 1 65535\n" + (100 * 257).to_bytes(2)))
    assert load_image(media).getpixel((0, 0)) == (100, 100, 100)


def test_a_16_bit_png_keeps_its_pixels_and_its_key():
    every = Image.fromarray(np.arange(2**16, dtype=np.uint16).reshape(256, 256))
    media = Media.of("scan", InMemory(saved(every, "PNG")))
    assert media.identity() == {"sha256": media.sha256}
    assert load_image(media) == every.convert("I").point(lambda value: value / 257).convert("L").convert("RGB")


@pytest.mark.parametrize("kind", CORRECTED)
def test_evidence_on_a_misread_image_is_not_served_again(kind):
    media = Media.of("scan", InMemory(CORRECTED[kind]()))
    assert media.identity() == {"sha256": media.sha256, "loader": 2}
    stored = StoredMedia(**{name: getattr(media, name) for name in StoredMedia.model_fields})
    assert Media(**json.loads(stored.model_dump_json()), source=media.source) == media


@pytest.mark.parametrize(
    ("mode", "stored", "profile", "shown"),
    [
        ("RGB", (255, 0, 0), files.RED_AND_BLUE_SWAPPED, (0, 0, 255)),
        ("RGBA", (255, 0, 0, 128), files.RED_AND_BLUE_SWAPPED, (127, 127, 255)),
        ("CMYK", (255, 0, 0, 0), files.BLACK_INK_ONLY, (255, 255, 255)),
        ("CMYK", (0, 0, 0, 255), files.BLACK_INK_ONLY, (0, 0, 0)),
    ],
    ids=range(4),
)
def test_colours_follow_their_profile(mode, stored, profile, shown, tmp_path):
    media = both_ways(saved(Image.new(mode, (4, 4), stored), "TIFF", icc_profile=profile), tmp_path / "scan")
    assert load_image(media).getpixel((0, 0)) == pytest.approx(shown, abs=3)
    assert media.loader == 2


@pytest.mark.parametrize("kind", PDFS)
def test_a_pdf_looks_like_the_plain_one_whatever_its_suffix(kind, tmp_path):
    make, loader = PDFS[kind]
    plain = load_image(Media.of("plain", InMemory(pdf())))
    assert plain.size == (400, 200)
    media = both_ways(make(), tmp_path / "scan.jpg")
    assert difference(load_image(media), plain) < 0.5
    assert media.loader == loader


def test_a_split_field_with_no_drawing_of_its_own_is_written_out(tmp_path):
    image = load_image(both_ways(pdf(field("AP"), total=""), tmp_path / "scan"))
    assert (np.asarray(image.convert("L"))[110:] < 128).sum() > 500


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_shown_fails_with_its_cause(cause, tmp_path):
    (tmp_path / "scan").write_bytes(REFUSED[cause]())
    [found], in_table = find_documents([tmp_path / "scan"]), Images(tmp_path).get("scan")
    assert cause in found.media
    with pytest.raises(QuestionError, match=f"^scan: .*{cause}") as raised:
        load_image(in_table)
    assert str(tmp_path) not in str(raised.value)
    assert in_table.loader == 2


def test_each_page_has_its_own_orientation_and_resolution(tmp_path):
    path = tmp_path / "scan"
    path.write_bytes(
        tiff((TURNED, {274: 6}), (THUMBNAIL, {254: 1}), (np.asarray(FLAT), FAX), (PAGE[::-1, ::-1], {274: 3}))
    )
    [whole] = find_documents([path])
    found = whole.separated()
    assert (whole.pages, [each.name for each in found]) == (3, [f"{path}#page={page}" for page in (1, 2, 3)])
    assert [each.media.identity()["page"] for each in found] == [1, 2, 3]
    assert max(difference(load_image(each.media), RECEIPT) for each in found) < 3
    with pytest.raises(QuestionError, match="it has 3 pages"):
        load_image(Images(tmp_path).get("scan"))
    assert document_of(path).media == document_of(path.read_bytes()).media == whole.media


def test_each_page_of_a_pdf_has_its_own_unit(tmp_path):
    def second_page(document, page):
        document.add_blank_page(page_size=(72, 144))

    (tmp_path / "scan").write_bytes(pdf(files.in_tenths, second_page))
    sizes = [load_image(each.media).size for each in document_of(tmp_path / "scan").separated()]
    assert sizes == [pytest.approx((400, 200), abs=1), (200, 400)]


def test_a_size_that_only_a_unit_or_a_stretch_takes_past_the_limit_is_refused():
    def huge(document, page):
        page.UserUnit = 1000

    for content in (pdf(huge), saved(Image.new("1", (7000, 7000)), "PNG", dpi=(400, 100))):
        with pytest.raises(QuestionError, match="over the limit"):
            load_image(Media.of("scan", InMemory(content)))


def test_damage_anywhere_gives_an_image_or_a_named_failure():
    random = np.random.default_rng(0)
    small = RECEIPT.resize((16, 8))
    originals = [tiff((np.asarray(small), FAX), (samples(1, "f4")[:8, :8], {})), pdf(field()), files.heic(RECEIPT)]
    originals += [saved(small, format, exif=exif(FAX | {274: 6})) for format in ("JPEG", "PNG", "WEBP")]
    warnings.simplefilter("ignore", UserWarning)
    failures = []
    for original in originals * 40:
        content = bytearray(original)
        content[random.integers(len(content))] = random.integers(256)
        try:
            assert load_image(replace(Media.of("scan", InMemory(bytes(content))), page=1)).mode == "RGB"
        except QuestionError as error:
            failures.append(str(error))
    assert failures
    assert all(failure.startswith("scan: ") for failure in failures)


def test_odd_names_stop_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    RECEIPT.save(tmp_path / "~$scan.png")
    (tmp_path / "asked.csv").write_text(f"image\n{'x' * 5000}\n")
    found, *unread = find_documents(["~$scan.png", "y" * 300, "asked.csv"])
    assert found.media == document_of("~$scan.png").media == Media.of("~$scan.png", Path("~$scan.png"))
    assert ["too long" in each.media for each in unread] == [True, True]


def test_the_masks_between_a_tiffs_pages_are_no_pages():
    mask = (PAGE, {254: 4, 262: 4})
    found = document_of(tiff((255 - PAGE, {}), mask, (PAGE, {}), mask))
    assert found.pages == 2
    assert difference(load_image(replace(found.media, page=2)), RECEIPT) < 3
