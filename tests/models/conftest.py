import functools

import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from harness.models import ModelConfig, find_backend
from tests.models.reference import Eager


@pytest.fixture(scope="session")
def load(tiny_model, tmp_path_factory):
    """A family's backend, and its reference."""

    @functools.cache
    def pair(family, dtype, device):
        folder = tiny_model(family)
        config = ModelConfig(
            model=str(folder), model_args={"dtype": dtype, "longest_edge": 128}, device=device, sampler="hf"
        )
        model = AutoModelForImageTextToText.from_pretrained(
            folder, dtype=getattr(torch, dtype), attn_implementation={"text_config": "eager"}, device_map=device
        )
        backend = find_backend(config, tmp_path_factory.mktemp("cache"))
        return backend, Eager(model, AutoProcessor.from_pretrained(folder))

    return lambda family, dtype="float32", device="cpu": pair(family, dtype, device)
