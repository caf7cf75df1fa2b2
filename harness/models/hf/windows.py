"""Attention in Qwen's vision towers, with all the windows of one size in one call. transformers makes one each."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from harness.models.hf.half_precision import sdpa

IMPLEMENTATION = "harness_windows"


def batch_windows(model: Any) -> None:
    model.set_attn_implementation({"vision_config": IMPLEMENTATION})
    for block in model.model.visual.blocks:
        block.attn.forward = partial(_as_one_window, block.attn.forward)


def _as_one_window(forward: Callable[..., Tensor], states: Tensor, cu_seqlens: Tensor, **options: Any) -> Tensor:
    return forward(states, cu_seqlens=torch.tensor([0, len(states)]), bounds=cu_seqlens, **options)


@lru_cache(maxsize=2)  # by identity: a tower has one tensor of bounds for its windows, and one for whole frames
def _windows(bounds: Tensor) -> list[Tensor]:
    """For each size of window, the patches as [windows, size]."""
    starts, sizes = (edges := bounds.cpu().long())[:-1], edges.diff()
    return [(starts[sizes == size, None] + torch.arange(size)).to(bounds.device) for size in sizes.unique().tolist()]


def _attention(_module: Any, *tensors: Tensor, bounds: Tensor, scaling: float, **_: Any) -> tuple[Tensor, None]:
    """Tensors are [1, heads, patches, width]."""
    queries, keys, values = (tensor[0].transpose(0, 1) for tensor in tensors[:3])
    output = queries.new_empty(queries.shape)
    for patches in _windows(bounds):
        own = patches.to(queries.device)
        first, second, third = (part[own].transpose(1, 2) for part in (queries, keys, values))
        output[own] = sdpa(first, second, third, scale=scaling).transpose(1, 2)
    return output[None], None


AttentionInterface.register(IMPLEMENTATION, _attention)
