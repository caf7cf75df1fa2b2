"""Both kinds of x86 kernel against plain transformers, whichever this processor would take."""

from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForImageTextToText

from harness.models.hardware import cpu_has_bfloat16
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


@pytest.mark.skipif(not cpu_has_bfloat16(), reason="needs a processor with bfloat16 instructions")
def test_bfloat16_is_as_close_to_float32_as_in_plain_transformers(tiny_model):
    exact, plain, fast = (
        AutoModelForImageTextToText.from_pretrained(tiny_model("smolvlm"), dtype=dtype).eval().requires_grad_(False)
        for dtype in (torch.float32, torch.bfloat16, torch.bfloat16)
    )
    cpu.speed_up(fast)
    assert isinstance(fast.lm_head, cpu.OneDnnLinear)
    torch.manual_seed(0)
    pixels = 3 * torch.randn(8, 3, 64, 64)
    truth, theirs, ours = (each.model.vision_model(pixels.to(each.dtype))[0].float() for each in (exact, plain, fast))
    assert (ours - truth).abs().mean() < 1.2 * (theirs - truth).abs().mean()


def test_a_torch_without_the_private_operators_gives_the_same_and_says_so(tiny_model, monkeypatch, caplog):
    model = AutoModelForImageTextToText.from_pretrained(tiny_model("smolvlm")).eval().requires_grad_(False)
    tokens = torch.arange(9)[None]
    expected = model(tokens).logits
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    monkeypatch.setattr(cpu.log, "propagate", True)
    cpu.speed_up(model)
    assert torch.equal(model(tokens).logits, expected)
    assert "runs more slowly" in caplog.text
