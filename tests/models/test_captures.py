"""A plugin's own `Capture` against a plain eager pass, on the fast path (Qwen2.5-VL, Gemma 3) and the general one."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

from harness import Capture, HarnessError
from harness.core.evidence import TokenStates, TopLogprobs
from harness.core.needs import GREEDY
from tests.models.reference import assert_close, collect, requests_for
from tests.pictures import as_media, sign

IMAGE, QUESTION = sign("50", (128, 64)), "What does the sign say?"


@dataclass(frozen=True)
class Drift(Capture):
    def states(self, layer):
        return (layer.answer[-1] - layer.prompt_end).norm()


@dataclass(frozen=True)
class OffImage(Capture):
    def states(self, layer):
        return layer.answer[0] if layer.layer == 0 else None

    def image_states(self, kept, image):
        return kept - image.float().mean(0)


@dataclass(frozen=True)
class OnText(Capture):
    def attention(self, layer):
        return layer.mean[:, ~layer.is_image].sum(-1)


@dataclass(frozen=True)
class Rows(Capture):
    def attention(self, layer):
        return torch.cat(list(layer.rows()), dim=1)


@dataclass(frozen=True)
class FirstWords(Capture):
    def logits(self, logprobs):
        return logprobs[:, :7]


@dataclass(frozen=True)
class TwoHooks(Capture):
    def states(self, layer):
        return layer.prompt_end[0]

    def logits(self, logprobs):
        return logprobs.amin(-1)


@dataclass(frozen=True)
class Joined(TwoHooks):
    def finish(self, captured):
        return np.concatenate([captured.states, captured.logits])


@pytest.mark.parametrize("family", ["qwen2_5_vl", "gemma3", "llava"])
def test_each_hook_sees_what_a_plain_pass_gives(load, family, monkeypatch):
    monkeypatch.setattr("harness.models.hf.passes.OBSERVED_ROWS", 2)
    monkeypatch.setattr("harness.models.hf.capture.LOGIT_ROWS", 3)
    backend, eager = load(family)
    needs = (GREEDY, Drift(), OffImage(), OnText(), Rows(), FirstWords(), Joined())
    *_, values = collect(backend, [requests_for(as_media(IMAGE), ["Why?", QUESTION], needs)]).values()
    inputs = eager.inputs(IMAGE, QUESTION)
    logprobs, states, attention = eager.forward(inputs, list(values[GREEDY].tokens))
    is_image = (inputs["input_ids"][0] == eager.model.config.image_token_id).numpy()
    start = len(is_image)
    expected = {
        Drift(): np.linalg.norm(states[:, -1] - states[:, start - 1], axis=-1),
        OffImage(): states[:1, start] - states[:1, :start][:, is_image].mean(1),
        OnText(): attention[:, :, start:, :start][..., ~is_image].sum(-1).mean(-1),
        Rows(): attention[:, :, start - 1 :],
        FirstWords(): logprobs[:-1, :7],
        Joined(): np.concatenate([states[:, start - 1, 0], logprobs[:-1].min(-1)]),
    }
    assert len(values[GREEDY].tokens) > 3
    for need, value in expected.items():
        assert_close(values[need], value, 1e-5, need.kind)


def test_two_hooks_need_a_finish(load):
    with pytest.raises(HarnessError, match=r"2 hooks of TwoHooks kept something.*define `finish`"):
        collect(load("qwen2_5_vl")[0], [requests_for(as_media(IMAGE), [QUESTION], (GREEDY, TwoHooks()))])


@pytest.mark.parametrize("k", [0, -1, 2.5])
def test_top_logprobs_need_a_count(k):
    with pytest.raises(HarnessError, match=f"from 1 up, not {k}"):
        TopLogprobs(k)


@pytest.mark.parametrize("depths", [(2,), (0.5, -1), (), 0.5, [0.5], (float("nan"),)])
def test_token_states_need_shares_of_the_depth(depths):
    with pytest.raises(HarnessError, match="a tuple of depths from 0 to 1"):
        TokenStates(depths=depths)
