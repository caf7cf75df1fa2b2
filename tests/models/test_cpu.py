"""Both kinds of x86 kernel against plain transformers, whichever this processor would take."""

from collections import defaultdict
from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForImageTextToText

from harness.models.hardware import cpu_has_bfloat16
from harness.models.hf import cpu, half_precision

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


def errors_against_float32(folder, dtype):
    """Of plain transformers and of the sped-up model, on a vision encoder's output, and that model."""
    exact, plain, fast = (
        AutoModelForImageTextToText.from_pretrained(folder, dtype=each).eval().requires_grad_(False)
        for each in (torch.float32, dtype, dtype)
    )
    cpu.speed_up(fast)
    torch.manual_seed(0)
    pixels = 3 * torch.randn(8, 3, 64, 64)
    truth, theirs, ours = (each.model.vision_model(pixels.to(each.dtype))[0] for each in (exact, plain, fast))
    assert ours.dtype == dtype
    return (theirs - truth).abs().mean(), (ours - truth).abs().mean(), fast


@pytest.mark.skipif(not cpu_has_bfloat16(), reason="needs a processor with bfloat16 instructions")
def test_bfloat16_is_as_close_to_float32_as_in_plain_transformers(tiny_model):
    theirs, ours, fast = errors_against_float32(tiny_model("smolvlm"), torch.bfloat16)
    assert isinstance(fast.lm_head, cpu.OneDnnLinear)
    assert ours < 1.2 * theirs


@pytest.fixture(params=[torch.bfloat16, torch.float16], ids=str)
def emulated(request, monkeypatch):
    monkeypatch.setattr(half_precision, "cpu_has_bfloat16", lambda: False)
    return request.param


def test_16_bits_without_instructions_are_as_close_to_float32_as_in_plain_transformers(tiny_model, emulated):
    theirs, ours, fast = errors_against_float32(tiny_model("smolvlm"), emulated)
    assert ours < 1.2 * theirs
    assert {parameter.dtype for parameter in fast.parameters()} == {emulated}


def test_16_bits_without_instructions_are_multiplied_in_float32(tiny_model, emulated):
    model = AutoModelForImageTextToText.from_pretrained(tiny_model("smolvlm"), dtype=emulated).eval()
    cpu.speed_up(model)
    with ProductDtypes() as seen:
        model.model.vision_model(torch.randn(2, 3, 64, 64, dtype=emulated))
    assert seen.dtypes == {name: {torch.float32} for name in ProductDtypes.NAMES}


class ProductDtypes(TorchFunctionMode):
    NAMES = ("linear", "conv2d", "scaled_dot_product_attention")

    def __init__(self):
        self.dtypes = defaultdict(set)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in self.NAMES:
            self.dtypes[function.__name__].add(args[0].dtype)
        return function(*args, **kwargs or {})


def test_attention_in_float32_keeps_a_mask_of_either_kind(emulated):
    torch.manual_seed(0)
    tensors = torch.randn(3, 1, 2, 5, 8).to(emulated)
    mask = torch.ones(5, 5, dtype=torch.bool).tril()
    expected = scaled_dot_product_attention(*tensors.float(), is_causal=True).to(emulated)
    for each in (mask, mask.to(emulated).log()):
        torch.testing.assert_close(half_precision.sdpa(*tensors, each), expected)


def test_a_torch_without_the_private_operators_gives_the_same_and_says_so(tiny_model, monkeypatch, caplog):
    model = AutoModelForImageTextToText.from_pretrained(tiny_model("smolvlm")).eval().requires_grad_(False)
    tokens = torch.arange(9)[None]
    expected = model(tokens).logits
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    monkeypatch.setattr(cpu.log, "propagate", True)
    cpu.speed_up(model)
    assert torch.equal(model(tokens).logits, expected)
    assert "runs more slowly" in caplog.text
