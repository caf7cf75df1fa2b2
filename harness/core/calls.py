"""All that a kind of evidence can ask of a loaded model, and what it gets back. Backends know only these."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from harness.core.errors import HarnessError

if TYPE_CHECKING:
    from torch import Tensor

Features = NDArray[np.float32]

CAPABILITIES: Mapping[str, str] = {
    "generate": "a greedy reply",
    "sampling": "samples",
    "any_temperature": "samples at a temperature under 0.01 or over 2",
    "next_best": "the next best answers",
    "instructions": "a reply under another instruction",
    "follow_up": "the probabilities of a second turn",
    "logprobs": "log-probabilities",
    "sample_logprobs": "the log-probabilities of samples",
    "entropies": "each step's entropy",
    "top_logprobs": "the likeliest tokens at each step",
    "logits": "each step's whole distribution",
    "states": "the model's states",
    "image_states": "the image tokens' states beside the answer's",
    "attention": "the model's attention",
    "image_attention": "the share of attention on the image",
    "token_order": "attention from one answer token to another",
    "token_boxes": "the places of the image tokens",
    "embeddings": "token embeddings",
    "fine_tuning": "a fine-tuned model",
}
"""What a backend may declare, and a need may require."""


@dataclass(frozen=True)
class Reply:
    """What the model wrote, after any reasoning. The per-token fields include the token that ended the reply."""

    text: str
    tokens: tuple[int, ...] = ()
    """Empty where the backend does not show token ids."""
    logprobs: tuple[float, ...] | None = None
    """Of the chosen tokens, before temperature. A method reads them through `TokenLogprobs`."""
    entropies: tuple[float, ...] | None = None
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
class Generate:
    """Gives a `Reply`. With the defaults it is the greedy one."""

    question: str | None = None
    """In place of the prompt's text."""
    temperature: float = 0
    sample: int = 0
    """Which of the question's random streams to draw from."""


@dataclass(frozen=True)
class NextBest:
    """Gives the `count` replies that an extractive model ranks after the greedy one."""

    count: int


@dataclass(frozen=True)
class ScoreOptions:
    """Gives the log-probability that each option opens the reply to `prompt`, a second turn after `reply`."""

    reply: Reply
    prompt: str
    options: tuple[str, ...]


@dataclass(frozen=True)
class Read:
    """Gives what `hooks` take from a pass over `reply`, as `Captured`."""

    reply: Reply
    hooks: "Hooks"
    text: str | None = None
    """Read in place of the reply's answer, as if the model had said it."""


@dataclass(frozen=True)
class Embed:
    """Gives [tokens, width]: the input embeddings of a text. It needs no image."""

    text: str


Call = Generate | NextBest | ScoreOptions | Read | Embed


class LayerStates(NamedTuple):
    """One block's output, before the final norm, in float32 and on the model's device."""

    layer: int
    layers: int
    answer: "Tensor"
    """[answer tokens, width]"""
    prompt_end: "Tensor"
    """[width]: at the prompt's last token."""


class LayerAttention(NamedTuple):
    """One layer's attention weights, likewise."""

    layer: int
    """The block's place in the model, counting those that have no attention weights."""
    layers: int
    is_image: "Tensor"
    """[prompt tokens]"""
    image_tokens: "Tensor"
    """The same as indices. Indexing with the mask makes the host wait for a GPU, and this does not."""
    first: "Tensor"
    """[heads, prompt tokens]: the row that yields the answer's first token."""
    mean: "Tensor"
    """[heads, prompt tokens]: the mean of the answer's rows."""
    previous: "Tensor"
    """[heads, answer tokens]: each of those rows at the token before its own."""
    rows: Callable[[], Iterable["Tensor"]]
    """Works out `first` and the answer's rows in full, in chunks of [heads, rows, all tokens]."""

    @classmethod
    def of(
        cls, layer: int, layers: int, rows: Callable[[], Iterable["Tensor"]], is_image: "Tensor", sent: dict[Any, Any]
    ) -> "LayerAttention":
        """Only a chunk exists at a time, so memory stays linear in a long reply. `sent` is shared by the layers."""
        from torch import cat

        prompt, count, diagonals = len(is_image), 0, []
        for chunk in (each.float() for each in rows()):
            to_prompt = chunk[..., :prompt]
            if count == 0:
                first, total = to_prompt[:, 0], to_prompt[:, 1:].sum(1)
            else:
                total += to_prompt.sum(1)
            diagonals.append(chunk.diagonal(prompt - 2 + count, 1, 2).clone())
            count += chunk.shape[1]
        if (device := total.device) not in sent:
            sent[device] = is_image.to(device), is_image.nonzero()[:, 0].to(device)
        mask, indices = sent[device]
        return cls(layer, layers, mask, indices, first, total / (count - 1), cat(diagonals, dim=1)[:, 1:], rows)


class Hooks(Protocol):
    """The part of a `Capture` that a backend runs. It calls only the hooks that `requires` names."""

    kind: ClassVar[str]

    @property
    def requires(self) -> set[str]: ...

    @property
    def top(self) -> int | None: ...

    def states(self, layer: LayerStates) -> "Tensor | None": ...

    def image_states(self, kept: "Tensor", image: "Tensor") -> "Tensor": ...

    def attention(self, layer: LayerAttention) -> "Tensor | None": ...

    def logits(self, logprobs: "Tensor") -> "Tensor": ...


class Captured(NamedTuple):
    """What each hook returned, on the host. That of an unused hook is empty."""

    states: NDArray[Any] = np.empty(0)
    """[layers, …]"""
    attention: NDArray[Any] = np.empty(0)
    """[layers, …]"""
    logits: NDArray[Any] = np.empty(0)
    """[answer tokens, …]"""
    boxes: Features | None = None
    """[image tokens, 4]: left, top, right and bottom in fractions of the image, where that is known."""

    @classmethod
    def of(cls, hooks: Hooks, kept: Mapping[str, Sequence["Tensor"]], boxes: Features | None) -> "Captured":
        """`kept` is by hook: a tensor for each layer, or for each stretch of tokens. Each hook's come in one copy."""

        def joined(hook: str) -> NDArray[Any]:
            if not (parts := [part if hook == "logits" else part[None] for part in kept[hook]]):
                return np.empty(0)
            if len({part.shape[1:] for part in parts}) > 1:
                raise HarnessError(f"{hooks.kind}.{hook} must return the same shape each time")
            from torch import cat

            whole = cat([part if part.device == parts[0].device else part.to(parts[0].device) for part in parts])
            return (whole.float() if whole.is_floating_point() else whole).numpy(force=True)

        return cls(joined("states"), joined("attention"), joined("logits"), boxes)


def as_features(values: ArrayLike) -> Features:
    """A copy that cannot be written to."""
    array = np.array(values, np.float32)
    array.flags.writeable = False
    return array
