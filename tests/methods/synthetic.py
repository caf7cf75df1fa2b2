"""Made-up evidence of every kind, with a signal planted in known layers."""

from dataclasses import dataclass, replace

import numpy as np

from harness.core.evidence import (
    GREEDY,
    FirstTokenAttention,
    FollowUp,
    HiddenStates,
    ImageSimilarity,
    PromptAttention,
    Reply,
    Reprompt,
    Samples,
    TokenLogprobs,
    VisualAttention,
)
from harness.core.method import Answers, Labelled


def reply(text, logprobs=(-0.1,), extracted=None):
    count = len(logprobs)
    return Reply(text, tuple(range(count)), tuple(logprobs), (0.5,) * count, extracted=extracted)


def given(need, values, replies=None):
    """Answers that hold exactly this evidence."""
    replies = replies or [reply("exit")] * len(values)
    return Answers(["What does it say?"] * len(values), {GREEDY: replies, need: values})


@dataclass(frozen=True)
class World:
    """A pretend model. In the `planted` layers, right and wrong answers lie `strength` deviations apart."""

    layers: int = 8
    width: int = 16
    heads: int = 4
    planted: tuple[int, ...] = (4,)
    strength: float = 2.0

    def split(self, method, size, seed):
        """`size` questions with the evidence that `method` needs. Its arrays are read-only."""
        rng = np.random.default_rng(seed)
        right = rng.permutation(size) % 2 == 0
        evidence = {need: [self.value(need, y, rng) for y in right] for need in (GREEDY, *method.needs())}
        questions = [
            f"What is the {'price' if y == (rng.random() < 0.95) else 'street'} on tag {rng.integers(99)}?"
            for y in right
        ]
        labels = right.astype(np.float64)
        labels.flags.writeable = False
        return Labelled(Answers(questions, evidence), labels, [f"image{row // 4}" for row in range(size)])

    def value(self, need, right, rng):
        match need:
            case Samples(count=count):
                return tuple(reply("exit" if rng.random() < 0.3 + 0.6 * right else "edit") for _ in range(count))
            case Reprompt():
                return reply("exit" if rng.random() < 0.1 + 0.8 * right else "I don't know.")
            case _ if need == GREEDY:
                return reply("exit", -rng.exponential(0.1 if right else 1.0, size=3))
        array = self.array(need, right, rng).astype(np.float32)
        array.flags.writeable = False
        return array

    def array(self, need, right, rng):
        shift = np.isin(range(self.layers), self.planted)[:, None] * self.strength * (right - 0.5)
        heads = rng.normal(size=(self.layers, self.heads)) + shift
        match need:
            case FollowUp(options=options):
                return np.log(rng.dirichlet(np.ones(len(options))))
            case TokenLogprobs():
                return -rng.exponential(0.1 if right else 1.0, size=3)
            case HiddenStates():
                return 100 + 30 * (rng.normal(size=(self.layers, self.width)) + shift * (np.arange(self.width) < 4))
            case VisualAttention():
                return np.exp(heads - 9)
            case FirstTokenAttention():
                return 0.5 + 0.05 * heads
            case ImageSimilarity():
                return 0.05 * heads[:, 0]
            case PromptAttention(max_positions=most):
                positions = rng.integers(1, min(most, 12) + 1)
                return np.exp(heads - 6 + 0.5 * rng.normal(size=(positions, *heads.shape)))
        raise NotImplementedError(f"no synthetic evidence for {need!r}")


def relabelled(split, labels):
    return replace(split, labels=np.asarray(labels, dtype=np.float64))


def shuffled(split, seed):
    return relabelled(split, np.random.default_rng(seed).permutation(split.labels))


def fitted(method, world, size=160):
    method.fit(world.split(method, size, seed=1), world.split(method, size // 2, seed=2))
    return method
