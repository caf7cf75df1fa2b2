"""SmolVLM2-500M's real weights, on an image and on a clip with text drawn in it."""

from dataclasses import replace

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from harness.core.needs import GREEDY
from harness.models import ModelConfig, find_backend
from tests.models.reference import INTERNALS, Eager, clip, collect, requests_for
from tests.pictures import as_media, sign

MODEL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
QUESTION = "What word is shown? Answer briefly."


def test_it_reads_an_image_and_a_clip_as_the_eager_pass_does(tmp_path):
    backend = find_backend(ModelConfig(model=MODEL, model_args={"longest_edge": 512}, device="cpu"), tmp_path)
    model = AutoModelForImageTextToText.from_pretrained(
        MODEL, dtype=torch.float32, attn_implementation={"text_config": "eager", "vision_config": "sdpa"}
    )
    eager = Eager(model, AutoProcessor.from_pretrained(MODEL))
    eager.processor.image_processor.size["longest_edge"] = 512
    media, frames = clip(tmp_path, ["BAKERY", "BAKERY", "TAXI"], (384, 192))
    shown = {as_media(sign("HOTEL")): sign("HOTEL"), replace(media, until=1): frames[:2]}
    values = collect(
        backend, [requests_for(each, [QUESTION], (GREEDY, *INTERNALS), max_new_tokens=16) for each in shown]
    )
    for (prompt, own), word in zip(values.items(), ("HOTEL", "BAKERY"), strict=True):
        assert word in own[GREEDY].text.upper()
        eager.check(shown[prompt.media], QUESTION, own, 1e-4)
