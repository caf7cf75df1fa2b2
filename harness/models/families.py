"""What is known of each model type beyond its configuration, and which checkpoints the fast path can serve."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

ATTENTION_LAYERS = frozenset({"full_attention", "sliding_attention"})
STATE_LAYERS = frozenset({"linear_attention", "mamba", "conv"})
"""The types of layer that have no attention weights."""
PLAIN_DECODERS = frozenset({"llama", "mistral", "ministral3", "qwen2", "qwen3"})


@dataclass(frozen=True)
class Family:
    fast: bool = False
    """Whether the engine's token trees are tested to be exact on it."""
    layer_types: frozenset[str] = ATTENTION_LAYERS
    """Those that the trees serve in it."""
    any_decoder: bool = False
    """Its class takes any language model. Only `PLAIN_DECODERS` are fast."""
    tiled: bool = False
    """The processor scales every image, up or down, to its own longest edge and cuts it into tiles."""
    two_way_images: Literal["always", "sliding"] | None = None
    """The layers in which the tokens of one image attend to each other in both directions."""
    caps_logits: bool = False
    overflows_float16: bool = False
    native_video: bool = False
    """Otherwise a video's frames are shown as images."""
    paired_frames: bool = False
    """One token covers two frames, so a lone frame is shown twice."""
    pixel_boxes: bool = False
    """It writes boxes in pixels of the image as its processor resized it, whatever the question asks."""
    token_layout: Literal["tiles", "patches", "square"] | None = None
    """How an image's tokens lie over it, where that is known."""


_COMPOSED = Family(fast=True, any_decoder=True)
_QWEN = Family(fast=True, native_video=True, paired_frames=True, token_layout="patches")
_QWEN3_5 = replace(_QWEN, layer_types=ATTENTION_LAYERS | {"linear_attention"})
FAMILIES = {
    "idefics3": replace(_COMPOSED, tiled=True, token_layout="tiles"),
    "smolvlm": replace(_COMPOSED, tiled=True, native_video=True, token_layout="tiles"),
    "qwen2_5_vl": replace(_QWEN, pixel_boxes=True),
    "qwen3_vl": _QWEN,
    "qwen3_vl_moe": _QWEN,
    "qwen3_5": _QWEN3_5,
    "qwen3_5_moe": _QWEN3_5,
    "gemma3": Family(fast=True, two_way_images="always", overflows_float16=True, token_layout="square"),
    "gemma4": Family(fast=True, two_way_images="sliding", caps_logits=True, overflows_float16=True),
    "internvl": _COMPOSED,
    "mistral3": _COMPOSED,
    "llava_onevision": _COMPOSED,
    "qwen2_vl": Family(native_video=True, paired_frames=True),
}


def family_of(config: Mapping[str, Any]) -> Family:
    """For a checkpoint's `config.json`."""
    family = FAMILIES.get(config["model_type"], Family())
    if not_fast_because(config):
        return replace(family, fast=False, token_layout=None)
    if family.two_way_images == "sliding" and not _text(config).get("use_bidirectional_attention"):
        return replace(family, two_way_images=None)
    return family


def not_fast_because(config: Mapping[str, Any]) -> str | None:
    family, text = FAMILIES.get(config["model_type"], Family()), _text(config)
    if not family.fast:
        return f"its type is {config['model_type']}"
    if family.any_decoder and text.get("model_type", "llama") not in PLAIN_DECODERS:
        return f"its language model is a {text['model_type']}"
    if others := sorted(set(text.get("layer_types") or ()) - family.layer_types):
        return f"it has layers of the type {others[0]}"
    return "its text attends both ways" if text.get("use_bidirectional_attention") in (True, "all") else None


def attention_layers(config: Mapping[str, Any]) -> list[int] | None:
    """The places of the blocks that have attention weights, if some have none."""
    types = _text(config).get("layer_types") or ()
    places = [place for place, kind in enumerate(types) if kind not in STATE_LAYERS]
    return places if len(places) < len(types) else None


def _text(config: Mapping[str, Any]) -> Mapping[str, Any]:
    return config.get("text_config") or config
