"""A model and a processor that the caller has loaded."""

import copy
from contextlib import closing

import peft
import pytest
import torch
from accelerate import Accelerator
from transformers import AutoModelForImageTextToText, AutoProcessor

import harness
from harness.core.errors import HarnessError
from harness.methods.verbal import VlmJudge
from harness.models import ModelConfig, find_backend
from tests.evidence.conftest import blank_lab, lab  # noqa: F401
from tests.models.reference import assert_same_values, collect
from tests.models.test_own_models import ASKING, PICTURE, adapted, quantised
from tests.models.test_tuning import job_of
from tests.pictures import as_media
from tests.projects import by_method


def loaded(folder):
    return {
        "model": AutoModelForImageTextToText.from_pretrained(folder),
        "processor": AutoProcessor.from_pretrained(folder),
    }


@pytest.fixture
def choose(tmp_path):
    return lambda **settings: find_backend(ModelConfig.parse({"device": "cpu"} | settings, "settings"), tmp_path)


def state_of(model, processor):
    """All of it that can be seen, down to which objects its attributes are."""
    modules = {
        name: (type(module), module.training, {key: id(value) for key, value in vars(module).items()})
        for name, module in model.named_modules()
    }
    hooks = [len(module._forward_hooks) + len(module._forward_pre_hooks) for module in model.modules()]
    weights = {
        name: (id(each), each.requires_grad, each.grad, each.tolist()) for name, each in model.named_parameters()
    }
    configs = [model.config, model.config.text_config, model.config.vision_config]
    settings = [(config.to_json_string(), config._attn_implementation) for config in configs]
    tokenizer = processor.tokenizer.backend_tokenizer.to_str()
    return modules, hooks, weights, settings, model.generation_config.to_dict(), processor.to_json_string(), tokenizer


@pytest.mark.parametrize("family", ["idefics3", "qwen2_5_vl", "gemma3", "llava"])
def test_it_gives_its_checkpoints_evidence_and_comes_back_untouched(choose, tiny_model, tmp_path, family):
    given, arguments = loaded(tiny_model(family)), {"longest_edge": 128, "system_prompt": "Read."}
    given["model"].train().get_output_embeddings().eval()
    before = state_of(**given)
    backend, named = (choose(**own, model_args=arguments) for own in (given, {"model": str(tiny_model(family))}))
    assert_same_values(*collect(backend, ASKING).values(), *collect(named, ASKING).values(), 1e-6)
    assert backend.box_frame(as_media(PICTURE)) == named.box_frame(as_media(PICTURE))
    pairs = zip(backend.engine.model.parameters(), given["model"].parameters(), strict=True)
    assert all(own.data_ptr() == theirs.data_ptr() for own, theirs in pairs)
    if family == "idefics3":
        job = job_of(backend, VlmJudge(max_steps=2, batch_size=2))
        with closing(backend.tuner) as tuner, closing(named.tuner) as other:
            assert tuner.fine_tune(job, tmp_path / "one").id == other.fine_tune(job, tmp_path / "other").id
    assert state_of(**given) == before


def test_its_key_covers_what_it_holds_and_nothing_else(choose, tiny_model, tmp_path):
    given = loaded(tiny_model())
    model, processor = given.values()
    keys = [choose(**given).identity()["revision"]]
    model.train().set_attn_implementation("eager")
    model.save_pretrained(tmp_path / "saved")
    processor(text=["a", "bb"], padding=True)
    assert choose(**given).identity() == choose(**loaded(tiny_model())).identity()
    changes = (
        lambda: model.lm_head.weight.data[3, 3].add_(1e-3),
        lambda: model.get_decoder().rotary_emb.inv_freq.mul_(2),
        lambda: model.config.text_config.update({"rms_norm_eps": 0.1}),
        lambda: model.generation_config.update(eos_token_id=[7, 8]),
        lambda: setattr(processor.image_processor.size, "longest_edge", 10_000),
        lambda: setattr(processor, "chat_template", processor.chat_template + " "),
        lambda: processor.tokenizer.add_tokens(["Gate"]),
    )
    for change in changes:
        change()
        keys.append(choose(**given).identity()["revision"])
    assert len(set(keys)) == len(keys)


def test_a_peft_model_fresh_from_training_runs_with_its_adapter(choose, tiny_model, tmp_path):
    model, processor = adapted(tiny_model(), tmp_path / "mine").train(), AutoProcessor.from_pretrained(tiny_model())
    model.gradient_checkpointing_enable()
    model.enable_input_require_grads()
    before = state_of(model, processor)
    backend, named = choose(model=model, processor=processor), choose(model_args={"peft": str(tmp_path / "mine")})
    assert_same_values(*collect(backend, ASKING).values(), *collect(named, ASKING).values(), 1e-4)
    assert state_of(model, processor) == before
    assert "without adapter layers" in backend.refusal(*VlmJudge().needs())
    with model.disable_adapter():
        assert choose(model=model, processor=processor).identity() != backend.identity()


def test_a_trainers_mixed_precision_is_left_behind(choose, tiny_model, monkeypatch):
    given = loaded(tiny_model())
    expected = collect(choose(**given), ASKING)
    monkeypatch.setattr("accelerate.state.AcceleratorState._shared_state", {})
    given["model"] = Accelerator(cpu=True, mixed_precision="bf16").prepare(given["model"])
    assert "forward" in vars(given["model"])
    assert_same_values(*collect(choose(**given), ASKING).values(), *expected.values(), 1e-6)


@pytest.mark.parametrize("kind", ["4 bits", "8 bits", "int8 weights"])
def test_a_quantised_model_keeps_its_key(choose, tiny_model, tmp_path, kind):
    given = loaded(folder := quantised(tiny_model(), tmp_path / "small", kind))
    backend = choose(**given)
    assert_same_values(*collect(backend, ASKING).values(), *collect(choose(model=str(folder)), ASKING).values(), 1e-5)
    assert choose(**given).identity() == backend.identity()
    if kind == "8 bits":  # its first pass moves the scales from the weights to the layers
        tokens = torch.tensor([[5, 6]])
        assert given["model"](tokens).logits.equal(loaded(folder)["model"](tokens).logits)
        assert choose(**given).identity() == backend.identity()


def test_a_run_and_a_gate_take_it_and_ask_for_it_again(lab, tmp_path, asked):  # noqa: F811
    given, reading = loaded(lab.model), lab.reading("smaller")
    result = by_method(lab.run(**given, methods="reads", **reading))["reads"]
    assert (result.identity.model, result.config["model_args"]["pretrained"]) == ("model+loaded", "(loaded)")
    assert str(lab.model.parent) not in result.model_dump_json()
    asked.clear()
    lab.run(**loaded(lab.model), methods="reads", **reading)
    assert asked == []
    with pytest.raises(HarnessError, match="made with a loaded model; give it again"):
        lab.run(model="hf", model_args=result.config["model_args"], methods="reads")

    lab.fit_gate(**given, method="token_prob")
    with closing(harness.Gate.load(lab.folder / "gate", **given)) as gate:
        assert gate.ask(lab.folder / "1.png", "What is written?").certified
    with pytest.raises(HarnessError, match="made with a loaded model"):
        harness.Gate.load(lab.folder / "gate")
    given["model"].lm_head.weight.data.mul_(2)
    with pytest.raises(HarnessError, match=r"certified on .* revision="):
        harness.Gate.load(lab.folder / "gate", **given)


def test_mistakes_are_named(choose, tiny_model):
    given = loaded(tiny_model())
    hooked, replaced = copy.deepcopy(given["model"]), copy.deepcopy(given["model"])
    hooked.lm_head.register_forward_hook(lambda *_: None)
    replaced.lm_head.forward = replaced.lm_head.forward
    prompts = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    mistakes = {
        "a loaded model and its processor go together": {"processor": None},
        "go together": {"model": str(tiny_model())},
        "processor= takes what AutoProcessor loads": {"processor": given["processor"].tokenizer},
        "not a Linear": {"model": torch.nn.Linear(1, 1)},
        "both name the model": {"model_args": {"pretrained": "other"}},
        "peft has no effect": {"model_args": {"peft": "mine"}},
        "is in float32, not in bfloat16": {"model_args": {"dtype": "bfloat16"}},
        "is on cpu, not on cuda": {"device": "cuda"},
        "stays in this process": {"workers": 2},
        "vLLM cannot draw the samples with a loaded model": {"sampler": "vllm"},
        "lm_head has a hook": {"model": hooked},
        "lm_head has a hook or a replaced `forward`": {"model": replaced},
        "offloaded": {"model": copy.deepcopy(given["model"]).to("meta")},
        "of type PROMPT_TUNING": {"model": peft.get_peft_model(copy.deepcopy(given["model"]), prompts)},
    }
    for message, settings in mistakes.items():
        with pytest.raises(HarnessError, match=message):
            choose(**given | settings)
