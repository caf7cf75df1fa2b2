"""Made-up questions whose evidence tells right answers from wrong ones, for checking methods with no model."""

import copy
import io
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from harness.core.calls import Captured, Features, Hooks, LayerAttention, LayerStates, Reply, as_features
from harness.core.example import Prompt
from harness.core.media import InMemory, Media

if TYPE_CHECKING:
    from torch import Tensor

# Invented words, so that one found in a method's diagnostics can only have come from the questions or answers.
FIELDS = ("brimlet", "quorvat")
WORDS = ("zorvath", "zorveth", "quillam", "brixent", "molduva", "kepstry")
"""The greedy answer is always the first. Where that is wrong, the second is right. `mirrored` swaps the two."""
VOCABULARY = 256
IMAGE_SIDE, TEXT_TOKENS = 2, 4
"""A prompt is a square of image tokens, then text."""

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class SyntheticModel:
    """In the `planted` layers, right answers lie `strength` deviations from wrong ones."""

    layers: int = 8
    width: int = 16
    heads: int = 4
    planted: tuple[int, ...] = (4,)
    strength: float = 2.0
    junk: float = 0.6
    """The share of wrong answers that are very unlikely, as is every alternative to them."""
    field_accuracy: float = 0.5
    """How often the field that a question names gives its label. At 0.5 the question tells nothing."""
    mirrored: bool = False
    """Reverses the signal in states, attention patterns and pixels, where only learning gives it a direction."""
    surest_options: Mapping[str, str] = field(default_factory=dict, compare=False)
    """By follow-up prompt, the option that is likelier after a right answer. Other prompts tell nothing."""
    computed: dict[Any, Any] = field(default_factory=dict, compare=False)
    """What has been worked out from the few images that there are."""


class SyntheticQuestion:
    """One question, its greedy reply, and the draws from which each kind of evidence is made."""

    def __init__(self, source: SyntheticModel, right: bool, random: np.random.Generator) -> None:
        self.source, self.right, self.random = source, right, random
        self.gold = WORDS[right == source.mirrored]
        name = FIELDS[right == (random.random() < source.field_accuracy)]
        self.text = f"What is the {name} on tag {random.integers(99)}?"
        self.prompt = Prompt(_drawn(self.gold), self.text)
        """Its image shows the right answer."""
        self.junk = not right and random.random() < source.junk
        nll = random.exponential(0.1 if right else 1.0, size=random.integers(1, 5))
        self.reply = _reply(int(source.mirrored), -nll - self.junk * random.uniform(7, 14) / len(nll))
        self._values: dict[Any, Any] = {}

    def value(self, need: Any) -> Any:
        """The need's made-up value as the store would give it back, and the same each time."""
        if need not in self._values:
            value = need.synthetic(self)
            self._values[need] = need.decode(need.encode(value)) if need.stored else value
            if isinstance(self._values[need], np.ndarray):
                self._values[need].flags.writeable = False
        return self._values[need]

    def asked_again(self, prompt: Prompt) -> "SyntheticQuestion":
        """The reply is more often the same if it was right."""
        again = copy.copy(self)
        again.prompt, again.reply, again._values = prompt, self.sample(), {}
        return again

    @cached_property
    def rivals(self) -> list[Reply]:
        """A reply for each other word. They fit in the probability that the greedy one leaves, and none is likelier."""
        greedy = math.exp(sum(self.reply.logprobs or ()))
        most = min(greedy, (1 - greedy) / (len(WORDS) - 1))
        others = (word for word in range(len(WORDS)) if word != self.source.mirrored)
        return [_reply(word, np.log([most * self.random.uniform(0.3, 1)])) for word in others]

    def sample(self) -> Reply:
        if not self.junk and self.chance(if_wrong=0.3, if_right=0.9):
            return self.reply
        return self.rivals[self.random.integers(len(self.rivals))]

    def chance(self, if_wrong: float, if_right: float) -> bool:
        return self.random.random() < (if_right if self.right else if_wrong)

    def option_logprobs(self, count: int, surest: int | None) -> Features:
        """The `surest` option is likelier when the answer is right. With `None` they tell nothing."""
        logits = self.random.normal(size=count)
        if surest is not None:
            logits[surest] += 2 if self.right else -2
        return as_features(logits - np.logaddexp.reduce(logits))

    def grounding(self) -> Floats:
        """[layers, heads]: standard normal, but greater in the planted layers when the answer is right."""
        return self._noise(self.source.heads) + self._shift(high=self.right)

    def pattern(self) -> Floats:
        """The same, but reversed when mirrored."""
        return self._noise(self.source.heads) + self._shift(high=self.right != self.source.mirrored)

    def states(self, *, right: bool) -> Floats:
        """[layers, width]"""
        shift = self._shift(high=right != self.source.mirrored) * (np.arange(self.source.width) < 4)
        return np.asarray(100 + 30 * (self._noise(self.source.width) + shift))

    def captured(self, hooks: Hooks) -> Captured:
        """What a capture's own hooks make of a made-up pass."""
        import torch

        kept: dict[str, list[Tensor]] = {"states": [], "attention": [], "logits": []}
        if "states" in hooks.requires:
            kept["states"] = [*self._kept_states(hooks)]
        if "attention" in hooks.requires:
            layers = (hooks.attention(self._attention(*own)) for own in enumerate(self.pattern()))
            kept["attention"] = [each for each in layers if each is not None]
        if hooks.requires & {"logits", "top_logprobs"}:
            kept["logits"] = [hooks.logits(torch.tensor(self._logprobs()[:, : hooks.top]))]
        corners = np.indices((IMAGE_SIDE, IMAGE_SIDE))[::-1].reshape(2, -1).T
        boxes = as_features(np.hstack([corners, corners + 1]) / IMAGE_SIDE)
        return Captured.of(hooks, kept, boxes)

    def _kept_states(self, hooks: Hooks) -> Iterator["Tensor"]:
        import torch

        rows = [self.states(right=self.right) for _ in range(1 + len(self.reply.tokens))]
        image = torch.tensor(self.random.normal(100, 30, (IMAGE_SIDE**2, self.source.width))).float()
        for layer, own in enumerate(torch.tensor(np.stack(rows, axis=1)).float()):
            if (kept := hooks.states(LayerStates(layer, self.source.layers, own[1:], own[0]))) is not None:
                yield hooks.image_states(kept, image)

    def _attention(self, layer: int, to_image: Floats) -> LayerAttention:
        import torch

        prompt, answer = IMAGE_SIDE**2 + TEXT_TOKENS, len(self.reply.tokens)
        scores = self.random.normal(size=(len(to_image), 1 + answer, prompt + answer))
        scores[..., : IMAGE_SIDE**2] += to_image[:, None, None]
        rows = torch.tensor(scores + np.triu(np.full_like(scores, -np.inf), prompt)).float().softmax(-1)
        return LayerAttention.of(layer, self.source.layers, lambda: [rows], torch.arange(prompt) < IMAGE_SIDE**2, {})

    def _logprobs(self) -> Features:
        """[tokens, VOCABULARY], the likeliest first: geometric distributions that start at the reply's own."""
        first = np.exp(self.reply.logprobs or ()).clip(1 / VOCABULARY, 1 - 1e-6)[:, None]
        logits = np.arange(VOCABULARY) * np.log1p(-first)
        return np.array(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True), np.float32)

    def _noise(self, columns: int) -> Floats:
        return self.random.normal(size=(self.source.layers, columns))

    def _shift(self, *, high: bool) -> Floats:
        return np.isin(range(self.source.layers), self.source.planted)[:, None] * self.source.strength * (high - 0.5)


def _reply(word: int, logprobs: Floats) -> Reply:
    tokens, entropies = (word,) * len(logprobs), 0.1 - 2 * logprobs
    return Reply(WORDS[word], tokens, tuple(logprobs.tolist()), tuple(entropies.tolist()))


@cache
def _drawn(word: str) -> Media:
    image, file = Image.new("RGB", (256, 128), "white"), io.BytesIO()
    ImageDraw.Draw(image).text((128, 64), word, "black", anchor="mm", font_size=40)
    image.save(file, "PNG")
    return Media.of("made-up.png", InMemory(file.getvalue()))
