"""An extractive model's distribution over spans of words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from harness.core.calls import Reply

Logs = NDArray[np.float64]


class Scored(NamedTuple):
    """One window's log-probability that each of its words starts the answer, and that it ends it."""

    words: range
    starts: Logs
    ends: Logs


class Spans:
    """A span's tokens are the indices of its first and last word. The arrays are [first word, further words]."""

    def __init__(self, words: Sequence[str], windows: Sequence[Scored], longest: int) -> None:
        self.words = words
        scores = np.full((len(windows), len(words), longest), -np.inf)
        for index, (held, starts, ends) in enumerate(windows):
            for further in range(min(longest, len(held))):
                scores[index, held.start : held.stop - further, further] = (
                    starts[: len(held) - further] + ends[further:]
                )
        best = scores.max(0)
        self._windows = scores.argmax(0)
        self._joint = best - np.logaddexp.reduce(best, axis=None)
        self._firsts = np.logaddexp.reduce(self._joint, axis=1)

    def window(self, first: int, last: int) -> int:
        """The one in which the span scores best."""
        return int(self._windows[first, last - first])

    def draw(self, temperature: float, seed: int) -> Reply:
        noise = np.random.default_rng(seed).gumbel(size=self._joint.shape)
        return self._reply(*self._span(int((self._joint + temperature * noise).argmax())))

    def likeliest(self, count: int) -> tuple[Reply, ...]:
        return tuple(self._reply(*span) for span in self._ranked(count))

    def closest(self, text: str) -> tuple[int, int]:
        """By edit distance, whatever the case and spacing. Of equally close spans, the likeliest."""
        wanted = _plain(text)
        return min(self._ranked(), key=lambda span: Levenshtein.normalized_distance(_plain(self._text(*span)), wanted))

    def _ranked(self, count: int | None = None) -> list[tuple[int, int]]:
        order = np.argsort(-self._joint, axis=None, kind="stable")[: np.isfinite(self._joint).sum()]
        return [self._span(index) for index in order[:count].tolist()]

    def _span(self, index: int) -> tuple[int, int]:
        first, further = divmod(index, self._joint.shape[1])
        return first, first + further

    def _text(self, first: int, last: int) -> str:
        return " ".join(self.words[first : last + 1])

    def _reply(self, first: int, last: int) -> Reply:
        """Two steps, as if the first word were chosen and then the last."""
        lasts = self._joint[first] - self._firsts[first]
        logprobs = (float(self._firsts[first]), float(lasts[last - first]))
        return Reply(self._text(first, last), (first, last), logprobs, (_entropy(self._firsts), _entropy(lasts)))


def _plain(text: str) -> str:
    return "".join(text.casefold().split())


def _entropy(logs: Logs) -> float:
    possible = logs[np.isfinite(logs)]
    return float(-np.exp(possible) @ possible)
