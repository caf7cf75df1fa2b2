"""The pages of a document as a gate sees them before it asks anything: upright, read by OCR, and described."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from PIL import Image

from harness.core.errors import QuestionError
from harness.core.example import Box, Prompt
from harness.core.media import Media, headers_of
from harness.core.needs import Computed, Earlier
from harness.core.ocr import Ocr, PageText
from harness.data.near_duplicates import is_blank
from harness.evidence import Collector

MOST_PAGES = 50
BLANK_PAGE = "the page is blank"
TURNS = (90, 180, 270)
SURE = 0.9
"""The OCR score of a line that is legible."""
LEAST_LETTERS = 12
"""Fewer say nothing about which way up a page is."""
UPRIGHT_SHARE = 0.5
"""A page with this share of its letters legible is not tried in other ways."""


@dataclass(frozen=True)
class Turn:
    """Clockwise."""

    degrees: int

    def identity(self) -> dict[str, object]:
        return {"turn": self.degrees}

    def apply(self, image: Image.Image, frame: int = 0) -> Image.Image:
        return image.rotate(-self.degrees, expand=True)

    def box(self, box: Box) -> Box:
        for _ in range(self.degrees // 90 % 4):
            box = Box(1 - box.bottom, box.left, 1 - box.top, box.right)
        return Box(*(round(edge, 4) for edge in box))


@dataclass(frozen=True)
class Appearance(Computed[dict[str, Any]]):
    """Whether a page is blank, and a few numbers that depend on neither its resolution nor its colour."""

    kind, per_image = "appearance", True

    def compute(self, prompt: Prompt, earlier: Earlier) -> dict[str, Any]:
        image = prompt.image()
        grey = np.asarray(image.convert("L").resize((32, 32), Image.Resampling.BOX)) / 255
        shades = {"light": 5 * np.median(grey), "contrast": math.log2(grey.std() + 0.01)}
        shades["edges"] = math.log2(np.abs(np.diff(grey)).mean() + 0.005)
        return {"blank": is_blank(image), "aspect": image.width / image.height, "shades": shades}


@dataclass(frozen=True, eq=False)
class Page:
    media: Media
    """Upright."""
    turned: int
    text: PageText
    aspect: float
    shades: Mapping[str, float]
    cause: str | None = None
    """Why none of its answers is accepted."""

    @property
    def letters(self) -> int:
        return sum(len(line.text) for line in self.text)

    @property
    def legible(self) -> int:
        """The letters in lines that run across the page, and were read surely."""
        across = (line for line in self.text if self.aspect * (line.box[2] - line.box[0]) > line.box[3] - line.box[1])
        return sum(len(line.text) for line in across if line.score >= SURE)


def pages_in(media: Media, count: int) -> list[Media]:
    """The only page of a file is the file's own `Media`."""
    return [media] if count == 1 else [replace(media, page=page) for page in range(1, count + 1)]


def read_documents(collector: Collector, documents: Iterable[Media]) -> dict[Media, list[Page] | str]:
    """Each one's pages, or why one of them cannot be read."""
    listed = {media: _listed(media) for media in documents}
    pages = _upright(collector, [page for own in listed.values() if not isinstance(own, str) for page in own])

    def whole(own: list[Media]) -> list[Page] | str:
        found = [page for media in own if isinstance(page := pages[media], Page)]
        return next((page for media in own if isinstance(page := pages[media], str)), found)

    return {media: own if isinstance(own, str) else whole(own) for media, own in listed.items()}


def _upright(collector: Collector, shown: Sequence[Media]) -> dict[Media, Page | str]:
    """A page that is hardly legible is tried in the other three ways, and turned if one is clearly better."""
    pages = _read(collector, dict.fromkeys(shown, 0))
    needed = {
        media: 2 * page.legible + LEAST_LETTERS
        for media, page in pages.items()
        if isinstance(page, Page) and page.letters >= LEAST_LETTERS and page.legible < UPRIGHT_SHARE * page.letters
    }
    turned = _read(collector, {media.with_edit(Turn(degrees)): degrees for media in needed for degrees in TURNS})
    for media, degrees in product(needed, TURNS):
        if isinstance(page := turned[media.with_edit(Turn(degrees))], Page) and page.legible >= needed[media]:
            pages[media], needed[media] = page, page.legible + 1
    return pages


def _listed(media: Media) -> list[Media] | str:
    try:
        count = 1 if media.page else len(headers_of(media).frames)
    except QuestionError as error:
        return str(error)
    if count > MOST_PAGES:
        return f"{media.name}: it has {count:,} pages, over the limit of {MOST_PAGES} for one document"
    return pages_in(media, count)


def _read(collector: Collector, shown: Mapping[Media, int]) -> dict[Media, Page | str]:
    """`shown` says how far each has been turned."""
    errors = collector.collect({Prompt(media, ""): (Ocr(), Appearance()) for media in shown})

    def page(prompt: Prompt, turned: int) -> Page:
        looks, text = collector.read(prompt, Appearance()), collector.read(prompt, Ocr())
        cause = BLANK_PAGE if looks["blank"] else None
        return Page(prompt.media, turned, text, looks["aspect"], looks["shades"], cause)

    return {media: errors.get(Prompt(media, "")) or page(Prompt(media, ""), turned) for media, turned in shown.items()}
