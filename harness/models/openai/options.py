"""How likely each option is to open a reply, from the few tokens that a server lists."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.core.evidence import Features
from harness.models.openai.completion import Step

MAX_STEPS = 16
ROUNDING = 1e-7
"""Below this, what the listed probabilities leave over is float32 noise."""


def steps_needed(options: Sequence[str]) -> int:
    """Enough for a space and then the longest option, a character at a time."""
    return min(1 + max(map(len, options)), MAX_STEPS)


@dataclass(frozen=True)
class Sighting:
    seen: list[float | None]
    """Each option's log-probability, where it was listed."""
    cutoff: float
    """The log-probability at which the lists end. Every listed token is at least this likely."""

    @property
    def blind(self) -> bool:
        return all(logprob is None for logprob in self.seen)

    def logprobs(self) -> Features:
        """Unlisted options get equal shares of the cutoff, so they tie, and below every listed one."""
        unseen = self.cutoff - math.log(self.seen.count(None) + 1)
        return np.array([unseen if logprob is None else logprob for logprob in self.seen], np.float32)


def find_options(options: Sequence[str], steps: Sequence[Step]) -> Sighting:
    """Follows the greedy reply for as long as it may still become an option, as a lone space may become " 5"."""
    spellings = [(option, f" {option}") for option in options]
    found: list[list[float]] = [[] for _ in options]
    text, so_far, cutoff = "", 0.0, 0.0
    for step in steps:
        listed = [(top.token, logprob) for top in step.top_logprobs or () if (logprob := top.known) is not None]
        for ways, logprobs in zip(spellings, found, strict=True):
            logprobs.extend(so_far + logprob for token, logprob in listed if text + token in ways and token)
        cutoff = min(cutoff, so_far + _end_of_list([logprob for _, logprob in listed]))
        text += step.token
        if step.known is None or not any(way.startswith(text) and way != text for ways in spellings for way in ways):
            break
        so_far += step.known
    return Sighting([float(np.logaddexp.reduce(logprobs)) if logprobs else None for logprobs in found], cutoff)


def _end_of_list(logprobs: Sequence[float]) -> float:
    """An unlisted token is no likelier than the last listed one, or than all that the list leaves over."""
    return min([*logprobs, math.log(max(1 - math.fsum(map(math.exp, logprobs)), ROUNDING))])
