"""Small images with text in them."""

import io

from PIL import Image, ImageDraw, ImageFont

from harness.core.media import InMemory, Media


def sign(text, size=(320, 160)):
    image = Image.new("RGB", size, "white")
    font = ImageFont.load_default(min(size[1] // 2, 3 * size[0] // (2 * len(text))))
    ImageDraw.Draw(image).text((size[0] / 2, size[1] / 2), text, fill="black", font=font, anchor="mm")
    return image


def as_media(image, name="sign.png", format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return Media.of(name, InMemory(buffer.getvalue()))
