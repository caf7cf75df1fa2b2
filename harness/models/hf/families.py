"""What differs between the model families on the fast path."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    tiled: bool = False
    """The processor scales every image, up or down, to its own longest edge and cuts it into tiles."""
    two_way_images: bool = False
    """The tokens of one image attend to each other in both directions."""


FAMILIES = {
    "idefics3": Family(tiled=True),
    "smolvlm": Family(tiled=True),
    "qwen2_5_vl": Family(),
    "qwen3_vl": Family(),
    "gemma3": Family(two_way_images=True),
}
