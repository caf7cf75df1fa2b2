import json
import shutil

import pytest
import safetensors.torch
import torch
from transformers import AutoModelForImageTextToText

from benchmarks.random_model import sized
from harness.core.errors import HarnessError
from harness.core.needs import GREEDY
from harness.models import ModelConfig, find_backend
from harness.models.hardware import SMALL_MODEL
from tests.models.reference import assert_same_values, collect, requests_for
from tests.pictures import as_media, sign

REQUESTS = [requests_for(as_media(sign("50")), ["Why?"])]
REMOTE_CODE = """
import os, pathlib
from transformers import LlavaConfig, LlavaForConditionalGeneration

pathlib.Path(os.environ["RAN_MARKER"]).touch()

class OwnConfig(LlavaConfig):
    model_type = "own_llava"

class OwnModel(LlavaForConditionalGeneration):
    config_class = OwnConfig
"""


@pytest.fixture
def load(tmp_path):
    return lambda model, **arguments: find_backend(
        ModelConfig(model=str(model), model_args=arguments, device="cpu"), tmp_path
    )


@pytest.fixture
def copy(tiny_model, tmp_path):
    return lambda family: shutil.copytree(tiny_model(family), tmp_path / "model")


def test_remote_code_runs_only_when_trusted(load, copy, tiny_model, tmp_path, monkeypatch):
    folder, marker = copy("llava"), tmp_path / "ran"
    monkeypatch.setenv("RAN_MARKER", str(marker))
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    # The checkpoint uses older names for its weights, which transformers translates for its own classes only.
    safetensors.torch.save_model(
        AutoModelForImageTextToText.from_pretrained(tiny_model("llava")), folder / "model.safetensors"
    )
    (folder / "own.py").write_text(REMOTE_CODE)
    config = json.loads((folder / "config.json").read_text())
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForImageTextToText": "own.OwnModel"}
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own_llava", "auto_map": classes}))
    with pytest.raises(HarnessError, match="trust_remote_code=true"):
        collect(load(folder), REQUESTS)
    assert not marker.exists()
    trusted = load(folder, trust_remote_code="true")
    assert len(collect(trusted, REQUESTS)) == 1
    assert marker.exists()
    assert "trust_remote_code" not in trusted.flags()["model_args"]


def test_missing_weights_are_refused(load, copy):
    path = copy("gemma3") / "model.safetensors"
    weights = safetensors.torch.load_file(path)
    safetensors.torch.save_file({name: weight for name, weight in weights.items() if "q_proj" not in name}, path)
    with pytest.raises(HarnessError, match="would be left random"):
        collect(load(path.parent), REQUESTS)


def test_a_half_copied_checkpoint_is_refused(load, copy):
    path = copy("gemma3") / "model.safetensors"
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(HarnessError, match="cannot load model"):
        collect(load(path.parent), REQUESTS)


def test_overflow_is_a_failure(load, copy):
    path = copy("gemma3") / "model.safetensors"
    weights = safetensors.torch.load_file(path)
    safetensors.torch.save_file({name: weight * 1e5 for name, weight in weights.items()}, path)
    [[outcome]] = load(path.parent, dtype="float16").collect(REQUESTS)
    assert "overflowed" in outcome.error


def test_a_device_map_changes_nothing(load, tiny_model):
    mapped, plain = (collect(load(tiny_model(), **arguments), REQUESTS) for arguments in ({"device_map": "auto"}, {}))
    assert_same_values(*mapped.values(), *plain.values(), 1e-5)


def test_a_hub_model_is_pinned_to_its_commit(load):
    commit = load(SMALL_MODEL).settings()["revision"]
    assert len(commit) == 40
    assert load(SMALL_MODEL, revision=commit).settings() == load(SMALL_MODEL).settings()
    assert load(SMALL_MODEL).flags()["model_args"]["revision"] == commit


@pytest.mark.parametrize("family", ["qwen2_5_vl", "idefics3"])
def test_longest_edge_bounds_the_image_tokens(load, tiny_model, family):
    media = as_media(sign("wide", (1000, 500)))
    small, large = (
        len(load(tiny_model(family), longest_edge=edge).engine.runner.prepare(media)) for edge in (128, 256)
    )
    assert small < large < 100


def test_an_image_that_the_processor_refuses_fails_alone(load, tiny_model):
    sliver = requests_for(as_media(sign("-", (3000, 10)), "sliver.png"), ["Why?"], (GREEDY,))
    errors = [outcome.error for batch in load(tiny_model()).collect([sliver, *REQUESTS]) for outcome in batch]
    assert errors[0].startswith("sliver.png: the model's processor refused it")
    assert errors[1] is None


@pytest.mark.skipif(torch.cuda.is_available(), reason="the default differs with a GPU")
def test_the_default_model_is_announced(cli, tmp_path):
    done = cli("run", "--tasks=sroie", f"--data_dir={tmp_path}/absent", f"--output_path={tmp_path}")
    assert f"taking {SMALL_MODEL}" in done.err


def test_the_benchmarks_random_model_is_as_large_as_qwen_7b():
    with torch.device("meta"):
        model = AutoModelForImageTextToText.from_config(sized("qwen2_5_vl", "7b")[0])
    assert (round(model.num_parameters() / 1e9, 2), model.dtype) == (8.29, torch.bfloat16)
