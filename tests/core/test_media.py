import numpy as np
import pytest
from PIL import Image

from harness.core.errors import QuestionError
from harness.core.media import InMemory, Media, load_image
from tests.pictures import as_media, sign


def test_a_phone_photo_is_turned_upright():
    upright, exif = sign("UP"), Image.Exif()
    exif[0x0112] = 6
    loaded = load_image(as_media(upright.transpose(Image.Transpose.ROTATE_90), format="JPEG", exif=exif, quality=95))
    assert loaded.size == upright.size
    assert np.abs(np.asarray(loaded, float) - np.asarray(upright, float)).mean() < 2


@pytest.mark.parametrize(("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})])
def test_transparency_lands_on_white(mode, options):
    assert load_image(as_media(Image.new(mode, (4, 4), 0), **options)).getpixel((0, 0)) == (255, 255, 255)


def test_a_16_bit_scan_keeps_its_greys():
    scan = Image.fromarray(np.array([[0, 32896, 65535]], np.uint16))
    assert np.asarray(load_image(as_media(scan)))[0, :, 0].tolist() == [0, 128, 255]


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_a_cut_off_file_is_named(format, share):
    content = as_media(sign("CUT"), format=format).read_bytes()
    with pytest.raises(QuestionError, match=r"^cut\.img: "):
        load_image(Media.of("cut.img", InMemory(content[: int(len(content) * share)])))


@pytest.mark.parametrize("side", [9_500, 14_000])
def test_too_many_pixels_are_refused(side):
    with pytest.raises(QuestionError, match="limit of 89,000,000 pixels"):
        load_image(as_media(Image.new("1", (side, side))))


def test_a_file_that_changes_during_a_run_is_refused(tmp_path):
    path = tmp_path / "a.png"
    sign("OLD").save(path)
    media = Media.of("a.png", path)
    sign("NEW").save(path)
    with pytest.raises(QuestionError, match="changed during the run"):
        load_image(media)
