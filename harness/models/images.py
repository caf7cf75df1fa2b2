"""The one limit on image size, applied alike for every backend."""

from PIL import Image


def shrink(image: Image.Image, longest_edge: int | None) -> Image.Image:
    """`image`, scaled down if it has a side longer than `longest_edge`."""
    if longest_edge is None or max(image.size) <= longest_edge:
        return image
    width, height = (max(1, round(side * longest_edge / max(image.size))) for side in image.size)
    return image.resize((width, height), Image.Resampling.LANCZOS)
