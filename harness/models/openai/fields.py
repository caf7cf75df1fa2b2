"""The body of a chat request."""

import io
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

from PIL import Image

from harness.core.example import Decoding
from harness.models.openai.arguments import OpenAIArguments

Json = dict[str, Any]

STANDARD = {"top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
EXTENSIONS = {
    "top_k": 0,
    "min_p": 0,
    "repetition_penalty": 1,  # vLLM's spelling; the rest are llama.cpp's. Each ignores the other's.
    "repeat_penalty": 1,
    "typical_p": 1,
    "dry_multiplier": 0,
    "xtc_probability": 0,
    "mirostat": 0,
}
HOSTED_STOPS = 4
SEEDS = 2**31
"""Some servers hold a seed in 32 bits, and llama.cpp takes the largest of those to mean a random one."""


def image_part(image: Image.Image) -> Json:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=3, icc_profile=None)
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"}}


def messages(images: Sequence[Json], question: str, *later_turns: str) -> list[Json]:
    """The images come before the question, as they do for a local model."""
    later = [{"role": ("assistant", "user")[index % 2], "content": text} for index, text in enumerate(later_turns)]
    return [{"role": "user", "content": [*images, {"type": "text", "text": question}]}, *later]


def sampling(arguments: OpenAIArguments, decoding: Decoding, temperature: float = 0, seed: int = 0) -> Json:
    """Every field that a server would otherwise fill in from the checkpoint or from its own defaults."""
    fields: Json = {
        **STANDARD,
        "temperature": temperature,
        "seed": seed % SEEDS,
        "max_completion_tokens": decoding.max_new_tokens,
    }
    if decoding.until:
        fields["stop"] = decoding.until[: HOSTED_STOPS if arguments.hosted else None]
    if not arguments.hosted:
        fields |= {**EXTENSIONS, "max_tokens": decoding.max_new_tokens}
    return {name: value for name, value in fields.items() if name not in arguments.omit}
