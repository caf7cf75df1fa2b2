"""Small images with text in them."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from harness.core.media import InMemory, Media


def sign(text, size=(320, 160)):
    image = Image.new("RGB", size, "white")
    font = ImageFont.load_default(min(size[1] // 2, 3 * size[0] // (2 * len(text))))
    ImageDraw.Draw(image).text((size[0] / 2, size[1] / 2), text, fill="black", font=font, anchor="mm")
    return image


def speckled(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 255, (14, 28, 3), np.uint8)).resize((112, 56))


def as_media(image, name="sign.png", format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return Media.of(name, InMemory(buffer.getvalue()))


def invoice(number, size=(420, 594)):
    """Pages on one template, which differ in a number and a total."""
    image = Image.new("RGB", (420, 594), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(14)
    draw.text((40, 40), "NORTHFIELD PAPER", fill="black", font=ImageFont.load_default(28))
    draw.rectangle((34, 170, 386, 420), outline="black")
    lines = [f"Invoice {1000 + 37 * number}", "", "", *(f"Item {row}: copy paper, 500 sheets" for row in range(8))]
    for row, line in enumerate([*lines, "", f"Total {number * 7919 % 1000}.{number % 100:02}", "Thank you"]):
        draw.text((44, 104 + 28 * row), line, fill="black", font=font)
    return image.resize(size, Image.Resampling.LANCZOS)


def rescan(image, seed):
    """Shifted, slightly turned, rescaled, dimmed, noisy and compressed."""
    random = np.random.default_rng(seed)
    shift = (random.uniform(-0.02, 0.02, 2) * image.size).tolist()
    moved = image.convert("L").rotate(random.uniform(-2, 2), Image.Resampling.BICUBIC, translate=shift, fillcolor=255)
    moved = moved.resize((np.array(image.size) * random.uniform(0.7, 1.2)).astype(int).tolist())
    pixels = np.asarray(moved) * random.uniform(0.8, 1) + random.normal(0, 6, moved.size[::-1])
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=60)
    return Image.open(file)
