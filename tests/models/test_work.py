"""Counts of work, which do not depend on the clock."""

import json
import shutil
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.host_work import Syncs, as_on_a_gpu, ask, capture_syncs, deep_model
from benchmarks.workload import CAPTURE, REPLIES
from harness.core.errors import HarnessError
from harness.core.evidence import ImageSimilarity, VisualAttention
from harness.core.needs import GREEDY, Capture
from harness.models import ModelConfig, find_backend
from harness.models.families import family_of, not_fast_because
from harness.models.hf import fast, plain
from tests.models.reference import INTERNALS, Eager, collect, requests_for
from tests.models.test_families import IMAGES, QUESTIONS, assert_exact
from tests.pictures import as_media, sign


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    return deep_model(tmp_path_factory.mktemp("deep"))


@dataclass(frozen=True)
class Masked(Capture):
    def attention(self, layer):
        return layer.mean[:, layer.is_image].sum(-1)


@dataclass(frozen=True)
class Places(Capture):
    def attention(self, layer):
        return layer.mean.new_tensor([layer.layer, layer.layers])


def test_capture_waits_for_the_device_at_most_20_times_at_28_layers(deep):
    assert 0 < capture_syncs(deep).total() <= 20
    assert capture_syncs(deep, [Masked()]).total() > 28  # so the count does see a wait in each layer


@pytest.mark.gpu
def test_cuda_counts_no_more_waits(deep):
    counts = []
    for needs in ((GREEDY,), (GREEDY,), (GREEDY, *CAPTURE)):
        with as_on_a_gpu(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                ask(deep, 1, needs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        counts.append(sum("synchronizing" in str(each.message) for each in caught))
    assert 0 < counts[2] - counts[1] <= 20


def test_each_step_has_one_attention_call_per_layer_for_all_the_images(deep, monkeypatch):
    calls = []

    def forward(self, *given, own=fast.TreeRunner._forward):
        with Syncs(deep.engine.model) as syncs:
            own(self, *given)
        calls.append(syncs.attention_calls)

    monkeypatch.setattr(fast.TreeRunner, "_forward", forward)
    ask(deep, 16, (*REPLIES, VisualAttention()), tokens=3)
    assert calls == [28] * 4


def test_qwens_vision_tower_makes_one_call_for_each_size_of_window(load):
    backend, eager = load("qwen2_5_vl")
    picture = sign("Gate 4", (28 * 17, 28 * 10))  # 5 by 3 windows, cut short at both edges
    inputs = eager.inputs(picture, "?")
    with Syncs(model := backend.engine.model) as syncs:
        ours = model.model.visual(inputs["pixel_values"], inputs["image_grid_thw"]).pooler_output
    assert syncs.attention_calls == 4 + 1
    theirs = eager.model.model.visual(inputs["pixel_values"], inputs["image_grid_thw"]).pooler_output
    torch.testing.assert_close(ours, theirs)


def test_cudnn_attention_is_off(tiny_model, tmp_path):
    torch.backends.cuda.enable_cudnn_sdp(True)
    find_backend(ModelConfig(model=str(tiny_model()), sampler="hf"), tmp_path).load()
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("share", [0, 0.1])
def test_a_cost_does_not_depend_on_the_batch(load, monkeypatch, share):
    monkeypatch.setattr(fast, "KEPT_STATES_SHARE", share)
    backend, needs = load("qwen2_5_vl")[0], (GREEDY, ImageSimilarity())
    first = requests_for(as_media(IMAGES[0]), QUESTIONS[:1], needs)
    first = replace(first, requests=[replace(first.requests[0], timed=needs[1:])])
    others = [requests_for(as_media(sign(str(n), (140, 140))), QUESTIONS[:1], needs) for n in range(7)]
    flops = [
        cost["flops"]
        for batch in ([first], [*others, first])
        for outcomes in backend.collect(batch)
        for outcome in outcomes
        for cost in outcome.costs.values()
    ]
    assert flops[0] == flops[1] > 0


def test_attention_is_stored_at_its_blocks_place(load):
    [values] = collect(load("qwen3_5")[0], [requests_for(as_media(IMAGES[0]), ["?"], (GREEDY, Places()))]).values()
    assert values[Places()].tolist() == [[0, 0], [1, 4], [0, 0], [3, 4]]


@pytest.mark.parametrize(
    ("family", "change", "cause"),
    [
        ("qwen2_5_vl", {"layer_types": ["full_attention", "chunked_attention"]}, "chunked_attention"),
        ("qwen3_vl", {"layer_types": ["linear_attention"]}, "linear_attention"),
        ("internvl", {"model_type": "gpt_oss"}, "gpt_oss"),
        ("gemma4", {"use_bidirectional_attention": "all"}, "both ways"),
    ],
)
def test_the_trees_refuse_layers_that_they_cannot_serve(tiny_model, family, change, cause):
    config = json.loads((tiny_model(family) / "config.json").read_text())
    assert family_of(config).fast
    config["text_config"] |= change
    assert not family_of(config).fast
    assert cause in not_fast_because(config)


def test_a_layer_that_bypasses_the_trees_stops_the_run(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.models.hf.recurrent.use_trees", lambda _: None)
    backend = find_backend(ModelConfig(model=str(tiny_model("qwen3_5")), sampler="hf"), tmp_path)
    with pytest.raises(HarnessError, match="can serve 2 of this model's 4 layers"):
        collect(backend, [requests_for(as_media(IMAGES[0]), ["?"], (GREEDY,))])


def test_gemma_4_without_two_way_images_is_exact(tiny_model, load, tmp_path):
    folder = shutil.copytree(tiny_model("gemma4"), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["use_bidirectional_attention"] = None
    (folder / "config.json").write_text(json.dumps(config))
    _, eager = load("gemma4")
    model = type(eager.model).from_pretrained(folder, attn_implementation={"text_config": "eager"})
    backend = find_backend(ModelConfig(model=str(folder), device="cpu", sampler="hf"), tmp_path)
    assert_exact(backend, Eager(model, eager.processor), {as_media(IMAGES[0]): IMAGES[0]}, questions=QUESTIONS[:1])


def on_the_general_path(folder, cache):
    backend = find_backend(ModelConfig(model=str(folder), device="cpu", sampler="hf"), cache)
    backend.family = replace(backend.family, fast=False)
    return backend


@pytest.mark.parametrize("family", ["llava", "qwen2_vl", "qwen3_5", "gemma3"])
def test_the_general_path_reads_an_image_once_and_is_exact(tiny_model, load, family, tmp_path):
    backend, seen = on_the_general_path(tiny_model(family), tmp_path), []
    inner = backend.engine.model.model
    (getattr(inner, "visual", None) or inner.vision_tower).register_forward_hook(lambda *_: seen.append(1))
    assert_exact(backend, load(family)[1], {as_media(each): each for each in IMAGES[:2]}, questions=QUESTIONS[:2])
    assert len(seen) == 2


def test_a_model_that_cannot_go_on_from_its_cache_is_read_whole(tiny_model, load, tmp_path, monkeypatch):
    def read(self, opening, own=plain.PlainRunner._read, **options):
        cache = own(self, opening, **options)
        cache.layers[0].values.zero_()
        return cache

    monkeypatch.setattr(plain.PlainRunner, "_read", read)
    backend = on_the_general_path(tiny_model("llava"), tmp_path)
    assert not backend.engine.runner.shares
    assert_exact(backend, load("llava")[1], {as_media(IMAGES[0]): IMAGES[0]}, questions=QUESTIONS[:1])


class Largest(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, operator, _types, args=(), kwargs=None):
        output = operator(*args, **(kwargs or {}))
        self.elements = max(self.elements, output.numel() if isinstance(output, torch.Tensor) else 0)
        return output


def test_the_general_paths_tensors_grow_with_the_prompt_and_not_its_square(load):
    backend, sizes = load("qwen2_vl")[0], []
    for side in (28 * 10, 28 * 20):
        with Largest() as largest:
            prepared = backend.engine.runner.prepare(media := as_media(sign("B7", (side, side))))
            largest.elements = 0
            backend.engine.model.model.visual.register_forward_hook(lambda *_: setattr(largest, "elements", 0))
            list(backend.engine.work([(requests_for(media, ["?"], (GREEDY, *INTERNALS)), prepared)]))
        sizes.append(largest.elements)
    assert np.divide(*sizes[::-1]) <= 4
