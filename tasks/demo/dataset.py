"""Signs, labels and tickets, drawn once into the cache. Their values are random: they can be read but not guessed."""

from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import PIL
from datasets import Dataset
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont
from pydantic import Field

from harness.core.errors import HarnessError
from harness.core.example import Box
from harness.core.files import atomic_writer
from harness.core.hashing import derive_seed, digest
from harness.core.progress import progress_bar
from harness.core.schema import Settings
from harness.data import Where

ENTRIES_PER_CARD = 4

# In a pattern, each of these characters stands for one of its choices.
SYMBOLS = {
    "9": "123456789",
    "0": "0123456789",
    "A": "ABCDEFGHKLMNPRSTUVWXYZ",
    "c": "bdfgklmnprstv",
    "v": "aeiou",
}

TITLES = {
    "sign": ("VISITOR INFORMATION", "DELIVERIES", "MAIN ENTRANCE"),
    "label": ("HANDLE WITH CARE", "KEEP DRY", "THIS SIDE UP"),
    "ticket": ("ADMIT ONE", "DAY PASS", "SINGLE JOURNEY"),
}

# A card prints some of its kind's fields, and its twins ask for the rest, so no two may mean the same.
FIELDS = {
    "sign": (
        ("Room", "What is the room number?", "900"),
        ("Floor", "What is the floor number?", "90"),
        ("Extension", "What is the extension?", "9000"),
        ("Street", "What is the street?", "cvcvcv"),
        ("Zone", "What is the zone?", "A90"),
        ("Capacity", "What is the capacity?", "900"),
        ("Permit", "What is the permit number?", "90000"),
        ("Password", "What is the password?", "cvcvc"),
    ),
    "label": (
        ("Batch", "What is the batch number?", "90000"),
        ("Price", "What is the price?", "90.09"),
        ("Quantity", "What is the quantity?", "900"),
        ("Model", "What is the model?", "AA90"),
        ("Shelf", "What is the shelf number?", "A90"),
        ("Origin", "What is the origin?", "cvcvcv"),
        ("Order", "What is the order number?", "9000"),
        ("Crate", "What is the crate number?", "900"),
    ),
    "ticket": (
        ("Seat", "What is the seat number?", "90A"),
        ("Gate", "What is the gate number?", "A90"),
        ("Fare", "What is the fare?", "90.09"),
        ("Destination", "What is the destination?", "cvcvcv"),
        ("Booking", "What is the booking number?", "90000"),
        ("Route", "What is the route number?", "900"),
        ("Locker", "What is the locker number?", "9000"),
        ("Cabin", "What is the cabin number?", "900"),
    ),
}

WIDTH, HEIGHT = 1024, 512  # at 2:1, SmolVLM encodes 3 tiles and not 5
CAPTION_SIZE = 44
VALUE_SIZES = (30, 36, 44, 54)
FIRST_BASELINE, LINE_PITCH = 195, 82

PALETTES = {  # paper and ink
    "sign": (("#17452f", "#ffffff"), ("#173a6b", "#ffffff"), ("#f2c230", "#161616")),
    "label": (("#ffffff", "#161616"), ("#dcc39a", "#241a10"), ("#eef3f7", "#14213d")),
    "ticket": (("#fbe9d0", "#5a1a14"), ("#dff0e4", "#12331f"), ("#f9dfe4", "#2b1538")),
}

DEGREES = 5
"""Degree 0 is clean."""

STRENGTHS = {  # at degrees 1 to 4
    "blur": (3.5, 4.5, 5.5, 6.5),  # radius, in pixels
    "low_resolution": (6.0, 8.0, 9.5, 11.0),  # how many times smaller
    "noise": (80.0, 115.0, 155.0, 210.0),  # standard deviation, in grey levels
    "fading": (0.25, 0.17, 0.13, 0.09),  # the share of contrast that is left, under a light grain
}
GRAIN = 20.0

DRAWING_VERSION = 1
"""Raise this when the same layout is painted or degraded differently."""


@dataclass(frozen=True)
class Entry:
    caption: str
    value: str
    question: str
    twin: str


@dataclass(frozen=True)
class CardText:
    kind: str
    title: str
    entries: tuple[Entry, ...]


def compose(kind: str, rng: Random) -> CardText:
    fields = rng.sample(FIELDS[kind], 2 * ENTRIES_PER_CARD)
    printed, absent = fields[:ENTRIES_PER_CARD], fields[ENTRIES_PER_CARD:]
    entries: list[Entry] = []
    for (caption, question, pattern), (_, twin, _) in zip(printed, absent, strict=True):
        entries.append(Entry(caption, _new_value(pattern, {e.value for e in entries}, rng), question, twin))
    return CardText(kind, rng.choice(TITLES[kind]), tuple(entries))


def _new_value(pattern: str, taken: set[str], rng: Random) -> str:
    while True:
        value = "".join(rng.choice(SYMBOLS.get(symbol, symbol)) for symbol in pattern)
        value = value.capitalize() if value.islower() else value
        if value not in taken:
            return value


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


def lay_out(card: CardText, rng: Random) -> Layout:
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


def degrade(image: Image.Image, degradation: str, degree: int, seed: int) -> Image.Image:
    """No degradation moves the text, so regions stay true."""
    if degree == 0:
        return image
    strength = STRENGTHS[degradation][degree - 1]
    if degradation == "blur":
        return image.filter(ImageFilter.GaussianBlur(strength))
    if degradation == "low_resolution":
        small = image.resize((round(image.width / strength), round(image.height / strength)))
        return small.resize(image.size, Image.Resampling.BILINEAR)
    if degradation == "noise":
        return _with_noise(image, strength, seed)
    return _with_noise(ImageEnhance.Contrast(image).enhance(strength), GRAIN, seed)


def _with_noise(image: Image.Image, deviation: float, seed: int) -> Image.Image:
    noise = np.random.default_rng(seed).normal(0, deviation, (image.height, image.width, 1))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


class DemoOptions(Settings):
    images: int = Field(60, ge=1, le=10_000)
    seed: int = 0


def load(where: Where, **settings: object) -> Dataset:
    """Asking for more images adds to the set, and changes none of the others."""
    if where.data_dir is not None:
        raise HarnessError("it draws its own images and reads no folder; leave out --data_dir")
    options = DemoOptions.parse(settings, "dataset_kwargs")
    key = digest(DRAWING_VERSION, PIL.__version__, options.seed, STRENGTHS)
    folder = where.cache_dir.absolute() / "demo" / key[:16]
    rows = []
    with progress_bar("Drawing", options.images, "image") as bar:
        for index in range(options.images):
            rows += _rows(index, derive_seed(options.seed, index), folder)
            bar.update()
    return Dataset.from_list(rows)


def _rows(index: int, seed: int, folder: Path) -> list[dict[str, object]]:
    # 3, 4 and 5 share no factor, so every 60 images hold each combination once.
    kind = list(FIELDS)[index % len(FIELDS)]
    degradation, degree = list(STRENGTHS)[index % len(STRENGTHS)], index % DEGREES
    rng = Random(seed)
    card = compose(kind, rng)
    layout = lay_out(card, rng)
    name = f"{kind}-{index:03d}"
    path = folder / f"{name}-{digest(asdict(layout))[:8]}.jpg"  # an edited card never meets its old picture
    if not path.is_file():
        with atomic_writer(path) as file:
            degrade(paint(layout), degradation, degree, seed).save(file, "JPEG", quality=90)
    return [
        {
            "id": f"{name}/{entry.caption.lower()}",
            "image": str(path),
            "question": entry.question,
            "answer": [entry.value, f"{entry.caption} {entry.value}"],  # "Gate B12" is no misreading
            "region": list(value.region()),
            "twin": entry.twin,
            "kind": kind,
            "degradation": degradation if degree else "none",
            "degree": str(degree),
        }
        for entry, value in zip(card.entries, layout.values, strict=True)
    ]
