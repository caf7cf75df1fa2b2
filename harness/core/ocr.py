"""A second reader: the text that an OCR engine finds in an image, as evidence."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from harness.core.example import Box, Prompt, Word
from harness.core.needs import Computed, Earlier, Tensors, decode_json, encode_json

LEAST_SIDE, DETECTION_SIDE, MOST_SIDE = 256, 1024, 2000
"""Of an image's longer side, in pixels. Lines are found on a reduced copy, and read from the larger one."""
LEAST_SHORT_SIDE = 32
MOST_THREADS = 4
"""A line is too little work for more."""
KEPT_PAGES = 512
"""So many stay in memory. With what methods derive from it, a dense page takes about a megabyte."""
SETTINGS = {
    "Global.log_level": "error",
    "Global.use_cls": False,
    "Global.use_preprocess_img": False,
    "Global.return_word_box": True,
    "Det.limit_type": "max",
    "Det.limit_side_len": DETECTION_SIDE,
    "Rec.rec_img_shape": [3, 48, 96],
    "Rec.rec_batch_num": 1,
}


class TextLine(NamedTuple):
    text: str
    box: Box
    score: float
    """The engine's mean confidence in its characters, from 0.5 to 1."""
    words: tuple[Word, ...]
    """In the order of `text`. In a line with Chinese characters, each character is a word."""


PageText = tuple[TextLine, ...]


@dataclass(frozen=True)
class Ocr(Computed[PageText]):
    """The lines that RapidOCR reads, roughly from the top down. Boxes are in fractions of the image."""

    kind, per_image, reads_video = "ocr", True, False

    def tool_version(self) -> str:
        return _engine_version()

    def compute(self, prompt: Prompt, earlier: Earlier) -> PageText:
        image, size = _prepared(prompt.image())
        found = _engine()(image)
        if not getattr(found, "txts", None):
            return ()
        return tuple(
            TextLine(text, _box(corners, size), score, tuple(Word(word, _box(at, size)) for word, _, at in words))
            for text, corners, score, words in zip(
                found.txts, found.boxes, found.scores, found.word_results, strict=True
            )
        )

    def encode(self, value: PageText) -> Tensors:
        return {"record": encode_json(value)}

    def decode(self, tensors: Tensors) -> PageText:
        return _decoded(tensors["record"].tobytes())


@lru_cache(maxsize=KEPT_PAGES)
def _decoded(record: bytes) -> PageText:
    """An image's questions share one copy."""
    return tuple(
        TextLine(text, Box(*box), score, tuple(Word(word, Box(*at)) for word, at in words))
        for text, box, score, words in decode_json(np.frombuffer(record, np.uint8))
    )


def _prepared(image: Image.Image) -> tuple[Image.Image, tuple[int, int]]:
    """At a size that the engine takes, and the size of the part that is no padding."""
    scale = min(max(*image.size, LEAST_SIDE), MOST_SIDE) / max(image.size)
    size = max(round(scale * image.width), 1), max(round(scale * image.height), 1)
    least = LEAST_SHORT_SIDE * MOST_SIDE // DETECTION_SIDE + 1
    padded = Image.new("RGB", (max(size[0], least), max(size[1], least)), "white")
    padded.paste(image.resize(size, Image.Resampling.BICUBIC))
    return padded, size


def _box(corners: Sequence[Sequence[float]], size: tuple[int, int]) -> Box:
    return Box.around((np.asarray(corners, np.float64) / size).clip(0, 1).round(4).ravel().tolist())


@cache
def _engine() -> Any:
    from rapidocr import RapidOCR

    allowed = os.environ.get("OMP_NUM_THREADS", "")
    threads = min(int(allowed) if allowed.isdecimal() else MOST_THREADS, MOST_THREADS, os.cpu_count() or 1)
    return RapidOCR(params=SETTINGS | {"EngineConfig.onnxruntime.intra_op_num_threads": threads})


@cache
def _engine_version() -> str:
    """Its weights come with it, and change only with the first two numbers."""
    return "rapidocr " + ".".join(version("rapidocr").split(".")[:2])
