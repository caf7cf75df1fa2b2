"""Reduces one answer's states and attention to evidence, layer by layer and on the device."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from harness.core.evidence import (
    AttentionMap,
    Features,
    FirstTokenAttention,
    HiddenStates,
    ImageSimilarity,
    Need,
    PreviousTokenAttention,
    PromptAttention,
    PromptState,
    VisualAttention,
)
from harness.models.grounding import attention_map

ATTENTION_NEEDS = (PromptAttention, VisualAttention, FirstTokenAttention, PreviousTokenAttention, AttentionMap)
STATE_ROWS = 512  # image tokens converted to float32 at a time


class Recorder:
    """A runner calls each `see_` method once per layer, in order."""

    def __init__(self, needs: Iterable[Need[Any]], boxes: Features | None = None) -> None:
        """`boxes` are those of the image tokens, for an attention map."""
        self._layers: dict[Need[Any], list[Tensor]] = {need: [] for need in needs}
        self._states: list[Tensor] = []
        self._boxes = boxes
        self.wants_attention = any(isinstance(need, ATTENTION_NEEDS) for need in self._layers)
        self.wants_image_states = ImageSimilarity() in self._layers

    def see_states(self, states: Tensor) -> None:
        """[1 + answer tokens, width]: a block's output, from the prompt's last token on."""
        self._states.append(states[1:].float().mean(0))
        if HiddenStates() in self._layers:
            self._layers[HiddenStates()].append(self._states[-1])
        if PromptState() in self._layers:
            self._layers[PromptState()] = [states[0].float().clone()]

    def see_attention(self, chunks: Iterable[Tensor], is_image: Tensor) -> None:
        """The same rows in chunks of [heads, rows, tokens]. `is_image` has a flag per prompt token."""
        first, mean, previous = _reduce(chunks, len(is_image))
        is_image = is_image.to(mean.device)
        for need, layers in self._layers.items():
            match need:
                case VisualAttention():
                    layers.append(mean[:, is_image].mean(-1))
                case FirstTokenAttention():
                    layers.append(first[:, is_image].sum(-1))
                case PromptAttention(max_positions):
                    layers.append(_sum_in_runs(mean.T, max_positions))
                case PreviousTokenAttention():
                    layers.append(previous.T)
                case AttentionMap():
                    layers.append(mean[:, is_image].mean(0))

    def see_image_states(self, layer: int, states: Tensor) -> None:
        """[image tokens, width]. It comes after that layer's `see_states`."""
        answer = normalize(self._states[layer], dim=0)
        cosines = [normalize(part.to(answer.device).float(), dim=-1) @ answer for part in states.split(STATE_ROWS)]
        self._layers[ImageSimilarity()].append(torch.cat(cosines).max())

    def values(self) -> dict[Need[Any], Features]:
        values = {}
        for need, layers in self._layers.items():
            by_position = isinstance(need, PromptAttention | PreviousTokenAttention)
            values[need] = torch.stack([value.cpu() for value in layers], dim=int(by_position)).numpy()
        if AttentionMap() in values:
            if self._boxes is None:
                raise TypeError("an attention map needs the image tokens' boxes")
            values[AttentionMap()] = attention_map(values[AttentionMap()].mean(0), self._boxes)
        return values


class _Rows(NamedTuple):
    first: Tensor
    """[heads, prompt]: the row that yields the first token."""
    mean: Tensor
    """[heads, prompt]: the mean of the answer's rows."""
    previous: Tensor
    """[heads, answer]: each of those rows at the token before its own."""


def _reduce(chunks: Iterable[Tensor], prompt_length: int) -> _Rows:
    rows, diagonals = 0, []
    for chunk in map(Tensor.float, chunks):
        to_prompt = chunk[..., :prompt_length]
        if rows == 0:
            first, total = to_prompt[:, 0], to_prompt[:, 1:].sum(1)
        else:
            total += to_prompt.sum(1)
        diagonals.append(chunk.diagonal(prompt_length - 2 + rows, 1, 2).clone())
        rows += chunk.shape[1]
    return _Rows(first, total / (rows - 1), torch.cat(diagonals, dim=1)[:, 1:])


def _sum_in_runs(values: Tensor, runs: int) -> Tensor:
    length = len(values)
    if length <= runs:
        return values
    run_of = torch.arange(length, device=values.device) * runs // length
    return values.new_zeros(runs, values.shape[1]).index_add_(0, run_of, values)
