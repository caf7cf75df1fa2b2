"""Reduces one answer's states and attention to evidence, layer by layer and on the device."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from harness.core.evidence import (
    Features,
    FirstTokenAttention,
    HiddenStates,
    ImageSimilarity,
    Need,
    PromptAttention,
    VisualAttention,
)

ATTENTION_NEEDS = (PromptAttention, VisualAttention, FirstTokenAttention)
STATE_ROWS = 512  # image tokens converted to float32 at a time


class Recorder:
    """A runner calls each `see_` method once per layer, in order."""

    def __init__(self, needs: Iterable[Need[Any]]) -> None:
        self._layers: dict[Need[Any], list[Tensor]] = {need: [] for need in needs}
        self._states: list[Tensor] = []
        self.wants_attention = any(isinstance(need, ATTENTION_NEEDS) for need in self._layers)
        self.wants_image_states = ImageSimilarity() in self._layers

    def see_states(self, states: Tensor) -> None:
        """[1 + answer tokens, width]: a block's output, from the prompt's last token on."""
        self._states.append(states[1:].float().mean(0))
        if HiddenStates() in self._layers:
            self._layers[HiddenStates()].append(self._states[-1])

    def see_attention(self, chunks: Iterable[Tensor], is_image: Tensor) -> None:
        """The same rows in chunks of [heads, rows, tokens]. `is_image` has a flag per prompt token."""
        first, mean = _first_and_mean(chunks, len(is_image))
        is_image = is_image.to(mean.device)
        for need, layers in self._layers.items():
            match need:
                case VisualAttention():
                    layers.append(mean[:, is_image].mean(-1))
                case FirstTokenAttention():
                    layers.append(first[:, is_image].sum(-1))
                case PromptAttention(max_positions):
                    layers.append(_sum_in_runs(mean.T, max_positions))

    def see_image_states(self, layer: int, states: Tensor) -> None:
        """[image tokens, width]. It comes after that layer's `see_states`."""
        answer = normalize(self._states[layer], dim=0)
        cosines = [normalize(part.to(answer.device).float(), dim=-1) @ answer for part in states.split(STATE_ROWS)]
        self._layers[ImageSimilarity()].append(torch.cat(cosines).max())

    def values(self) -> dict[Need[Any], Features]:
        return {
            need: torch.stack([value.cpu() for value in layers], dim=int(isinstance(need, PromptAttention))).numpy()
            for need, layers in self._layers.items()
        }


def _first_and_mean(chunks: Iterable[Tensor], prompt_length: int) -> tuple[Tensor, Tensor]:
    """Attention to the prompt: in the first row, and averaged over the rest."""
    rest = (chunk[..., :prompt_length].float() for chunk in chunks)
    head = next(rest)
    total, rows = head[:, 1:].sum(1), head.shape[1] - 1
    for chunk in rest:
        total, rows = total + chunk.sum(1), rows + chunk.shape[1]
    return head[:, 0], total / rows


def _sum_in_runs(values: Tensor, runs: int) -> Tensor:
    length = len(values)
    if length <= runs:
        return values
    run_of = torch.arange(length, device=values.device) * runs // length
    return values.new_zeros(runs, values.shape[1]).index_add_(0, run_of, values)
