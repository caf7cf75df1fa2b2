"""Words from Tesseract."""

import shutil

import pytesseract
import pytest
from PIL import Image, ImageOps

from harness.core.errors import HarnessError
from harness.core.media import Media
from harness.core.needs import GREEDY
from tests.documents.pages import ask, values
from tests.pictures import as_media, sign

needs_tesseract = pytest.mark.skipif(not shutil.which("tesseract"), reason="needs Tesseract")


@pytest.fixture
def readings(monkeypatch):
    """The size of each image that Tesseract is given."""
    sizes, real = [], pytesseract.image_to_data

    def counting(image, *arguments, **options):
        sizes.append(image.size)
        return real(image, *arguments, **options)

    monkeypatch.setattr(pytesseract, "image_to_data", counting)
    return sizes


@needs_tesseract
@pytest.mark.parametrize(("name", "printed"), [("000.jpg", "81100 JOHOR BAHRU"), ("001.jpg", "19/10/2018")])
def test_real_receipts_are_read_once_and_at_full_size(name, printed, backend, shared_data, readings):
    path = shared_data / "sroie" / "images" / name
    receipt = Media.of(name, path)
    for kind in ("layoutlmv3", "udop"):
        model = backend(kind, longest_edge=100)
        reply = values(model, media=receipt, words=())[GREEDY]
        words = model.ocr.words(receipt)
        assert reply == values(model, media=receipt, words=words)[GREEDY]
    assert printed in " ".join(word.text for word in words)
    assert all(0 <= box.left < box.right <= 1 and 0 <= box.top < box.bottom <= 1 for _, box in words)
    with Image.open(path) as image:
        assert readings == [image.size]


class Blank:
    def identity(self):
        return {"kind": "blank"}

    def apply(self, image, frame):
        return Image.new("RGB", image.size, "white")


@needs_tesseract
def test_the_upright_and_edited_image_is_read(backend, tmp_path):
    upright, exif = ImageOps.expand(sign("TOTAL"), (0, 0, 200, 100), "white"), Image.Exif()
    exif[0x0112] = 6
    media, layout = as_media(upright.rotate(90, expand=True), exif=exif), backend("layoutlmv3")
    [word] = layout.ocr.words(media)
    ink = ImageOps.invert(upright).getbbox()
    assert word.text == "TOTAL"
    assert word.box == pytest.approx([side / full for side, full in zip(ink, upright.size * 2, strict=True)], abs=0.02)

    [memo] = (tmp_path / "ocr").iterdir()
    memo.write_text("[[")
    assert layout.ocr.words(media) == (word,)

    blank = media.with_edit(Blank())
    assert "no words were found" in ask(layout, media=blank, words=()).error
    assert ask(backend("udop"), media=blank, words=()).error is None


@needs_tesseract
def test_the_language_and_version_are_pinned(backend):
    assert backend("udop").settings()["tesseract"] == str(pytesseract.get_tesseract_version())
    with pytest.raises(HarnessError, match="lacks the language 'klingon'"):
        ask(backend("udop", ocr_language="eng+klingon"), words=())
    elsewhere = backend("udop")
    elsewhere.ocr.version = "4.0.0"
    with pytest.raises(HarnessError, match="same version on every machine"):
        ask(elsewhere, words=())


def test_tesseract_is_missed_only_where_words_are(backend, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert ask(backend("donut"), words=()).error is None
    for model in map(backend, ("udop", "layoutlmv3")):
        assert ask(model).error is None
        with pytest.raises(HarnessError, match=r"Tesseract is not installed.*apt install tesseract-ocr.*doc_to_words"):
            ask(model, words=())
