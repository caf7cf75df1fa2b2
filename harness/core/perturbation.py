"""The contract of a perturbation: a seeded change to test questions, after which the model answers again."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from PIL import Image

from harness.core.example import Box, Example
from harness.core.hashing import derive_seed
from harness.core.schema import Settings


class Perturbation(Settings):
    """Fields are its parameters, and the first line of the docstring is its description."""

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when the same inputs would now be changed in another way."""
    label: ClassVar[float | None] = None
    """The label of every answer. With `None`, answers are scored against the gold."""

    def lacks(self, example: Example) -> str | None:
        """What the example would need, such as "an answer region", if it cannot be changed."""
        return None

    @abstractmethod
    def apply(self, example: Example, seed: int) -> Example: ...

    def identity(self) -> dict[str, object]:
        return {"name": self.name, "version": self.version, **self.model_dump(mode="json")}


class ImagePerturbation(Perturbation):
    """Changes the upright, full-size image, or each frame of a video, as it is loaded."""

    uses_region: ClassVar[bool] = False
    """Otherwise all the questions on an image share one changed copy, and `paint` gets no region."""

    @abstractmethod
    def paint(self, image: Image.Image, region: Box | None, random: np.random.Generator) -> Image.Image: ...

    def lacks(self, example: Example) -> str | None:
        return "an answer region" if self.uses_region and example.region is None else None

    def apply(self, example: Example, seed: int) -> Example:
        region = example.region if self.uses_region else None
        edit = _PerturbationEdit(self, region, derive_seed(self.name, seed, example.media.identity()))
        return replace(example, media=example.media.with_edit(edit))


@dataclass(frozen=True)
class _PerturbationEdit:
    perturbation: ImagePerturbation
    region: Box | None
    seed: int

    def __hash__(self) -> int:
        return hash((self.region, self.seed))  # a parameter may be a list

    def identity(self) -> dict[str, object]:
        return {"perturbation": self.perturbation.identity(), "region": self.region, "seed": self.seed}

    def apply(self, image: Image.Image, frame: int) -> Image.Image:
        random = np.random.default_rng([self.seed, frame])
        return self.perturbation.paint(image.copy(), self.region, random).convert("RGB")
