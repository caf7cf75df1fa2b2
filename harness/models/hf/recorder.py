"""Shows one answer's pass to the captures that read it, layer by layer and on the device."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.core.calls import Captured, Features, Hooks, LayerAttention, LayerStates

LOGIT_ROWS = 256  # tokens whose whole distribution exists at one time


class Recorder:
    """A runner calls each `see_` method that it `wants`, once per layer and in order."""

    def __init__(self, captures: Iterable[Hooks], boxes: Features | None = None) -> None:
        """`boxes` are those of the image tokens."""
        self._states: dict[Hooks, dict[int, Tensor]] = {hooks: {} for hooks in captures}
        self._attention: dict[Hooks, list[Tensor]] = {hooks: [] for hooks in self._states}
        self._logits: dict[Hooks, list[Tensor]] = {hooks: [] for hooks in self._states}
        self._boxes = boxes
        self._requires = {hooks: hooks.requires for hooks in self._states}
        self.wants_attention, self.wants_image_states = (
            bool(self._using("attention")),
            bool(self._using("image_states")),
        )
        self.wants_logits = bool(self._using("logits", "top_logprobs"))

    def see_states(self, layer: int, layers: int, states: Tensor) -> None:
        """[1 + answer tokens, width]: a block's output, from the prompt's last token on."""
        if using := self._using("states"):
            own = states.to(torch.float32, copy=True)  # a view would keep the whole batch's alive
            view = LayerStates(layer, layers, own[1:], own[0])
            for hooks in using:
                if (kept := hooks.states(view)) is not None:
                    self._states[hooks][layer] = kept

    def see_image_states(self, layer: int, states: Tensor) -> None:
        """[image tokens, width]. It comes after that layer's `see_states`."""
        for hooks in self._using("image_states"):
            if layer in (kept := self._states[hooks]):
                kept[layer] = hooks.image_states(kept[layer], states)

    def see_attention(self, rows: Callable[[], Iterable[Tensor]], is_image: Tensor) -> None:
        """The same rows as for states, in chunks of [heads, rows, tokens]. `is_image` has a flag per prompt token."""
        view = LayerAttention.of(rows, is_image)
        for hooks in self._using("attention"):
            if (kept := hooks.attention(view)) is not None:
                self._attention[hooks].append(kept)

    def see_logits(self, rows: Tensor, head: Callable[[Tensor], Tensor] = lambda logits: logits) -> None:
        """`head` turns the rows that yield the answer's tokens into their logits."""
        for part in rows.split(LOGIT_ROWS):
            logprobs = head(part).float().log_softmax(-1)
            for hooks in self._using("logits", "top_logprobs"):
                shown = logprobs.topk(min(hooks.top, logprobs.shape[1])).values if hooks.top else logprobs
                self._logits[hooks].append(hooks.logits(shown).cpu())

    def captured(self, hooks: Hooks) -> Captured:
        logits = torch.cat(self._logits[hooks]).numpy() if self._logits[hooks] else np.empty(0)
        return Captured(_stacked(self._states[hooks].values()), _stacked(self._attention[hooks]), logits, self._boxes)

    def _using(self, *capabilities: str) -> list[Hooks]:
        return [hooks for hooks, requires in self._requires.items() if not requires.isdisjoint(capabilities)]


def _stacked(layers: Iterable[Tensor]) -> NDArray[np.float32]:
    return np.array([layer.cpu().numpy() for layer in layers])
