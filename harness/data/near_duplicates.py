"""Recognises a page again after it has been re-encoded or scanned anew, and a page with nothing on it.

`find_originals` takes each page's nearest few by a coarse descriptor, aligns each pair, and compares their ink.
`signature` is small enough to store in a bundle, and knows re-encoded, scaled and grey copies alone.
"""

import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet

from harness.core.calls import Features
from harness.core.media import Media, load_image
from harness.core.video import load_frames

SIDE = 48
SAME = 0.97
"""The least correlation between two copies of one image."""
_ROWS_AT_ONCE = 1024

INK_SIDE = 640
LEVELS = {24: 5, 48: 5, 96: 3, 192: 2, 384: 0}
"""The sides of the grids on which two pages are aligned in turn, and the steps on each."""
REACH = 2.2
"""A grid's half width, in standard deviations of the ink's position."""
RIM = 0.05
"""The share of each side that is ignored, since scans are cut differently and show the paper's edge."""
NEIGHBOURS = 4
TREES = 4
LEAST_CORRELATION = 0.75
SAME_TEMPLATE = 0.9
MOST_LOCAL_DIFFERENCE = 0.12
RARE = 0.05
"""Answers that at most this share of the pages have tell a document from the others."""
_SKETCH = 2048

Printed = Mapping[str, Hashable]
"""What a page is known to say, by question."""


def signature(media: Media) -> Features:
    """A small grey copy without its shading, at unit length. A video's is that of its first frame."""
    if media.video:
        image = load_frames(Media(media.name, media.source, media.sha256, video=True, until=0), 1, 2**20).images[0]
    else:
        image = load_image(media)
    small = image.convert("F").resize((SIDE, SIDE), Image.Resampling.LANCZOS)
    shading = small.convert("L").filter(ImageFilter.GaussianBlur(2))
    return _unit((np.asarray(small) - np.asarray(shading, np.float32)).ravel())


def any_alike(signatures: Features, others: Features) -> NDArray[np.bool_]:
    """For each signature, whether it is the same image as one of the others."""
    parts = np.split(signatures, range(_ROWS_AT_ONCE, len(signatures), _ROWS_AT_ONCE))
    return np.concatenate([(part @ others.T >= SAME).any(axis=1) for part in parts])


def is_blank(image: Image.Image) -> bool:
    """Whether it shows only paper: shading, grain, specks and a scanner's edges are no marks.

    In a dark photograph all contrast is low, so there a mark need only stand out from the grain.
    """
    grey = ndimage.gaussian_filter(pixels := _grey(image, 1024), 1)
    faintest = max(grey.mean() / 8, 3 * np.median(np.abs(pixels - grey)), 3)
    rim = [side // 40 for side in grey.shape]
    grey = grey[rim[0] : len(grey) - rim[0], rim[1] : grey.shape[1] - rim[1]]
    contrast = np.abs(grey - ndimage.uniform_filter(grey, 31))
    marks, _ = ndimage.label(contrast > min(np.clip(7 * np.median(contrast), 8, 16), faintest))
    return bool(np.bincount(marks.ravel())[1:].max(initial=0) < min(48, grey.size / 400))


@dataclass(frozen=True)
class Ink:
    """What is darker than the paper around it, with the frame that takes out its position and size."""

    packed: bytes
    size: tuple[int, int]
    frame: NDArray[np.float64]
    """[2, 3]: from a grid's (x, y, 1), with x and y in [-1, 1], to pixels."""

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        grey = ndimage.gaussian_filter(_grey(image, INK_SIDE), 0.7)
        ink = ndimage.grey_closing(grey, 11) - grey
        ink = np.maximum(ink - np.median(ink), 0)
        ink *= 255 / max(ink.max(), 1)
        rows, columns = (_away_from_rim((np.arange(side) + 0.5) / side) for side in ink.shape)
        mass, frame = (np.clip(ink - 16, 0, 64) + 1e-6) * rows[:, None] * columns, np.zeros((2, 3))
        for axis in (0, 1):
            places, weights = np.arange(mass.shape[1 - axis]) + 0.5, mass.sum(axis)
            frame[axis, 2] = centre = np.average(places, weights=weights)
            frame[axis, axis] = REACH * max(np.average((places - centre) ** 2, weights=weights) ** 0.5, 1)
        return cls(zlib.compress(ink.astype(np.uint8).tobytes(), 1), (ink.shape[1], ink.shape[0]), frame)

    def sample(self, frame: Any, side: int) -> tuple[Features, Features]:
        """The ink on a square grid, smoothed, and how far each point counts."""
        x, y = (max(1, round(2 * abs(self.frame[axis, axis]) / side)) for axis in (0, 1))
        to_pixels = frame @ [[2 / side, 0, -1], [0, 2 / side, -1], [0, 0, 1]] / [[x], [y]]
        grid = _reduced(self.packed, self.size, (x, y)).transform(
            (side, side), Image.Transform.AFFINE, to_pixels.ravel().tolist(), Image.Resampling.BILINEAR
        )
        places = (frame / np.array(self.size)[:, None]).astype(np.float32) @ _grid(side)
        weights = _away_from_rim(places).prod(axis=0).reshape(side, side)
        return ndimage.gaussian_filter(np.asarray(grid, np.float32), 1), weights


def find_originals(pages: Sequence[Ink], printed: Sequence[Printed]) -> list[int]:
    """For each page, the first of those that show the same document.

    Pages that say different things are never copies. Pages with the same rare answers need only look much alike.
    Any others must agree everywhere, which documents that merely share a template do not.
    """
    documents, templates = DisjointSet(range(len(pages))), DisjointSet(range(len(pages)))
    tried = set()

    def search(rows: Sequence[int], descriptors: Features, *, rare: bool = False) -> None:
        for pair in ((rows[one], rows[other]) for one, other in _neighbours(descriptors)):
            one, other = (printed[row] for row in pair)
            if pair in tried or documents.connected(*pair) or any(other.get(key, one[key]) != one[key] for key in one):
                continue
            tried.add(pair)
            correlation, difference = _compare(pages[pair[0]], pages[pair[1]])
            if correlation >= LEAST_CORRELATION and (rare or difference <= MOST_LOCAL_DIFFERENCE):
                documents.merge(*pair)
            if correlation >= SAME_TEMPLATE:
                templates.merge(*pair)

    coarse = np.array([_weighted(*page.sample(page.frame, min(LEVELS))).ravel() for page in pages])
    by_answers = defaultdict(list)
    for row, answers in enumerate(printed):
        by_answers[frozenset(answers.items())].append(row)
    for key, rows in by_answers.items():
        search(rows, coarse[rows], rare=bool(key) and len(rows) <= max(RARE * len(pages), 2))
    search(range(len(pages)), coarse)
    for rows in map(sorted, templates.subsets()):
        if len(rows) > NEIGHBOURS + 1 and len({documents[row] for row in rows}) > 1:
            search(rows, _beyond_template([pages[row] for row in rows]))
    first: dict[int, int] = {}
    return [first.setdefault(documents[row], row) for row in range(len(pages))]


def _beyond_template(pages: Sequence[Ink]) -> Features:
    """Descriptors of what sets these pages apart, less the chief ways in which all scans vary, such as sharpness."""
    signs = np.random.default_rng(0).choice([-1, 1], (max(LEVELS) ** 2 // _SKETCH, _SKETCH))
    grids = ([*_aligned(pages[0], page)][-1] for page in pages)
    sketches = np.array([((moved - fixed).reshape(signs.shape) * signs).sum(axis=0) for fixed, moved in grids])
    scores, lengths, _ = np.linalg.svd(sketches - sketches.mean(axis=0), full_matrices=False)
    rest = (scores * lengths)[:, min(3, len(pages) // 16) :]
    return np.asarray(rest / (np.linalg.norm(rest, axis=1, keepdims=True) + 1e-9), np.float32)


def _neighbours(descriptors: Features) -> Iterator[tuple[int, int]]:
    """Each row with its nearest few. Among many, these are sought within the leaves of random projection trees."""
    random = np.random.default_rng(0)
    blocks = [np.arange(len(descriptors))] * (TREES if len(descriptors) > _ROWS_AT_ONCE else 1)
    while blocks and len(descriptors):
        own = descriptors[block := blocks.pop()]
        if len(block) > _ROWS_AT_ONCE:
            blocks += np.array_split(block[np.argsort(own @ np.subtract(*random.choice(own, 2)))], 2)
            continue
        for row, nearest in zip(block.tolist(), block[np.argsort(-own @ own.T)[:, : NEIGHBOURS + 1]], strict=True):
            yield from ((min(row, other), max(row, other)) for other in nearest.tolist() if other != row)


def _compare(one: Ink, other: Ink) -> tuple[float, float]:
    """Once they are aligned: their correlation, and the greatest share of the ink in any small patch that differs."""
    for fixed, moved in _aligned(one, other):
        if (correlation := float((fixed * moved).sum())) < LEAST_CORRELATION - 0.25:
            return correlation, 1.0
    patch = round(6 * max(1, len(fixed) / 2 / one.frame[:, :2].max()))
    difference = ndimage.uniform_filter((fixed - moved) ** 2, patch)
    energy = ndimage.uniform_filter(fixed**2 + moved**2, patch)
    return correlation, float((difference / (energy + 0.1 * energy.max() + 1e-12)).max())


def _aligned(one: Ink, other: Ink) -> Iterator[tuple[Features, Features]]:
    """Both on ever finer grids, where both count. Lucas-Kanade steps move the other's affine frame."""
    frame = other.frame
    for side, steps in LEVELS.items():
        ink, own_weights = one.sample(one.frame, side)
        for remaining in range(steps, -1, -1):
            seen, weights = other.sample(frame, side)
            fixed, moved = (_weighted(each, np.minimum(weights, own_weights)) for each in (ink, seen))
            if remaining:
                slopes = np.gradient((fixed + moved) / 2, 2 / side)[::-1]
                jacobian = np.concatenate([slope.ravel() * _grid(side) for slope in slopes])
                step = np.linalg.lstsq(jacobian @ jacobian.T, jacobian @ (fixed - moved).ravel())[0]
                frame = frame + frame[:, :2] @ np.clip(step, -0.1, 0.1).reshape(2, 3)
        yield fixed, moved


@lru_cache(maxsize=16)
def _reduced(packed: bytes, size: tuple[int, int], factors: tuple[int, int]) -> Image.Image:
    """So that no stroke falls between a grid's points."""
    return Image.frombytes("L", size, zlib.decompress(packed)).reduce(factors)


@lru_cache
def _grid(side: int) -> Features:
    """[3, points]: x, y and 1."""
    y, x = (np.indices((side, side)).reshape(2, -1) + 0.5) * 2 / side - 1
    return np.array([x, y, np.ones_like(x)], np.float32)


def _away_from_rim(places: NDArray[Any]) -> NDArray[Any]:
    """0 on the rim and 1 within, for places from 0 to 1."""
    return np.asarray(np.clip((0.5 - RIM - np.abs(places - 0.5)) * 40, 0, 1))


def _weighted(ink: Features, weights: Features) -> Features:
    return _unit((ink - (ink * weights).sum() / max(weights.sum(), 1)) * weights)


def _unit(values: Features) -> Features:
    values = values - values.mean()
    return np.asarray(values / max(float(np.linalg.norm(values)), 1e-6), np.float32)


def _grey(image: Image.Image, longest: int) -> Features:
    grey = image.convert("L")
    grey.thumbnail((longest, longest), Image.Resampling.LANCZOS)
    return np.asarray(grey, np.float32)
