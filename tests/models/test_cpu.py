"""Both kinds of x86 kernel against plain transformers, whichever this processor would take."""

import pytest
import torch
from transformers import AutoModelForImageTextToText

from harness.models.hf import cpu

pytestmark = pytest.mark.skipif(not cpu.has_onednn(), reason="needs an x86 processor")


@pytest.fixture(params=[False, True], ids=["avx2", "avx512"])
def models(request, tiny_model, monkeypatch):
    monkeypatch.setattr(cpu, "has_avx512", lambda: request.param)
    plain, fast = (
        AutoModelForImageTextToText.from_pretrained(tiny_model("smolvlm")).eval().requires_grad_(False) for _ in "ab"
    )
    cpu.speed_up(fast)
    torch.manual_seed(0)
    return plain, fast


def test_the_vision_encoder_is_unchanged(models):
    side = models[0].config.vision_config.image_size
    pixels = 3 * torch.randn(2, 3, side, side)
    torch.testing.assert_close(*(model.model.vision_model(pixels).last_hidden_state for model in models))


@pytest.mark.parametrize("rows", [3, cpu.MANY_ROWS])
def test_the_decoder_and_its_gradient_are_unchanged(models, rows):
    states = torch.randn(1, rows, models[0].config.text_config.hidden_size, requires_grad=True)
    outputs = [model.get_decoder()(inputs_embeds=states).last_hidden_state for model in models]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(output[..., 0].sum(), states) for output in outputs))
