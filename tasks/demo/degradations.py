"""Ways to make an image harder to read. None moves the text, so regions stay true."""

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

DEGREES = 5
"""Degree 0 is clean."""

STRENGTHS = {  # at degrees 1 to 4
    "blur": (3.5, 4.5, 5.5, 6.5),  # radius, in pixels
    "low_resolution": (6.0, 8.0, 9.5, 11.0),  # how many times smaller
    "noise": (80.0, 115.0, 155.0, 210.0),  # standard deviation, in grey levels
    "fading": (0.25, 0.17, 0.13, 0.09),  # the share of contrast that is left, under a light grain
}
GRAIN = 20.0


def degrade(image: Image.Image, degradation: str, degree: int, seed: int) -> Image.Image:
    if degree == 0:
        return image
    strength = STRENGTHS[degradation][degree - 1]
    if degradation == "blur":
        return image.filter(ImageFilter.GaussianBlur(strength))
    if degradation == "low_resolution":
        small = image.resize((round(image.width / strength), round(image.height / strength)))
        return small.resize(image.size, Image.Resampling.BILINEAR)
    if degradation == "noise":
        return _with_noise(image, strength, seed)
    return _with_noise(ImageEnhance.Contrast(image).enhance(strength), GRAIN, seed)


def _with_noise(image: Image.Image, deviation: float, seed: int) -> Image.Image:
    noise = np.random.default_rng(seed).normal(0, deviation, (image.height, image.width, 1))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))
