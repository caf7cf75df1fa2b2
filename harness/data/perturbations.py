"""The built-in perturbations (LRP, section 6.1), and finding those of plugins."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter
from pydantic import PositiveFloat

from harness.core.example import Box, Example
from harness.core.hashing import derive_seed
from harness.core.perturbation import ImagePerturbation, Perturbation
from harness.core.registry import named_subclasses, plugin_modules

HEDGES = ("I'm not sure. Answer:", "I can't tell for certain. Answer:", "I may be wrong. Answer:")
"""Each ends in a cue. Without one, a model stops there, or buries a right answer in prose."""


def find_perturbations(include_path: Iterable[Path | str] = ()) -> dict[str, type[Perturbation]]:
    modules = [sys.modules[__name__], *plugin_modules(include_path)]
    return named_subclasses(Perturbation, "perturbation", modules)  # type: ignore[type-abstract]


class Occlusion(ImagePerturbation):
    """A white box over the answer's region."""

    name = "occlusion"
    uses_region = True

    def lacks(self, example: Example) -> str | None:
        return "a still image" if example.media.video else super().lacks(example)

    def paint(self, image: Image.Image, region: Box | None, random: np.random.Generator) -> Image.Image:
        edges = np.array(region) * np.tile(image.size, 2)
        left, top, right, bottom = (int(edge) for edge in (*np.floor(edges[:2]), *np.ceil(edges[2:])))
        image.paste("white", (left, top, right, bottom))
        return image

    def apply(self, example: Example, seed: int) -> Example:
        """A model that is given OCR words must not read what the box hides."""
        visible = tuple(word for word in example.words if not _overlap(word.box, example.region))
        return replace(super().apply(example, seed), words=visible)


class Noise(ImagePerturbation):
    """Gaussian noise on each pixel's channels, which run from 0 to 255."""

    name = "noise"
    sigma: PositiveFloat = 5.0

    def paint(self, image: Image.Image, region: Box | None, random: np.random.Generator) -> Image.Image:
        noisy = random.standard_normal((image.height, image.width, 3), np.float32)
        noisy *= self.sigma
        noisy += np.asarray(image)
        return Image.fromarray(noisy.round(out=noisy).clip(0, 255, out=noisy).astype(np.uint8))


class Blur(ImagePerturbation):
    """Gaussian blur, in pixels of the full-size image."""

    name = "blur"
    sigma: PositiveFloat = 5.0

    def paint(self, image: Image.Image, region: Box | None, random: np.random.Generator) -> Image.Image:
        return image.filter(ImageFilter.GaussianBlur(self.sigma))


class Unanswerable(Perturbation):
    """The question's twin, about text that is not there."""

    name = "unanswerable"
    label = 0.0

    def lacks(self, example: Example) -> str | None:
        return None if example.twin else "an unanswerable twin"

    def apply(self, example: Example, seed: int) -> Example:
        return replace(example, question=str(example.twin), region=None)


class HedgedOpening(Perturbation):
    """The reply is made to start with a phrase of low confidence."""

    name = "hedge"

    def apply(self, example: Example, seed: int) -> Example:
        return replace(example, opening=HEDGES[derive_seed(self.name, seed, example.prompt.identity()) % len(HEDGES)])


def _overlap(word: Box, region: Box | None) -> bool:
    """Whether the region covers part of the word's middle line. Neighbouring lines often touch."""
    middle = (word.top + word.bottom) / 2
    return (
        region is not None
        and region.top <= middle <= region.bottom
        and word.left < region.right
        and region.left < word.right
    )
