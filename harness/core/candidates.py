"""Evidence on the other answers that the model could have given."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from harness.core.evidence import AttentionMap, Features, HiddenStates, Need, Reply

DEPTHS = (0.5, 0.75, 1.0)
"""Where a candidate's states are read, as shares of the model's depth."""


def at_depths(states: Features, depths: Sequence[float] = DEPTHS) -> Features:
    """The rows of [layers, …] at these shares of the depth."""
    return states[[max(round(depth * len(states)) - 1, 0) for depth in depths]]


@dataclass(frozen=True)
class Alternatives(Need[tuple[Reply, ...]]):
    """Other replies with their log-probabilities: samples, or the next best spans of an extractive model."""

    count: int = 5
    kind = "alternatives"
    about_answer = False
    writes = True


@dataclass(frozen=True, kw_only=True)
class Candidate(Reply):
    """A reply, and what the model does inside as it reads it."""

    state: Features = field(compare=False)
    """[DEPTHS, width]: as `HiddenStates`."""
    attention: Features | None = field(default=None, compare=False)
    """As `AttentionMap`, where the backend can map tokens to pixels."""

    @classmethod
    def of(cls, reply: Reply, seen: Mapping[Need[Any], Features]) -> Self:
        return cls(**asdict(reply), state=at_depths(seen[HiddenStates()]), attention=seen.get(AttentionMap()))


@dataclass(frozen=True)
class Candidates(Need[tuple[Candidate, ...]]):
    """The greedy reply, then those of `count` alternatives whose tokens are new."""

    count: int = 5
    kind = "candidates"
    seeded = True
    writes = True


@dataclass(frozen=True)
class Marks:
    """How one question's candidates compare with its gold answer."""

    labels: Features
    """[candidates]"""
    distances: Features
    """[candidates]: Word Mover's Distance to the nearest gold answer. It is infinite for a wrong candidate."""
    anchor: Features
    """The state of the gold answer, as a candidate's."""


@dataclass(frozen=True)
class Marked(Need[Marks]):
    """The harness makes this from the labels and from the two kinds below."""

    candidates: Candidates
    kind = "marked"
    train_only = True


@dataclass(frozen=True)
class ForcedState(Need[Features]):
    """[DEPTHS, width]: the state of `text` when the model is made to reply with it."""

    text: str
    kind = "forced_state"
    about_answer = False


@dataclass(frozen=True)
class WordDistances(Need[Features]):
    """[texts, others]: Word Mover's Distances on the model's unit-length token embeddings. It reads no image."""

    texts: tuple[str, ...]
    others: tuple[str, ...]
    kind = "word_distances"
    about_answer = False
