"""The built-in kinds of evidence, each typed by the value that it yields.

"Answer positions" are those of the greedy reply's tokens, its end-of-turn token included. Any reasoning before
them counts as part of the prompt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from harness.core.calls import (
    Captured,
    Features,
    Generate,
    LayerAttention,
    LayerStates,
    Reply,
    ScoreOptions,
    as_features,
)
from harness.core.errors import HarnessError
from harness.core.example import Prompt
from harness.core.needs import GREEDY, Capture, Computed, Context, Earlier, ModelShape, Need, Steps
from harness.core.needs import Greedy as Greedy
from harness.core.synthetic import SyntheticQuestion

if TYPE_CHECKING:
    from torch import Tensor

DEPTHS = (0.5, 0.75, 1.0)
"""Where states are read if not at every layer, as shares of the model's depth."""
MAP_SIDE = 64
IMAGE_ROWS = 512  # image tokens converted to float32 at a time


@dataclass(frozen=True)
class TokenLogprobs(Computed[Features]):
    """[tokens]: the raw log-probability of each token of the greedy reply."""

    kind, stored, after, requires = "token_logprobs", False, (GREEDY,), {"logprobs"}

    def compute(self, prompt: Prompt, earlier: Earlier) -> Features:
        return _promised(earlier[GREEDY].logprobs, "log-probabilities")


@dataclass(frozen=True)
class TokenEntropies(Computed[Features]):
    """[tokens]: the entropy of the whole distribution at each token of the greedy reply, in nats."""

    kind, stored, after, requires = "token_entropies", False, (GREEDY,), {"entropies"}

    def compute(self, prompt: Prompt, earlier: Earlier) -> Features:
        return _promised(earlier[GREEDY].entropies, "entropies")


def _promised(values: Sequence[float] | None, name: str) -> Features:
    if not values:
        raise HarnessError(f"the backend gave a reply without the {name} that it promised")
    return as_features(values)


@dataclass(frozen=True)
class TopLogprobs(Capture):
    """[tokens, k]: the log-probabilities of the likeliest tokens at each step of the greedy reply, in falling order."""

    k: int = 5

    kind = "top_logprobs"

    def __post_init__(self) -> None:
        if not isinstance(self.k, int) or self.k < 1:
            raise HarnessError(f"TopLogprobs takes a whole number of tokens from 1 up, not {self.k!r}")

    @property
    def top(self) -> int:
        return self.k

    def logits(self, logprobs: "Tensor") -> "Tensor":
        return logprobs


@dataclass(frozen=True)
class Samples(Need[tuple[Reply, ...]]):
    """Replies drawn from the whole distribution: no top-k, top-p or penalty."""

    count: int = 5
    temperature: float = 1.0

    kind, seeded = "samples", True

    @property
    def requires(self) -> set[str]:
        return {"sampling"} if 0.01 <= self.temperature <= 2 else {"sampling", "any_temperature"}

    def calls(self) -> list[Generate]:
        return [Generate(temperature=self.temperature, sample=index) for index in range(self.count)]

    def collect(self, context: Context) -> Steps[tuple[Reply, ...]]:
        return tuple((yield self.calls()))

    def synthetic(self, question: SyntheticQuestion) -> tuple[Reply, ...]:
        return tuple(question.sample() for _ in range(self.count))


@dataclass(frozen=True)
class Reprompt(Need[Reply]):
    """The greedy reply when `instruction` is put on a line before the question."""

    instruction: str

    kind, requires = "reprompt", {"instructions"}

    def ask(self, question: str) -> str:
        return f"{self.instruction}\n{question}"

    def collect(self, context: Context) -> Steps[Reply]:
        replies: list[Reply] = yield [Generate(self.ask(context.prompt.text))]
        return replies[0]

    def synthetic(self, question: SyntheticQuestion) -> Reply:
        answers = question.chance(if_wrong=0.1, if_right=0.9)
        return question.reply if answers else Reply("I don't know.", (9,), (-0.1,), (0.5,))


@dataclass(frozen=True)
class FollowUp(Need[Features]):
    """[options]: the log-probability that each option opens the reply to a second turn, `prompt`."""

    prompt: str
    options: tuple[str, ...]

    kind, about_answer, requires = "follow_up", True, {"follow_up"}

    def collect(self, context: Context) -> Steps[Features]:
        [reply] = yield [Generate()]
        [logprobs] = yield [ScoreOptions(reply, self.prompt, self.options)]
        return as_features(logprobs)

    def synthetic(self, question: SyntheticQuestion) -> Features:
        surest = question.source.surest_options.get(self.prompt)
        place = self.options.index(surest) if surest in self.options else None
        return question.option_logprobs(len(self.options), place)


@dataclass(frozen=True)
class HiddenStates(Capture):
    """[layers, width]: each block's output, averaged over the answer positions."""

    kind = "hidden_states"

    def estimated_size(self, model: ModelShape) -> int:
        return model.layers * model.width

    def states(self, layer: LayerStates) -> "Tensor":
        return layer.answer.mean(0)

    def synthetic(self, question: SyntheticQuestion) -> Features:
        return as_features(question.states(right=question.right))


@dataclass(frozen=True)
class TokenStates(Capture):
    """[tokens, layers, width]: the outputs at each answer position, of the blocks at these shares of the depth."""

    depths: tuple[float, ...] = DEPTHS

    kind = "token_states"

    def estimated_size(self, model: ModelShape) -> int:
        return model.tokens * len(self.depths) * model.width

    def __post_init__(self) -> None:
        if not (isinstance(self.depths, tuple) and self.depths and all(0 <= depth <= 1 for depth in self.depths)):
            raise HarnessError(f"TokenStates takes a tuple of depths from 0 to 1, like {DEPTHS}, not {self.depths!r}")

    def states(self, layer: LayerStates) -> "Tensor | None":
        return layer.answer if layer.layer in layers_at(self.depths, layer.layers) else None

    def finish(self, captured: Captured) -> Features:
        return captured.states.swapaxes(0, 1)


def layers_at(depths: Sequence[float], layers: int) -> list[int]:
    return [max(round(depth * layers) - 1, 0) for depth in depths]


@dataclass(frozen=True)
class PromptState(Capture):
    """[1, width]: the last block's output at the prompt's last token, before any of the answer is written."""

    kind = "prompt_state"

    def estimated_size(self, model: ModelShape) -> int:
        return model.width

    def states(self, layer: LayerStates) -> "Tensor | None":
        return layer.prompt_end if layer.layer == layer.layers - 1 else None

    def synthetic(self, question: SyntheticQuestion) -> Features:
        return as_features(question.states(right=question.right)[list(question.source.planted[:1])])


@dataclass(frozen=True)
class ImageSimilarity(Capture):
    """[layers]: the greatest cosine between the answer's mean state and an image token's state."""

    kind = "image_similarity"

    def states(self, layer: LayerStates) -> "Tensor":
        return layer.answer.mean(0)

    def image_states(self, kept: "Tensor", image: "Tensor") -> "Tensor":
        from torch import cat
        from torch.nn.functional import normalize

        answer = normalize(kept, dim=0)
        return cat([normalize(part.to(kept.device).float(), dim=-1) @ answer for part in image.split(IMAGE_ROWS)]).max()

    def synthetic(self, question: SyntheticQuestion) -> Features:
        return as_features(0.05 * question.grounding()[:, 0])


@dataclass(frozen=True)
class PromptAttention(Capture):
    """[positions, layers, heads]: attention to each prompt position, averaged over the answer positions.

    A longer prompt is cut into `max_positions` near-equal runs, and the attention in each run is summed.
    """

    max_positions: int = 64

    kind = "prompt_attention"

    def estimated_size(self, model: ModelShape) -> int:
        return min(self.max_positions, 1024) * model.layers * model.heads

    def attention(self, layer: LayerAttention) -> "Tensor":
        from torch import arange

        heads, length = layer.mean.shape
        runs = min(length, self.max_positions)
        run_of = arange(length, device=layer.mean.device) * runs // length
        return layer.mean.new_zeros(runs, heads).index_add_(0, run_of, layer.mean.T)

    def finish(self, captured: Captured) -> Features:
        return captured.attention.swapaxes(0, 1)

    def synthetic(self, question: SyntheticQuestion) -> Features:
        heads, positions = question.pattern(), question.random.integers(1, min(self.max_positions, 12) + 1)
        return as_features(np.exp(heads - 6 + 0.5 * question.random.normal(size=(positions, *heads.shape))))


@dataclass(frozen=True)
class VisualAttention(Capture):
    """[layers, heads]: attention averaged over the answer positions and over the image tokens."""

    kind, requires = "visual_attention", {"attention", "image_attention"}

    def attention(self, layer: LayerAttention) -> "Tensor":
        return layer.mean[:, layer.image_tokens].mean(-1)

    def synthetic(self, question: SyntheticQuestion) -> Features:
        return as_features(np.exp(question.pattern() - 9))


@dataclass(frozen=True)
class FirstTokenAttention(Capture):
    """[layers, heads]: the share of attention on image tokens, in the row that yields the first token."""

    kind, requires = "first_token_attention", {"attention", "image_attention"}

    def attention(self, layer: LayerAttention) -> "Tensor":
        return layer.first[:, layer.image_tokens].sum(-1)

    def synthetic(self, question: SyntheticQuestion) -> Features:
        return as_features(0.5 + 0.05 * question.grounding())


@dataclass(frozen=True)
class PreviousTokenAttention(Capture):
    """[tokens, layers, heads]: each answer token's attention to the token before it."""

    kind, requires = "previous_token_attention", {"attention", "token_order"}

    def estimated_size(self, model: ModelShape) -> int:
        return model.tokens * model.layers * model.heads

    def attention(self, layer: LayerAttention) -> "Tensor":
        return layer.previous.T

    def finish(self, captured: Captured) -> Features:
        return captured.attention.swapaxes(0, 1)

    def synthetic(self, question: SyntheticQuestion) -> Features:
        return as_features([0.5 + 0.05 * question.grounding() for _ in question.reply.tokens])


@dataclass(frozen=True)
class AttentionMap(Capture):
    """[MAP_SIDE, MAP_SIDE]: attention over the upright image, averaged over layers, heads and answer positions."""

    kind, requires, reads_video = "attention_map", {"attention", "token_boxes"}, False

    def estimated_size(self, model: ModelShape) -> int:
        return MAP_SIDE**2

    def attention(self, layer: LayerAttention) -> "Tensor":
        return layer.mean[:, layer.image_tokens].mean(0)

    def finish(self, captured: Captured) -> Features:
        if captured.boxes is None:
            raise HarnessError("a video has no attention map; leave out the methods that read one")
        return attention_map(captured.attention.mean(0), captured.boxes)


def attention_map(weights: ArrayLike, boxes: Features) -> Features:
    """Each token's weight is spread evenly over its box, which is in fractions of the image."""
    across, down = _shares(boxes[:, 0], boxes[:, 2]), _shares(boxes[:, 1], boxes[:, 3])
    return np.asarray(down.T @ (np.asarray(weights)[:, None] * across), np.float32)


def _shares(starts: Features, ends: Features) -> Features:
    """[tokens, MAP_SIDE]: the share of each span that lies in each cell."""
    edges = np.linspace(0, 1, MAP_SIDE + 1, dtype=np.float32)
    covered = (edges - starts[:, None]) / np.maximum(ends - starts, 1e-6)[:, None]
    return np.asarray(np.diff(covered.clip(0, 1), axis=1))
