"""Whether a page is like the labelled ones, by its words and its look. No model is asked."""

import math
import re
import warnings
import zlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import median
from typing import Self

import numpy as np

from harness.core.schema import Settings
from harness.core.threads import one_thread
from harness.gate.pages import Page
from harness.methods._spans import match_key, token_places

UNFAMILIAR = "the page is unlike the labelled ones"
BUCKETS = 2**16
MOST_PROTOTYPES, PAGES_PER_PROTOTYPE, KEPT_TRAITS = 8, 20, 256
LEAST_PAGES = 3
"""A trait that fewer pages have is not kept, so a gate holds nothing that is particular to one document."""
FOLDS = 5
HELD_BACK, SLACK = 0.02, 0.95
"""The least likeness is `SLACK` times the one that this share of the labelled pages fall below."""
FLOOR = 0.5
"""It is at least this share of their median, so that a few stray pages among them do not let all others in."""

Prototype = dict[int, float]
"""The commonest traits of a cluster of pages, with weights of unit length."""


class Familiarity(Settings):
    prototypes: list[Prototype]
    least: float
    """The likeness of a familiar page to its nearest prototype."""
    most_pages: int
    """The familiar ones in one labelled document."""

    @classmethod
    def fit(cls, documents: Sequence[Sequence[Page]], labelled: Collection[Page]) -> tuple[Self, set[Page]]:
        """From the `labelled` pages. It also gives those that are unfamiliar to a check fitted without them."""
        pages = [(at % FOLDS, page) for at, own in enumerate(documents) for page in own if not page.cause]
        traits, scores = {page: traits_of(page) for _, page in pages}, dict[Page, float]()
        for fold in range(FOLDS):
            prototypes = _prototypes([traits[page] for own, page in pages if own != fold and page in labelled])
            scores |= {page: _likeness(traits[page], prototypes) for own, page in pages if own == fold}
        known = [page for page in traits if page in labelled]
        low, middle = np.quantile([scores[page] for page in known] or [0], [HELD_BACK, 0.5], method="lower").tolist()
        least = max(SLACK * low, FLOOR * middle)
        most_pages = max(1, *(sum(scores.get(page, -1) >= least for page in own) for own in documents))
        fitted = cls(prototypes=_prototypes([traits[page] for page in known]), least=least, most_pages=most_pages)
        return fitted, {page for page, score in scores.items() if score < least}

    def checked(self, page: Page) -> Page:
        familiar = page.cause or _likeness(traits_of(page), self.prototypes) >= self.least
        return page if familiar else replace(page, cause=UNFAMILIAR)


def traits_of(page: Page) -> set[int]:
    """The ends of its words, the shapes of its numbers, and its look in coarse steps, hashed."""
    tokens = (line.text[start:end] for line in page.text for start, end in token_places(line.text))
    words = {re.sub(r"\d", "0", match_key(token)) for token in tokens} - {""}
    names = {part for word in words for part in ((word,) if "0" in word or len(word) < 4 else _ends(word))}
    height = median(line.box.bottom - line.box.top for line in page.text) if page.text else 1
    look = {"aspect": 2 * math.log2(page.aspect), "lines": math.log2(1 + len(page.text)), **page.shades}
    look["height"] = math.log2(height + 1e-3)
    # With two grids, a value near one's edge still shares a step with its neighbours.
    names |= {f"{name} {shift} {math.floor(value + shift)}" for name, value in look.items() for shift in (0, 0.5)}
    return {zlib.crc32(name.encode()) % BUCKETS for name in names}


def _ends(word: str) -> tuple[str, str]:
    """They survive a misread letter or a lost space."""
    return f"{word[:4]}-", f"-{word[-4:]}"


def _likeness(traits: set[int], prototypes: Sequence[Prototype]) -> float:
    """The cosine to the nearest."""
    overlaps = (math.fsum(own.get(trait, 0) for trait in traits) for own in prototypes)
    return max(overlaps, default=0) / math.sqrt(len(traits))


@one_thread()
def _prototypes(pages: Sequence[set[int]]) -> list[Prototype]:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.preprocessing import MultiLabelBinarizer, normalize

    if not pages:
        return []
    binarizer = MultiLabelBinarizer(sparse_output=True)
    vectors = normalize(binarizer.fit_transform(pages))
    clusters = KMeans(min(1 + len(pages) // PAGES_PER_PROTOTYPE, MOST_PROTOTYPES), n_init=3, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of pages that are all alike
        centres = clusters.fit(vectors).cluster_centers_ * (vectors.getnnz(axis=0) >= LEAST_PAGES)
    prototypes = []
    for centre in filter(np.any, centres):
        kept = np.sort(np.argsort(-centre)[: min(KEPT_TRAITS, np.count_nonzero(centre))])
        weights = (centre[kept] / np.linalg.norm(centre[kept])).round(4)
        prototypes.append(dict(zip(binarizer.classes_[kept].tolist(), weights.tolist(), strict=True)))
    return prototypes
