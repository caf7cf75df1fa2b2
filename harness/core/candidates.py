"""Evidence on the other answers that the model could have given, and on how they compare with the gold."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.calls import Call, Embed, Features, Generate, NextBest, Read, Reply, as_features
from harness.core.evidence import DEPTHS, AttentionMap, HiddenStates, Samples, layers_at
from harness.core.example import RIGHT, Example
from harness.core.needs import (
    Context,
    ModelShape,
    Need,
    Steps,
    Supervised,
    Tensors,
    TrainSplit,
    decode_replies,
    encode_replies,
)
from harness.core.synthetic import SyntheticQuestion
from harness.core.text import normalize

SAMPLER = "sampler"
"""Among a backend's capabilities, it says that another engine draws the samples."""
FARTHEST = 2.0
"""Between two unit vectors, and so from an empty text to any other."""


def at_depths(states: NDArray[Any]) -> Features:
    """[DEPTHS, …] from [layers, …]."""
    return as_features(states[layers_at(DEPTHS, len(states))])


@dataclass(frozen=True)
class Alternatives(Need[tuple[Reply, ...]]):
    """Other replies with their log-probabilities: samples, or the next best spans of an extractive model."""

    count: int = 5

    kind, requires = "alternatives", {"sampling", "sample_logprobs"}

    def served_as(self, capabilities: Collection[str]) -> Need[Any]:
        return self if "next_best" in capabilities else Samples(self.count)

    def collect(self, context: Context) -> Steps[tuple[Reply, ...]]:
        if "next_best" not in context.capabilities:
            return (yield from Samples(self.count).collect(context))
        [replies] = yield [NextBest(self.count)]
        return tuple(replies)

    def synthetic(self, question: SyntheticQuestion) -> tuple[Reply, ...]:
        return Samples(self.count).synthetic(question)


@dataclass(frozen=True, kw_only=True)
class Candidate(Reply):
    """A reply, and what the model does inside as it reads it."""

    state: Features = field(compare=False)
    """[DEPTHS, width]: as `HiddenStates`."""
    attention: Features | None = field(default=None, compare=False)
    """As `AttentionMap`, where the backend can map tokens to pixels."""


@dataclass(frozen=True)
class Candidates(Need[tuple[Candidate, ...]]):
    """The greedy reply, then those of `count` alternatives whose tokens are new."""

    count: int = 5

    kind, about_answer, seeded, requires = "candidates", True, True, {"sampling", "states"}

    def estimated_size(self, model: ModelShape) -> int:
        return (1 + self.count // 2) * (len(DEPTHS) * model.width + AttentionMap().estimated_size(model))

    def served_as(self, capabilities: Collection[str]) -> Need[Any]:
        return SampledCandidates(self.count) if SAMPLER in capabilities and type(self) is Candidates else self

    def collect(self, context: Context) -> Steps[tuple[Candidate, ...]]:
        alternatives = yield from Alternatives(self.count).collect(context)
        return (yield from self._read(alternatives, context))

    def _read(self, alternatives: Sequence[Reply], context: Context) -> Steps[tuple[Candidate, ...]]:
        distinct: dict[tuple[int, ...], Reply] = {}
        for reply in (*(yield [Generate()]), *alternatives):
            distinct.setdefault(reply.tokens, reply)
        mapped = "token_boxes" in context.capabilities and not context.prompt.media.video
        captures = (HiddenStates(), AttentionMap()) if mapped else (HiddenStates(),)
        seen = iter((yield [Read(reply, capture) for reply in distinct.values() for capture in captures]))
        return tuple(
            Candidate(
                **asdict(reply),
                state=at_depths(next(seen).states),
                attention=AttentionMap().finish(next(seen)) if mapped else None,
            )
            for reply in distinct.values()
        )

    def encode(self, value: Sequence[Candidate]) -> Tensors:
        names = ("state",) if value[0].attention is None else ("state", "attention")
        arrays = {name: np.stack([getattr(each, name) for each in value]) for name in names}
        return {"candidates": encode_replies(value), **arrays}

    def decode(self, tensors: Tensors) -> tuple[Candidate, ...]:
        arrays = {name: array for name, array in tensors.items() if name != "candidates"}
        rows = enumerate(decode_replies(tensors["candidates"]))
        return tuple(Candidate(**own, **{name: array[row] for name, array in arrays.items()}) for row, own in rows)

    def synthetic(self, question: SyntheticQuestion) -> tuple[Candidate, ...]:
        return tuple(
            Candidate(**asdict(reply), state=ForcedState(reply.text).synthetic(question))
            for reply in (question.reply, *question.rivals[:2])
        )


@dataclass(frozen=True)
class SampledCandidates(Candidates):
    """`Candidates` from the stored samples, which another engine drew."""

    kind = "sampled_candidates"

    @property
    def after(self) -> tuple[Samples]:
        return (Samples(self.count),)

    def collect(self, context: Context) -> Steps[tuple[Candidate, ...]]:
        return self._read(context.earlier[Samples(self.count)], context)


@dataclass(frozen=True)
class ForcedState(Need[Features]):
    """[DEPTHS, width]: the state of `text` when the model is made to reply with it."""

    text: str

    kind, per_question, requires = "forced_state", True, {"states"}

    def estimated_size(self, model: ModelShape) -> int:
        return len(DEPTHS) * model.width

    def collect(self, context: Context) -> Steps[Features]:
        [reply] = yield [Generate()]
        [captured] = yield [Read(reply, HiddenStates(), self.text)]
        return at_depths(captured.states)

    def synthetic(self, question: SyntheticQuestion) -> Features:
        return at_depths(question.states(right=self.text == question.gold)[[*question.source.planted[:1], 0]])


@dataclass(frozen=True)
class WordDistances(Need[Features]):
    """[texts, others]: Word Mover's Distances on the model's unit-length token embeddings."""

    texts: tuple[str, ...]
    others: tuple[str, ...]

    kind, per_question, requires = "word_distances", True, {"embeddings"}

    def collect(self, context: Context) -> Steps[Features]:
        calls: list[Call] = [Embed(text) for text in (*self.texts, *self.others)]
        embedded = (each.astype(np.float64) for each in (yield calls))
        points = [each / np.linalg.norm(each, axis=1, keepdims=True).clip(1e-12) for each in embedded]
        texts, others = points[: len(self.texts)], points[len(self.texts) :]
        return as_features([[_distance(one, other) for other in others] for one in texts])

    def synthetic(self, question: SyntheticQuestion) -> Features:
        return as_features(np.not_equal.outer(self.texts, self.others))


def _distance(one: NDArray[Any], other: NDArray[Any]) -> float:
    """The least cost of moving one text's tokens, equally weighted, onto the other's."""
    import ot  # it takes seconds
    from scipy.spatial.distance import cdist

    if not len(one) or not len(other):
        return FARTHEST if len(one) or len(other) else 0.0
    return float(ot.emd2(ot.unif(len(one)), ot.unif(len(other)), cdist(one, other), numItermax=10**7))


@dataclass(frozen=True)
class CandidateLabels:
    """How one question's candidates compare with its gold answer."""

    labels: Features
    """[candidates]"""
    distances: Features
    """[candidates]: Word Mover's Distance to the nearest gold answer. It is infinite for a wrong candidate."""
    anchor: Features
    """The state of the gold answer, as a candidate's."""


@dataclass(frozen=True)
class Marked(Supervised[CandidateLabels]):
    """Each candidate's label and distance to the gold, and the gold answer's own states."""

    candidates: Candidates

    kind, requires = "marked", {"states", "embeddings"}

    @property
    def after(self) -> tuple[Candidates]:
        return (self.candidates,)

    def settings(self) -> dict[str, Any]:
        return asdict(self)  # bundles name it so

    def prefetch(self, example: Example) -> tuple[ForcedState]:
        return (ForcedState(example.answers[0]),)

    def from_labels(self, train: TrainSplit) -> list[CandidateLabels]:
        asked = list(zip(train.examples, train.values(self.candidates), strict=True))
        verdicts = iter(train.judge([(example, candidate.answer) for example, own in asked for candidate in own]))
        labelled = [[(normalize(each.answer), next(verdicts)) for each in own] for _, own in asked]
        needs = [*map(_unlike_gold, train.examples, labelled)]
        distances = train.collect([need if need.texts else None for need in needs])
        anchors = train.collect([self.prefetch(example)[0] for example in train.examples])
        return [*map(_compared, labelled, needs, distances, anchors)]

    def synthetic(self, question: SyntheticQuestion) -> CandidateLabels:
        labels = [question.right, not question.right, False]
        anchor = ForcedState(question.gold).synthetic(question)
        return CandidateLabels(as_features(labels), as_features(np.where(labels, 0, np.inf)), anchor)


def _unlike_gold(example: Example, labelled: Sequence[tuple[str, float]]) -> WordDistances:
    """Only a right answer that is worded otherwise needs the model's embeddings."""
    golds = tuple(dict.fromkeys(map(normalize, example.answers)))
    right = dict.fromkeys(text for text, label in labelled if label >= RIGHT)
    return WordDistances(tuple(text for text in right if text not in golds), golds)


def _compared(
    labelled: Sequence[tuple[str, float]], need: WordDistances, distances: Features, anchor: Features
) -> CandidateLabels:
    least = dict.fromkeys(need.others, 0.0) | {text: distances[row].min() for row, text in enumerate(need.texts)}
    found = [least[text] if label >= RIGHT else np.inf for text, label in labelled]
    return CandidateLabels(as_features([label for _, label in labelled]), as_features(found), anchor)
