"""One row per question about the demo's images, which are drawn once into the cache."""

from dataclasses import asdict
from pathlib import Path
from random import Random

import PIL
from datasets import Dataset
from pydantic import Field

from harness.core.errors import HarnessError
from harness.core.files import atomic_writer
from harness.core.hashing import derive_seed, digest
from harness.core.progress import progress_bar
from harness.core.schema import Settings
from harness.data import Where
from harness.tasks.demo.cards import FIELDS, compose
from harness.tasks.demo.degradations import DEGREES, STRENGTHS, degrade
from harness.tasks.demo.drawing import lay_out, paint

DRAWING_VERSION = 1
"""Raise this when the same layout is painted or degraded differently."""


class Options(Settings):
    images: int = Field(60, ge=1, le=10_000)
    seed: int = 0


def load(where: Where, **settings: object) -> Dataset:
    """Asking for more images adds to the set, and changes none of the others."""
    if where.data_dir is not None:
        raise HarnessError("it draws its own images and reads no folder; leave out --data_dir")
    options = Options.parse(settings, "dataset_kwargs")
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
