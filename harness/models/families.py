"""What is known of each model type beyond its configuration."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Family:
    fast: bool = True
    """Whether the engine's token trees are tested to be exact on it."""
    tiled: bool = False
    """The processor scales every image, up or down, to its own longest edge and cuts it into tiles."""
    two_way_images: bool = False
    """The tokens of one image attend to each other in both directions."""
    overflows_float16: bool = False
    native_video: bool = False
    """Otherwise a video's frames are shown as images."""
    paired_frames: bool = False
    """One token covers two frames, so a lone frame is shown twice."""
    pixel_boxes: bool = False
    """It writes boxes in pixels of the image as its processor resized it, whatever the question asks."""
    token_layout: Literal["tiles", "patches", "square"] | None = None
    """How an image's tokens lie over it, where that is known."""


FAMILIES = {
    "idefics3": Family(tiled=True, token_layout="tiles"),
    "smolvlm": Family(tiled=True, native_video=True, token_layout="tiles"),
    "qwen2_5_vl": Family(native_video=True, paired_frames=True, pixel_boxes=True, token_layout="patches"),
    "qwen3_vl": Family(native_video=True, paired_frames=True, token_layout="patches"),
    "qwen3_vl_moe": Family(native_video=True, paired_frames=True, token_layout="patches"),
    "gemma3": Family(two_way_images=True, overflows_float16=True, token_layout="square"),
    "qwen2_vl": Family(fast=False, native_video=True, paired_frames=True),
}
OTHER = Family(fast=False)
