"""Speed-ups for float32 on x86 processors.

torch multiplies such matrices in MKL, which on AMD processors runs at half the rate of oneDNN.
"""

import platform
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

MAX_PACKED_BYTES = 4 << 30
"""A model up to this size keeps a second copy of its matrices, in oneDNN's own layout."""
USUAL_ROWS = 64
ROWS_AT_ONCE = 1024
VISION_ATTENTION = "harness_onednn"
VISION_MLPS = ("Idefics3VisionMLP", "SmolVLMVisionMLP", "SiglipMLP")


def speed_up(model: Any) -> None:
    if not has_onednn():
        return
    small = model.get_memory_footprint() <= MAX_PACKED_BYTES
    for module in model.modules():
        plain = type(module) is nn.Linear and not hasattr(module, "_hf_hook")  # accelerate moves a hooked one's weights
        if plain and module.weight.is_cpu and module.weight.dtype == torch.float32:
            module.__class__ = OneDnnLinear
            weight = module.weight.detach()
            module.matrix = torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_ROWS) if small else weight
    mlps = [module for module in model.modules() if type(module).__name__ in VISION_MLPS]
    if mlps and all(isinstance(layer, OneDnnLinear) for mlp in mlps for layer in (mlp.fc1, mlp.fc2)):
        model.set_attn_implementation({"vision_config": VISION_ATTENTION})
        for mlp in (mlp for mlp in mlps if mlp.config.hidden_act == "gelu_pytorch_tanh"):
            mlp.forward = MethodType(_fused_mlp, mlp)


def _vision_attention(
    module: Any, queries: Tensor, keys: Tensor, values: Tensor, attention_mask: Tensor | None, **options: Any
) -> Any:
    """Every patch sees every other, unless the image is padded."""
    if attention_mask is not None:
        return AttentionInterface()["sdpa"](module, queries, keys, values, attention_mask, **options)
    output = torch.empty_like(queries)
    for head in np.ndindex(queries.shape[:2]):
        own_keys, own_values = keys[head].contiguous(), values[head].T.contiguous()
        for rows, into in zip(
            (queries[head] * options["scaling"]).split(ROWS_AT_ONCE), output[head].split(ROWS_AT_ONCE), strict=True
        ):
            into.copy_(product(product(rows, own_keys).softmax(-1), own_values))
    return output.transpose(1, 2), None


AttentionInterface.register(VISION_ATTENTION, _vision_attention)
AttentionMaskInterface.register(VISION_ATTENTION, sdpa_mask)


def _fused_mlp(mlp: Any, states: Tensor) -> Tensor:
    """The activation is part of the first product, and a few rows at a time stay in the processor's cache."""
    parts = []
    for rows in states.flatten(0, -2).split(ROWS_AT_ONCE):
        wide = torch.ops.mkldnn._linear_pointwise(rows, mlp.fc1.matrix, mlp.fc1.bias, "gelu", [], "tanh")
        parts.append(mlp.fc2(wide))
    return torch.cat(parts).view_as(states)


def has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")


def product(rows: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `linear`."""
    output: Tensor = torch.ops.mkldnn._linear_pointwise(rows, matrix, bias, "none", [], "")
    return output


class OneDnnLinear(nn.Linear):
    """For frozen weights: a gradient passes through it, and none reaches them."""

    matrix: Tensor

    def forward(self, input: Tensor) -> Tensor:
        if input.requires_grad:
            return _Frozen.apply(input, self)  # type: ignore[no-any-return]
        return product(input, self.matrix, self.bias)


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, layer: OneDnnLinear) -> Tensor:
        context.layer = layer
        return product(rows.detach(), layer.matrix, layer.bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return product(gradients[0], context.layer.weight.T.contiguous()), None
