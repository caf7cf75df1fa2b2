"""Lays a card out and paints it, in the font that comes with Pillow."""

from dataclasses import dataclass
from functools import cache
from random import Random

from PIL import Image, ImageDraw, ImageFont

from harness.core.example import Box
from harness.tasks.demo.cards import Card, Entry

WIDTH, HEIGHT = 1024, 512  # at 2:1, SmolVLM encodes 3 tiles and not 5
CAPTION_SIZE = 44
VALUE_SIZES = (30, 36, 44, 54)
FIRST_BASELINE, LINE_PITCH = 195, 82

PALETTES = {  # paper and ink
    "sign": (("#17452f", "#ffffff"), ("#173a6b", "#ffffff"), ("#f2c230", "#161616")),
    "label": (("#ffffff", "#161616"), ("#dcc39a", "#241a10"), ("#eef3f7", "#14213d")),
    "ticket": (("#fbe9d0", "#5a1a14"), ("#dff0e4", "#12331f"), ("#f9dfe4", "#2b1538")),
}


@dataclass(frozen=True)
class Lettering:
    text: str
    size: int
    x: float
    baseline: float

    def region(self) -> Box:
        left, top, right, bottom = _font(self.size).getbbox(self.text, anchor="ls")
        x, y = self.x, self.baseline
        return Box((x + left) / WIDTH, (y + top) / HEIGHT, (x + right) / WIDTH, (y + bottom) / HEIGHT)


@dataclass(frozen=True)
class Layout:
    kind: str
    paper: str
    ink: str
    title: Lettering
    captions: tuple[Lettering, ...]
    values: tuple[Lettering, ...]


def lay_out(card: Card, rng: Random) -> Layout:
    """Values differ in size, so that one image holds both easy and hard questions."""
    paper, ink = rng.choice(PALETTES[card.kind])
    left = rng.randint(70, 200)
    sizes = rng.sample(VALUE_SIZES, len(card.entries))
    rows = [
        _row(entry, size, left, FIRST_BASELINE + index * LINE_PITCH)
        for index, (entry, size) in enumerate(zip(card.entries, sizes, strict=True))
    ]
    captions, values = zip(*rows, strict=True)
    return Layout(card.kind, paper, ink, Lettering(card.title, 52, left, 100), captions, values)


def paint(layout: Layout) -> Image.Image:
    image = Image.new("RGB", (WIDTH, HEIGHT), "#8c8f94")
    pen = ImageDraw.Draw(image)
    radius = 40 if layout.kind == "sign" else 8
    pen.rounded_rectangle((16, 16, WIDTH - 16, HEIGHT - 16), radius, layout.paper, layout.ink, width=5)
    pen.line((50, 125, WIDTH - 50, 125), layout.ink, width=3)
    if layout.kind == "ticket":  # a perforated stub
        for y in range(145, HEIGHT - 40, 26):
            pen.line((WIDTH - 170, y, WIDTH - 170, y + 13), layout.ink, width=4)
    if layout.kind == "label":  # bars that encode nothing
        for index, y in enumerate(range(165, HEIGHT - 50, 14)):
            pen.line((WIDTH - 190, y, WIDTH - 60, y), layout.ink, width=2 + index * index % 7)
    for item in (layout.title, *layout.captions, *layout.values):
        pen.text((item.x, item.baseline), item.text, layout.ink, _font(item.size), anchor="ls")
    return image


def _row(entry: Entry, size: int, left: int, baseline: int) -> tuple[Lettering, Lettering]:
    caption = Lettering(f"{entry.caption}:", CAPTION_SIZE, left, baseline)
    x = left + round(_font(CAPTION_SIZE).getlength(caption.text)) + 24
    return caption, Lettering(entry.value, size, x, baseline)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
