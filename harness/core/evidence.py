"""The kinds of evidence that a method can ask for, each typed by the value that it yields.

"Answer positions" are those of the greedy reply's tokens, its end-of-turn token included. Any reasoning before
them counts as part of the prompt.
"""

from abc import abstractmethod
from dataclasses import asdict, dataclass
from typing import ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from harness.core.errors import HarnessError

Features = NDArray[np.float32]
Value_co = TypeVar("Value_co", covariant=True)


@dataclass(frozen=True)
class Reply:
    """What the model wrote, after any reasoning. The per-token fields include the token that ended the reply."""

    text: str
    tokens: tuple[int, ...]
    """Empty where the backend does not show token ids."""
    logprobs: tuple[float, ...] | None
    """Of the chosen tokens, before temperature. A method reads them through `TokenLogprobs`."""
    entropies: tuple[float, ...] | None
    """Of each step's whole distribution, in nats. Only a backend with internals has them."""
    truncated: bool = False
    """Whether it ran into `max_new_tokens`."""
    extracted: str | None = None
    """Set by the harness before a method sees the reply."""
    reasoning: tuple[int, ...] = ()
    """The tokens that came before `tokens`, through the mark that closes them and the white space after it."""

    @property
    def answer(self) -> str:
        """The reply without its lead-in or closing full stop."""
        return self.text if self.extracted is None else self.extracted


@dataclass(frozen=True)
class Need(Generic[Value_co]):
    """A kind of evidence with its settings. Equal needs share their stored values."""

    kind: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when the same inputs would now give another value."""
    about_answer: ClassVar[bool] = True
    """Whether the value depends on the greedy reply."""
    seeded: ClassVar[bool] = False
    writes: ClassVar[bool] = False
    """Whether the value is one or more replies, from which the harness extracts answers."""
    train_only: ClassVar[bool] = False
    """Whether it is made from gold answers, so that only the train split holds it."""

    def identity(self) -> dict[str, object]:
        return {"kind": self.kind, "version": self.version, **asdict(self)}


@dataclass(frozen=True)
class Greedy(Need[Reply]):
    """The answer that all methods judge. Every method gets it without asking."""

    kind = "greedy"
    about_answer = False
    writes = True


@dataclass(frozen=True)
class Derived(Need[Features]):
    """Part of the greedy reply that only some backends give. It is not stored a second time."""

    @abstractmethod
    def of(self, reply: Reply) -> Features: ...


@dataclass(frozen=True)
class TokenLogprobs(Derived):
    """[tokens]: the raw log-probability of each token of the greedy reply."""

    kind = "token_logprobs"

    def of(self, reply: Reply) -> Features:
        if not reply.logprobs:
            raise HarnessError("the backend gave a reply without the log-probabilities that it promised")
        return np.array(reply.logprobs, np.float32)


@dataclass(frozen=True)
class TokenEntropies(Derived):
    """[tokens]: the entropy of the whole distribution at each token of the greedy reply, in nats."""

    kind = "token_entropies"

    def of(self, reply: Reply) -> Features:
        if not reply.entropies:
            raise HarnessError("the backend gave a reply without the entropies that it promised")
        return np.array(reply.entropies, np.float32)


@dataclass(frozen=True)
class Samples(Need[tuple[Reply, ...]]):
    """Replies drawn from the whole distribution: no top-k, top-p or penalty."""

    count: int = 5
    temperature: float = 1.0
    kind = "samples"
    about_answer = False
    seeded = True
    writes = True


@dataclass(frozen=True)
class Reprompt(Need[Reply]):
    """The greedy reply when `instruction` is put on a line before the question."""

    instruction: str
    kind = "reprompt"
    about_answer = False
    writes = True

    def ask(self, question: str) -> str:
        return f"{self.instruction}\n{question}"


@dataclass(frozen=True)
class FollowUp(Need[Features]):
    """[options]: the log-probability that each option opens the reply to a second turn, `prompt`."""

    prompt: str
    options: tuple[str, ...]
    kind = "follow_up"


@dataclass(frozen=True)
class Internal(Need[Features]):
    """Evidence from inside the model, which not every backend can give."""


@dataclass(frozen=True)
class HiddenStates(Internal):
    """[layers, width]: each block's output, averaged over the answer positions."""

    kind = "hidden_states"


@dataclass(frozen=True)
class PromptAttention(Internal):
    """[positions, layers, heads]: attention to each prompt position, averaged over the answer positions.

    A longer prompt is cut into `max_positions` near-equal runs, and the attention in each run is summed.
    """

    max_positions: int = 64
    kind = "prompt_attention"


@dataclass(frozen=True)
class VisualAttention(Internal):
    """[layers, heads]: attention averaged over the answer positions and over the image tokens."""

    kind = "visual_attention"


@dataclass(frozen=True)
class FirstTokenAttention(Internal):
    """[layers, heads]: the share of attention on image tokens, in the row that yields the first token."""

    kind = "first_token_attention"


@dataclass(frozen=True)
class ImageSimilarity(Internal):
    """[layers]: the greatest cosine between the answer's mean state and an image token's state."""

    kind = "image_similarity"


@dataclass(frozen=True)
class PromptState(Internal):
    """[1, width]: the last block's output at the prompt's last token, before any of the answer is written."""

    kind = "prompt_state"


@dataclass(frozen=True)
class PreviousTokenAttention(Internal):
    """[tokens, layers, heads]: each answer token's attention to the token before it."""

    kind = "previous_token_attention"


@dataclass(frozen=True)
class AttentionMap(Internal):
    """[MAP_SIDE, MAP_SIDE]: attention over the upright image, averaged over layers, heads and answer positions."""

    kind = "attention_map"


MAP_SIDE = 64
GREEDY = Greedy()
