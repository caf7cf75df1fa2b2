"""What can be checked with no engine, and so runs where vLLM is absent too."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import HarnessError
from harness.core.evidence import Samples, TokenLogprobs
from harness.core.example import Decoding
from harness.core.needs import GREEDY
from harness.models import ModelConfig, find_backend
from harness.models import vllm as vllm_backend
from harness.models.chat import Chat
from harness.models.decoding import SequenceState
from harness.models.vllm import replayed
from harness.models.vllm.limits import Limits
from harness.models.vllm.process import VLLMOutput, child_environment
from tests.models.reference import CAUTION, INTERNALS, VERDICT


@pytest.fixture
def choose(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(vllm_backend, "require_extra", lambda *_: None)

    def backend(model="vllm", sampler=None, device="cpu", **arguments):
        arguments = {"pretrained": str(tiny_model()), **arguments}
        return find_backend(ModelConfig(model=model, model_args=arguments, sampler=sampler, device=device), tmp_path)

    return backend


@pytest.mark.parametrize("flags", [("--model", "vllm"), ("--sampler", "vllm")])
def test_a_missing_vllm_names_the_extra(cli, tiny_model, tmp_path, monkeypatch, flags):
    monkeypatch.setitem(sys.modules, "vllm", None)
    done = cli("run", "--tasks", "demo", "-a", f"pretrained={tiny_model()}", "-o", tmp_path, *flags)
    assert done.status == 2
    assert 'pip install ".[vllm]"' in done.err.splitlines()[-1]
    assert "Loading" not in done.err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tensor_paralel_size": 2}, "did you mean 'tensor_parallel_size'"),
        ({"gpu_memory_utilization": 90}, "gpu_memory_utilization: .* 1, not 90"),
        ({"model": "hf", "sampler": "vllm", "vllm.max_model_len": 0}, "for vLLM: max_model_len"),
        ({"device": "mps"}, "cannot run on --device mps"),
    ],
)
def test_mistakes_are_named(choose, settings, message):
    with pytest.raises(HarnessError, match=message):
        choose(**settings)


def test_the_sampler_gets_the_same_model_and_its_own_options(choose):
    both = choose("hf", "vllm", longest_edge=100, dtype="bfloat16", **{"vllm.tensor_parallel_size": 2})
    sampler, main = both.stage(Samples()), both.stage(GREEDY)
    assert sampler.identity() == main.identity() | {"backend": "vllm"}
    assert sampler.engine_options(Limits())["tensor_parallel_size"] == 2
    assert "vllm" not in sys.modules


def test_it_refuses_only_what_it_cannot_give(choose):
    backend = choose()
    assert not any(map(backend.refusal, (GREEDY, Samples(), Samples(1, 2.0), CAUTION, VERDICT, TokenLogprobs())))
    assert all("--model hf" in backend.refusal(need) for need in (*INTERNALS, Samples(1, 2.5), Samples(1, 0.001)))


@pytest.mark.parametrize(
    ("visible", "device", "gpus", "expected"),
    [
        (None, "cuda", 2, None),
        ("4,6", "cuda", 1, "4,6"),
        (None, "cuda:2", 2, "2,3"),
        ("4,GPU-a1,7", "cuda:1", 1, "GPU-a1"),
    ],
)
def test_the_device_decides_which_gpus_it_sees(visible, device, gpus, expected):
    own = {"CUDA_VISIBLE_DEVICES": visible} if visible else {}
    assert child_environment(own, device, gpus).get("CUDA_VISIBLE_DEVICES") == expected


def test_the_environment_overrides_all_but_usage_reporting():
    environment = child_environment({"VLLM_LOGGING_LEVEL": "INFO", "VLLM_NO_USAGE_STATS": "0"}, "cpu", 1)
    assert (environment["VLLM_LOGGING_LEVEL"], environment["VLLM_NO_USAGE_STATS"]) == ("INFO", "1")


def test_an_engine_that_cannot_start_is_one_line(choose, tmp_path, monkeypatch):
    (tmp_path / "vllm.py").write_text("raise ImportError('libcudart is\\nmissing')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(HarnessError, match=r"vLLM stopped \(ImportError: libcudart is missing\)"):
        choose().load()


def test_replies_end_where_transformers_ends_them(choose):
    chat = Chat.load(choose())

    @given(st.text("a. \n", min_size=1, max_size=8), st.booleans(), st.sets(st.sampled_from(["\n", ". ", "aa"])))
    def check(text, ended, until):
        tokens = (*chat.encode(text), *[min(chat.end_tokens)] * ended)
        decoding = Decoding(max_new_tokens=len(tokens), until=tuple(sorted(until)))
        sequence = SequenceState(chat, decoding)
        for index, token in enumerate(tokens):
            if not sequence.done:
                sequence.add(token, -index)
        steps = [{token: -index} for index, token in enumerate(tokens)]
        assert (
            replayed(SequenceState(chat, decoding), VLLMOutput(np.empty(0), tokens, steps)).reply() == sequence.reply()
        )

    check()
