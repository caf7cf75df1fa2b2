"""Encodes each distinct tile once. An occluded copy of an image shares most of its tiles with the original."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutputWithPooling

KEPT_BYTES = 256 << 20


def reuse_tiles(model: Any) -> None:
    """For the Idefics3 and SmolVLM classes, on the CPU: a GPU gains more from taking all the tiles together."""
    if all(parameter.is_cpu for parameter in model.parameters()):
        model.model.get_image_features = TileEncoder(model.model.get_image_features)


class TileEncoder:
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
