"""Training-free methods that read the page again: with OCR, on a crop, in other views, or with another model."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image, ImageStat
from pydantic import Field

from harness.core.calls import Reply
from harness.core.evidence import AttentionMap
from harness.core.example import Box
from harness.core.method import Answers, Method
from harness.core.needs import GREEDY, Earlier, Need, Variant
from harness.core.ocr import Ocr, PageText
from harness.methods._spans import layout_of, likeness

MARGIN = 0.1
"""Around a span that a crop is widened to hold, as a share of its size."""
VIEWS = ((0.9, 0.0, 0.0), (0.9, 1.0, 1.0), (0.8, 1.0, 0.0), (0.8, 0.0, 1.0), (0.7, 0.5, 0.5), (0.95, 0.5, 0.5))
"""The settings of `View`."""


class OcrAgreement(Method):
    """How closely the answer matches any text that an OCR engine reads on the page."""

    name = "ocr_agreement"

    def needs(self) -> tuple[Ocr]:
        return (Ocr(),)

    def score(self, answers: Answers) -> list[float]:
        return [*map(_ocr_agreement, answers.replies, answers[Ocr()])]


def _ocr_agreement(reply: Reply, page: PageText) -> float:
    nearest = (layout := layout_of(page)).nearest(reply.answer)
    return nearest[1] * layout.score(nearest[0]) if nearest else 0.0


@dataclass(frozen=True, kw_only=True)
class Closer(Variant[Reply]):
    """The reply on a square around where the answer is printed; or else where the model attended, or the centre."""

    share: float
    """The square's side, as a share of the image's longer one."""
    attention: bool

    kind = "closer"

    @property
    def after(self) -> tuple[Need[Any], ...]:
        return (GREEDY, Ocr(), *([AttentionMap()] if self.attention else []))

    def image(self, image: Image.Image, earlier: Earlier) -> Image.Image:
        size, corners = np.array(image.size), np.reshape(self._place(earlier), (2, 2))
        sides = np.maximum(self.share * size.max(), (1 + 2 * MARGIN) * (corners[1] - corners[0]) * size)
        sides = np.ceil(sides).clip(1, size)
        start = (corners.mean(0) * size - sides / 2).round().clip(0, size - sides)
        return image.crop((*start, *(start + sides)))

    def _place(self, earlier: Earlier) -> Box:
        from scipy.ndimage import gaussian_filter

        if printed := layout_of(earlier[Ocr()]).find(earlier[GREEDY].text):
            return printed
        if not self.attention:
            return Box(0.5, 0.5, 0.5, 0.5)
        looked = earlier[AttentionMap()]
        smooth = gaussian_filter(looked, self.share * len(looked) / 4, mode="constant")
        y, x = (np.array(np.unravel_index(smooth.argmax(), smooth.shape)) + 0.5) / len(looked)
        return Box(x, y, x, y)


class Zoom(Method):
    """How alike the answer stays when the model is asked again on a full-resolution crop around it."""

    name = "zoom"

    share: float = Field(default=0.5, gt=0, lt=1)
    attention: bool = True

    def needs(self) -> tuple[Closer]:
        return (Closer(share=self.share, attention=self.attention),)

    def reduced(self) -> "Zoom | None":
        return self.model_copy(update={"attention": False}) if self.attention else None

    def score(self, answers: Answers) -> list[float]:
        return _agreement(answers, self.needs())


@dataclass(frozen=True)
class View(Variant[Reply]):
    """The reply when the picture is made smaller within its frame, so that nothing is cut off."""

    scale: float
    right: float
    down: float
    """How far it is moved, as shares of the room that there is."""

    kind = "view"

    def image(self, image: Image.Image, earlier: Earlier) -> Image.Image:
        small = image.resize((max(round(self.scale * image.width), 1), max(round(self.scale * image.height), 1)))
        frame = Image.new("RGB", image.size, tuple(ImageStat.Stat(small).median))
        room = image.width - small.width, image.height - small.height
        frame.paste(small, (round(self.right * room[0]), round(self.down * room[1])))
        return frame


class ViewConsistency(Method):
    """How alike the answer stays when the image is shifted and scaled."""

    name = "view_consistency"

    views: int = Field(default=5, ge=2, le=1 + len(VIEWS))
    """The image as it is counts as one."""

    def needs(self) -> list[View]:
        return [View(*view) for view in VIEWS[: self.views - 1]]

    def score(self, answers: Answers) -> list[float]:
        return _agreement(answers, self.needs())


class CrossModel(Method):
    """How closely a second model's answer matches."""

    name = "cross_model"

    model: str | None = Field(default=None, min_length=1)
    model_args: dict[str, Any] = {}
    """These two are as the flags of the same names."""

    def unset(self) -> str | None:
        return None if self.model else "model"

    def needs(self) -> tuple[Variant[Reply]]:
        return (Variant(model=self.model, model_args=self.model_args),)

    def score(self, answers: Answers) -> list[float]:
        return _agreement(answers, self.needs())


def _agreement(answers: Answers, others: Sequence[Need[Reply]]) -> list[float]:
    """The mean likeness of each answer to its other readings."""
    readings = zip(answers.replies, *(answers[need] for need in others), strict=True)
    return [fmean(likeness(reply.answer, other.answer) for other in again) for reply, *again in readings]
