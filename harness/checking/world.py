"""Made-up evidence of every kind, with a signal planted in known layers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core import candidates, evidence
from harness.core.candidates import Candidate, Marked, Marks
from harness.core.errors import HarnessError
from harness.core.evidence import GREEDY, Need, Reply
from harness.core.method import Answers, Labelled, Method
from harness.core.tuning import Tuned

WORDS = ("exit", "edit", "exist")
"""The greedy answer is always the first. Where that is wrong, the second is right."""


@dataclass(frozen=True)
class World:
    """A pretend model. In the `planted` layers, right and wrong answers lie `strength` deviations apart."""

    layers: int = 8
    width: int = 16
    heads: int = 4
    planted: tuple[int, ...] = (4,)
    strength: float = 2.0

    def split(self, method: Method, size: int, seed: int, *, train: bool = False) -> Labelled:
        """`size` questions with the evidence that `method` needs. Its arrays are read-only."""
        random = np.random.default_rng(seed)
        right = random.permutation(size) % 2 == 0
        needs = [need for need in method.needs() if not (isinstance(need, Tuned) if train else need.train_only)]
        questions = [PretendQuestion(self, bool(each), random) for each in right]
        found = {need: [question.value(need) for question in questions] for need in (GREEDY, *needs)}
        answers = Answers([question.text for question in questions], found)
        return Labelled(answers, _frozen(right, np.float64), [f"image{row // 4}" for row in range(size)])


class PretendQuestion:
    def __init__(self, world: World, right: bool, random: np.random.Generator) -> None:
        self.world, self.right, self.random = world, right, random
        self.text = (
            f"What is the {'price' if right == (random.random() < 0.95) else 'street'} on tag {random.integers(99)}?"
        )
        self.reply = self._reply(0, -random.exponential(0.1 if right else 1.0, size=random.integers(1, 5)))

    def value(self, need: Need[Any]) -> Any:
        match need:
            case evidence.Greedy():
                return self.reply
            case evidence.Derived():
                return _frozen(need.of(self.reply))
            case evidence.Samples(count) | candidates.Alternatives(count):
                return tuple(self.reply if self._chance(0.3, 0.9) else self._other(1) for _ in range(count))
            case evidence.Reprompt():
                return self.reply if self._chance(0.1, 0.9) else Reply("I don't know.", (9,), (-0.1,), (0.5,))
            case candidates.Candidates():
                return tuple(map(self._candidate, (self.reply, self._other(1), self._other(2))))
            case Marked():
                labels = np.array([self.right, not self.right, False])
                return Marks(_frozen(labels), _frozen(np.where(labels, 0, np.inf)), self.candidate_state(right=True))
        return _frozen(self._array(need))

    def _array(self, need: Need[Any]) -> NDArray[Any]:
        heads = self._heads()
        arrays: dict[type, Callable[[], Any]] = {
            evidence.HiddenStates: lambda: self._states(right=self.right),
            evidence.PromptState: lambda: self._states(right=self.right)[list(self.world.planted[:1])],
            evidence.VisualAttention: lambda: np.exp(heads - 9),
            evidence.FirstTokenAttention: lambda: 0.5 + 0.05 * heads,
            evidence.ImageSimilarity: lambda: 0.05 * heads[:, 0],
            evidence.PreviousTokenAttention: lambda: np.stack([0.5 + 0.05 * self._heads() for _ in self.reply.tokens]),
        }
        match need:
            case evidence.FollowUp(options=options) | Tuned(options=options):
                return np.log(self.random.dirichlet(np.ones(len(options))))
            case evidence.PromptAttention(most):
                positions = self.random.integers(1, min(most, 12) + 1)
                return np.asarray(np.exp(heads - 6 + 0.5 * self.random.normal(size=(positions, *heads.shape))))
        if type(need) not in arrays:
            raise HarnessError(f"{need!r} is no kind of evidence that a method can ask for")
        return np.asarray(arrays[type(need)]())

    def _chance(self, if_wrong: float, if_right: float) -> bool:
        return self.random.random() < (if_right if self.right else if_wrong)

    def _reply(self, word: int, logprobs: NDArray[Any]) -> Reply:
        tokens, entropies = (word,) * len(logprobs), 0.1 - 2 * logprobs
        return Reply(WORDS[word], tokens, tuple(logprobs.tolist()), tuple(entropies.tolist()))

    def _other(self, word: int) -> Reply:
        """It has a part of the probability that the greedy reply leaves."""
        left = -np.expm1(sum(self.reply.logprobs or ()))
        return self._reply(word, np.log([left * self.random.uniform(0.05, 0.45)]))

    def _candidate(self, reply: Reply) -> Candidate:
        return Candidate(**vars(reply), state=self.candidate_state(right=reply.text == WORDS[not self.right]))

    def candidate_state(self, *, right: bool) -> NDArray[Any]:
        return _frozen(candidates.at_depths(self._states(right=right)[[*self.world.planted[:1], 0]]))

    def _shift(self, *, right: bool) -> NDArray[Any]:
        return np.isin(range(self.world.layers), self.world.planted)[:, None] * self.world.strength * (right - 0.5)

    def _heads(self) -> Any:
        return self.random.normal(size=(self.world.layers, self.world.heads)) + self._shift(right=self.right)

    def _states(self, *, right: bool) -> Any:
        noise = self.random.normal(size=(self.world.layers, self.world.width))
        return 100 + 30 * (noise + self._shift(right=right) * (np.arange(self.world.width) < 4))


def _frozen(values: NDArray[Any], dtype: type = np.float32) -> NDArray[Any]:
    array: NDArray[Any] = values.astype(dtype)
    array.flags.writeable = False
    return array
