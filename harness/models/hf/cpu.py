"""Speed-ups on the CPU.

torch multiplies float32 matrices on x86 in MKL, which is slow for a few rows and leaves AMD's AVX-512 unused. So oneDNN
takes the few rows everywhere, and all the work where there is AVX-512. In bfloat16, torch's attention is the slow part.
"""

import hashlib
import math
import os
from collections import OrderedDict
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask
from transformers.modeling_outputs import BaseModelOutputWithPooling

from harness.core.errors import one_line
from harness.core.progress import log
from harness.models.hardware import cpu_has_bfloat16, cpu_is_x86
from harness.models.hf.half_precision import FLOAT32_ATTENTION, Float32Linear, convolve_in_float32, is_emulated

MAX_PACKED_BYTES = 4 << 30
"""A model up to this size keeps a second copy of its matrices, in oneDNN's own layout."""
KEPT_KERNELS = 256
"""oneDNN compiles a kernel of some 200 kB for each shape, and most shapes of a decoding step never come again."""
USUAL_ROWS = 64
MANY_ROWS = 512
"""From here on MKL is the faster, without AVX-512."""
ROWS_AT_ONCE = 1024
GELU_SLOPE = 2 * math.sqrt(2 / math.pi)
KEPT_BYTES = 256 << 20  # of tiles' features
VISION_ATTENTION = "harness_onednn"
VISION_MLPS = ("Idefics3VisionMLP", "SmolVLMVisionMLP", "SiglipMLP")


def speed_up(model: Any) -> None:
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # oneDNN's own, and torch's
        os.environ.setdefault(name, str(KEPT_KERNELS))
    dtype = model.dtype
    layers = [module for module in model.modules() if _is_plain_linear(module, dtype)]
    if layers and is_emulated(layers[0].weight):
        _use_float32(model, layers)
    elif layers and has_onednn(dtype):
        _use_onednn(model, layers)


def _is_plain_linear(module: Any, dtype: torch.dtype) -> bool:
    plain = type(module) is nn.Linear and not hasattr(module, "_hf_hook")  # accelerate moves a hooked one's weights
    return plain and type(module.weight) is nn.Parameter and module.weight.is_cpu and module.weight.dtype == dtype


def _vision_mlps(model: Any, layers: list[Any]) -> list[Any]:
    """Those of a SigLIP encoder, if all their layers are among these."""
    mlps = [module for module in model.modules() if type(module).__name__ in VISION_MLPS]
    return mlps if {layer for mlp in mlps for layer in (mlp.fc1, mlp.fc2)} <= set(layers) else []


def _use_float32(model: Any, layers: list[Any]) -> None:
    for layer in layers:
        layer.__class__ = Float32Linear
    convolve_in_float32(model)
    if _vision_mlps(model, layers):
        model.set_attn_implementation({"vision_config": FLOAT32_ATTENTION})


def _use_onednn(model: Any, layers: list[Any]) -> None:
    small = model.get_memory_footprint() <= MAX_PACKED_BYTES
    for layer in layers:
        layer.__class__ = OneDnnLinear
        weight = layer.weight.detach()
        layer.matrix = torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_ROWS) if small else weight
    mlps = _vision_mlps(model, layers)
    if mlps and has_avx512():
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
    """A few rows at a time stay in the processor's cache."""
    parts = [mlp.fc2(_gelu_of(mlp.fc1, rows)) for rows in states.flatten(0, -2).split(ROWS_AT_ONCE)]
    return torch.cat(parts).view_as(states)


def _gelu_of(layer: "OneDnnLinear", rows: Tensor) -> Tensor:
    if has_avx512():
        fused: Tensor = torch.ops.mkldnn._linear_pointwise(rows, layer.matrix, layer.bias, "gelu", [], "tanh")
        return fused
    wide: Tensor = layer(rows)
    slope = wide.new_tensor(GELU_SLOPE)
    for part in wide.split(USUAL_ROWS):  # tanh is slow here, and (1 + tanh x) / 2 is the sigmoid of 2x
        part.mul_(torch.addcmul(slope, part, part, value=0.044715 * GELU_SLOPE).mul_(part).sigmoid_())
    return wide


def has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def has_onednn(dtype: torch.dtype = torch.float32) -> bool:
    """Its operators are private to torch, so they are tried first."""
    suits = dtype == torch.float32 or (dtype == torch.bfloat16 and cpu_has_bfloat16())
    if not suits or not cpu_is_x86():
        return False
    try:
        rows = torch.ones(2, 2, dtype=dtype)
        matrix = torch.ops.mkldnn._reorder_linear_weight(rows, USUAL_ROWS)
        torch.ops.mkldnn._linear_pointwise(rows, matrix, None, "gelu", [], "tanh")
    except (AttributeError, RuntimeError) as error:
        log.warning("This torch lacks oneDNN's operators, so the model runs more slowly (%.100s)", one_line(error))
        return False
    return True


def product(rows: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `linear`."""
    output: Tensor = torch.ops.mkldnn._linear_pointwise(rows, matrix, bias, "none", [], "")
    return output


class OneDnnLinear(nn.Linear):
    """For frozen weights: a gradient passes through it, and none reaches them."""

    matrix: Tensor

    def forward(self, input: Tensor) -> Tensor:
        if input.numel() >= MANY_ROWS * self.in_features and not has_avx512():
            return super().forward(input)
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
        weight = context.layer.weight
        return product(gradients[0], weight.T.contiguous()) if has_avx512() else gradients[0] @ weight, None


def reuse_tiles(model: Any) -> None:
    """For the Idefics3 and SmolVLM classes, on the CPU: a GPU gains more from taking all the tiles together."""
    if all(parameter.is_cpu for parameter in model.parameters()):
        model.model.get_image_features = TileEncoder(model.model.get_image_features)


class TileEncoder:
    """Encodes each distinct tile once. An occluded copy of an image shares most of its tiles with the original."""

    def __init__(self, encode: Callable[..., Any]) -> None:
        self._encode = encode
        self._recent: OrderedDict[bytes, Tensor] = OrderedDict()

    def __call__(self, pixel_values: Tensor, pixel_attention_mask: Tensor | None = None, **_: Any) -> Any:
        """[prompts, tiles, channels, height, width]. A tile of zeros is padding."""
        masks = pixel_attention_mask
        if masks is None:
            masks = torch.ones_like(pixel_values[:, :, 0], dtype=torch.bool)
        features = [
            torch.cat([self._features(tile, mask) for tile, mask in zip(*own, strict=True) if tile.any()])
            for own in zip(pixel_values, masks, strict=True)
        ]
        return BaseModelOutputWithPooling(pooler_output=features)  # type: ignore[arg-type]

    def _features(self, tile: Tensor, mask: Tensor) -> Tensor:
        content = b"".join(part.contiguous().view(torch.uint8).numpy().tobytes() for part in (tile, mask))
        key = hashlib.sha256(content).digest()
        if (features := self._recent.pop(key, None)) is None:
            [features] = self._encode(tile[None, None], mask[None, None], return_dict=True).pooler_output
        self._recent[key] = features
        if len(self._recent) * features.nbytes > KEPT_BYTES:
            self._recent.popitem(last=False)
        return features
