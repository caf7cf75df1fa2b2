"""16-bit models on an x86 processor that has no instructions for them.

torch's own matrix products are then several times slower than float32's. So each product is computed in float32 and
rounded back, which is also what the missing instructions do. No second copy of the weights is kept.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from harness.models.hardware import cpu_has_bfloat16, cpu_is_x86

FEW_ROWS = 4
"""With fewer, converting a matrix takes longer than torch's own product."""
FLOAT32_ATTENTION = "harness_float32"


def is_emulated(tensor: Tensor) -> bool:
    """Few processors have float16 instructions, so none is taken to."""
    lacking = tensor.dtype == torch.float16 or (tensor.dtype == torch.bfloat16 and not cpu_has_bfloat16())
    return tensor.is_cpu and lacking and cpu_is_x86()


def in_float32(function: Callable[..., Tensor], *tensors: Any, **options: Any) -> Tensor:
    """The result has the first tensor's dtype. `None` and boolean masks are passed as they are."""
    wide = (each.float() if each is not None and each.is_floating_point() else each for each in tensors)
    return function(*wide, **options).to(tensors[0].dtype)


class Float32Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if input.numel() < FEW_ROWS * self.in_features:
            return super().forward(input)
        return in_float32(linear, input, self.weight, self.bias)


def convolve_in_float32(model: nn.Module) -> None:
    """A vision encoder embeds its patches with a convolution."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Conv3d) and is_emulated(module.weight):
            module._conv_forward = partial(in_float32, module._conv_forward)  # type: ignore[method-assign]


def sdpa(*tensors: Any, **options: Any) -> Tensor:
    """As `scaled_dot_product_attention`."""
    if is_emulated(tensors[0]):
        return in_float32(scaled_dot_product_attention, *tensors, **options)
    return scaled_dot_product_attention(*tensors, **options)


def _float32_attention(module: Any, *tensors: Tensor | None, **options: Any) -> tuple[Tensor, None]:
    return in_float32(lambda *wide: AttentionInterface()["sdpa"](module, *wide, **options)[0], *tensors), None


AttentionInterface.register(FLOAT32_ATTENTION, _float32_attention)
AttentionMaskInterface.register(FLOAT32_ATTENTION, sdpa_mask)
