"""Further real weights against the eager pass, on images and a clip with text drawn in them."""

from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from harness.core.needs import GREEDY
from harness.models import ModelConfig, find_backend
from tests.models.reference import INTERNALS, Eager, clip, collect, remember_images, requests_for
from tests.models.test_families import shifted_positions
from tests.pictures import as_media, sign

QUESTION = "What word is shown? Answer briefly."


def load(name, cache_dir):
    config = ModelConfig(model=name, model_args={"longest_edge": 512, "dtype": "float32"}, device="cpu")
    model = AutoModelForImageTextToText.from_pretrained(
        name, dtype=torch.float32, attn_implementation={"text_config": "eager", "vision_config": "sdpa"}
    )
    eager = Eager(model, AutoProcessor.from_pretrained(name))
    eager.processor.image_processor.size["longest_edge"] = 512
    return find_backend(config, cache_dir), eager


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolVLM-500M-Instruct", "ibm-granite/granite-docling-258M"])
def test_a_checkpoint_is_exact_until_its_positions_are_broken(name, tmp_path, monkeypatch):
    (backend, eager), image = load(name, tmp_path), sign("HOTEL")
    remember_images(eager.model)
    [values] = collect(backend, [requests_for(as_media(image), [QUESTION])]).values()
    eager.check(image, QUESTION, values, 1e-4)
    shifted_positions(monkeypatch)
    [broken] = collect(backend, [requests_for(as_media(image), [QUESTION], (GREEDY,))]).values()
    with pytest.raises(AssertionError, match="log-probabilities"):
        eager.check(image, QUESTION, broken, 1e-4)


def test_smolvlm2_reads_an_image_and_a_clip_as_the_eager_pass_does(tmp_path):
    backend, eager = load("HuggingFaceTB/SmolVLM2-500M-Video-Instruct", tmp_path)
    media, frames = clip(tmp_path, ["BAKERY", "BAKERY", "TAXI"], (384, 192))
    shown = {as_media(sign("HOTEL")): sign("HOTEL"), replace(media, until=1): frames[:2]}
    values = collect(
        backend, [requests_for(each, [QUESTION], (GREEDY, *INTERNALS), max_new_tokens=16) for each in shown]
    )
    for (prompt, own), word in zip(values.items(), ("HOTEL", "BAKERY"), strict=True):
        assert word in own[GREEDY].text.upper()
        eager.check(shown[prompt.media], QUESTION, own, 1e-4)
