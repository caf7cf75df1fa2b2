"""Recognises an image again after it has been re-encoded, scaled or turned grey."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from harness.core.evidence import Features
from harness.core.media import Media, load_image
from harness.core.video import load_frames

SIDE = 48
SAME = 0.97
"""The least correlation between two copies of one image."""
_ROWS_AT_ONCE = 1024


def signature(media: Media) -> Features:
    """A small grey copy without its shading, at unit length. A video's is that of its first frame."""
    if media.video:
        image = load_frames(Media(media.name, media.source, media.sha256, video=True, until=0), 1, 2**20).images[0]
    else:
        image = load_image(media)
    small = image.convert("F").resize((SIDE, SIDE), Image.Resampling.LANCZOS)
    shading = small.convert("L").filter(ImageFilter.GaussianBlur(2))
    detail = (np.asarray(small) - np.asarray(shading, np.float32)).ravel()
    detail -= detail.mean()
    return np.asarray(detail / max(float(np.linalg.norm(detail)), 1e-6), np.float32)


def any_alike(signatures: Features, others: Features) -> NDArray[np.bool_]:
    """For each signature, whether it is the same image as one of the others."""
    parts = np.split(signatures, range(_ROWS_AT_ONCE, len(signatures), _ROWS_AT_ONCE))
    return np.concatenate([(part @ others.T >= SAME).any(axis=1) for part in parts])
