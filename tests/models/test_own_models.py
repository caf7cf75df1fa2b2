"""Models as researchers have them: adapters, quantised weights, a budget of pixels and a system prompt."""

import copy
import json
import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import peft
import pytest
import torch
import transformers
from transformers import AutoModelForImageTextToText, AutoProcessor

import harness
from harness.core.errors import HarnessError
from harness.core.evidence import HiddenStates, Samples
from harness.core.example import Prompt
from harness.core.needs import GREEDY
from harness.core.tuning import TrainingExample
from harness.methods.verbal import VlmJudge
from harness.models import ModelConfig, find_backend
from harness.models.base import ImageConfig
from harness.models.chat import Chat
from harness.models.hf import keep_4bit_layout
from harness.models.vllm import VLLMImage
from tests.benchmarks.test_downloads import hub  # noqa: F401
from tests.evidence.conftest import blank_lab, lab  # noqa: F401
from tests.models.openai_server import server_fixture  # noqa: F401
from tests.models.reference import VERDICT, Eager, assert_close, clip, collect, requests_for
from tests.models.test_tuning import job_of, scored
from tests.pictures import as_media, sign

PICTURE = sign("Gate 4", (280, 140))
ASKING = [requests_for(as_media(PICTURE), ["Why?"], max_new_tokens=4)]
COMMIT = "c" * 40
SYSTEM = "You read signs, with care."
ADAPTERS = {
    "lora": peft.LoraConfig(target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM"),
    "dora": peft.LoraConfig(
        target_modules=["q_proj"], init_lora_weights=False, use_dora=True, modules_to_save=["lm_head"]
    ),
    "ia3": peft.IA3Config(
        target_modules=["v_proj", "down_proj"], feedforward_modules=["down_proj"], init_ia3_weights=False
    ),
}


@pytest.fixture
def choose(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.models.vllm.require_extra", lambda *_: None)

    def backend(model="hf", sampler=None, **arguments):
        return find_backend(
            ModelConfig(model=str(model), model_args=arguments, sampler=sampler, device="cpu"), tmp_path
        )

    return backend


def plain(folder, **options):
    model = AutoModelForImageTextToText.from_pretrained(folder, attn_implementation={"text_config": "eager"}, **options)
    keep_4bit_layout(model)
    return model


def adapted(base, folder, kind="lora", seed=0):
    """Saves a random adapter, and returns the model that has it."""
    torch.manual_seed(seed)
    wrapped = peft.get_peft_model(plain(base), copy.deepcopy(ADAPTERS[kind])).eval()
    wrapped.save_pretrained(folder)
    return wrapped


def assert_as_plain(backend, eager, tolerance=1e-4):
    [values] = collect(backend, ASKING).values()
    eager.check(PICTURE, "Why?", values, tolerance)
    return values


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("family", "kind"), [("qwen2_5_vl", "lora"), ("idefics3", "lora"), ("llava", "dora"), ("gemma3", "ia3")]
)
def test_an_adapter_gives_the_evidence_of_plain_peft(choose, tiny_model, tmp_path, family, kind):
    base, edge = tiny_model(family), {"longest_edge": 128} if family == "idefics3" else {}
    wrapped = adapted(base, tmp_path / "mine", kind)
    backend, without = choose(peft=str(tmp_path / "mine"), **edge), choose(base, **edge)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ImageConfig, "_scaled", lambda _, image: image)  # the reference leaves that to the processor
        values = assert_as_plain(backend, Eager(wrapped.get_base_model(), AutoProcessor.from_pretrained(base)))
        [unadapted] = collect(without, ASKING).values()
    assert np.abs(values[HiddenStates()] - unadapted[HiddenStates()]).max() > 0.01
    assert backend.name == f"{family}+mine"
    assert backend.identity() == without.identity() | {"peft": backend.peft.revision}


def test_an_adapters_key_is_that_of_its_own_files(choose, tiny_model, tmp_path):
    def key(seed):
        adapted(tiny_model(), tmp_path / "mine", seed=seed)
        (tmp_path / "mine" / "optimizer.pt").write_bytes(np.random.default_rng().bytes(8))
        return choose(tiny_model(), peft=str(tmp_path / "mine")).identity()

    assert key(0) == key(0) != key(1)


def test_an_adapter_on_the_hub_is_pinned_and_brings_its_base(choose, tiny_model, hub, tmp_path):  # noqa: F811
    wrapped = adapted(tiny_model(), tmp_path / "mine")
    for path in (tmp_path / "mine").glob("adapter_*"):
        hub.files |= {f"/lab/reader/resolve/{revision}/{path.name}": path.read_bytes() for revision in ("main", COMMIT)}
    backend = choose(peft="lab/reader")
    assert (backend.name, backend.identity()["peft"]) == ("qwen2_5_vl+reader", COMMIT)
    assert {"peft": "lab/reader", "peft_revision": COMMIT}.items() <= backend.flags()["model_args"].items()
    assert_as_plain(backend, Eager(wrapped.get_base_model(), AutoProcessor.from_pretrained(tiny_model())))


def test_an_adapter_that_cannot_be_used_is_named(choose, tiny_model, tmp_path):
    folder = tmp_path / "mine"
    adapted(tiny_model(), folder)
    with pytest.raises(HarnessError, match="holds an adapter; name it with --model_args peft="):
        choose(folder)
    with pytest.raises(HarnessError, match="cannot put the adapter mine on this base"):
        collect(choose(tiny_model("idefics3"), peft=str(folder)), ASKING)
    with pytest.raises(HarnessError, match="the adapter's folder /absent does not exist; name it with peft="):
        choose(peft="/absent")
    with pytest.raises(HarnessError, match="peft_revision has no effect without peft"):
        choose(tiny_model(), peft_revision="main")
    edit_json(folder / "adapter_config.json", base_model_name_or_path="/elsewhere/base")
    with pytest.raises(HarnessError, match=r"trained on /elsewhere/base, but .* pretrained="):
        choose(peft=str(folder))
    edit_json(folder / "adapter_config.json", peft_type="PROMPT_TUNING")
    with pytest.raises(HarnessError, match="of type PROMPT_TUNING"):
        choose(tiny_model(), peft=str(folder))


def test_fine_tuning_starts_from_the_adapted_model(choose, tiny_model, tmp_path):
    adapted(tiny_model(), tmp_path / "mine")
    backend = choose(peft=str(tmp_path / "mine"))
    job = job_of(backend, VlmJudge(max_steps=1, batch_size=2))
    verdict = replace(VERDICT, prompt=job.need.prompt, options=job.need.options)
    [(prompt, values)] = collect(backend, [requests_for(as_media(PICTURE), ["Why?"], (GREEDY, verdict))]).items()
    with closing(backend.tuner) as tuner:
        assert tuner.fine_tune(job, tmp_path / "training").training["budget"]["steps_run"] == 1
        [untrained] = scored(backend, job.need, [TrainingExample(prompt, values[GREEDY], 0)])
    assert_close(untrained, values[verdict], 1e-4, "verdict")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "vllm", "peft": "mine"}, "--model vllm cannot take peft"),
        ({"model": "openai", "peft": "mine"}, "--model openai cannot take peft"),
        ({"model": "hf", "sampler": "vllm", "peft": "mine"}, "vLLM cannot draw the samples with peft"),
        ({"model": "donut", "system_prompt": "Read."}, "--model donut cannot take system_prompt"),
        ({"max_pixels": 1000, "min_pixels": 2000}, "min_pixels is over max_pixels"),
    ],
)
def test_what_a_backend_cannot_take_is_refused_by_name(choose, tiny_model, tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(tmp_path)
    adapted(tiny_model(), "mine")
    with pytest.raises(HarnessError, match=message):
        choose(pretrained=str(tiny_model()), **settings)


QUANTISED = {
    "4 bits": ("bitsandbytes", lambda: transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")),
    "8 bits": ("bitsandbytes", lambda: transformers.BitsAndBytesConfig(load_in_8bit=True)),
    "int8 weights": (
        "torchao",
        lambda: transformers.TorchAoConfig(pytest.importorskip("torchao.quantization").Int8WeightOnlyConfig(version=2)),
    ),
}


def quantised(base, folder, kind):
    library, config = QUANTISED[kind]
    pytest.importorskip(library)
    shutil.copytree(base, folder)
    plain(base, quantization_config=config(), device_map="cpu").save_pretrained(folder)
    return folder


@pytest.mark.parametrize(("kind", "tolerance"), [("4 bits", 1e-3), ("8 bits", 0.1), ("int8 weights", 1e-3)])
def test_a_quantised_checkpoint_runs_as_in_plain_transformers(choose, tiny_model, tmp_path, kind, tolerance):
    folder = quantised(tiny_model(), tmp_path / "small", kind)
    backend, [image] = choose(folder), ASKING
    timed = replace(image, requests=[replace(image.requests[0], timed=(HiddenStates(),))])
    [[outcome]] = backend.collect([timed])
    assert (outcome.error, outcome.costs[HiddenStates()]["seconds"] > 0) == (None, True)
    eager = Eager(plain(folder, device_map="cpu"), AutoProcessor.from_pretrained(folder))
    inputs = eager.inputs(PICTURE, "Why?")
    expected = eager.internals(inputs, *eager.check_reply(inputs, outcome.values[GREEDY], tolerance, greedy=False))
    assert_close(outcome.values[HiddenStates()], expected[HiddenStates()], tolerance, "states")
    assert backend.engine.model.hf_quantizer is not None
    assert ("fine_tuning" in backend.capabilities) == (QUANTISED[kind][0] == "bitsandbytes")


def test_quantised_weights_take_an_adapter_or_are_fine_tuned(choose, tiny_model, tmp_path):
    folder = quantised(tiny_model(), tmp_path / "small", "4 bits")
    adapted(tiny_model(), tmp_path / "mine")
    reference = peft.PeftModel.from_pretrained(plain(folder, device_map="cpu"), tmp_path / "mine").get_base_model()
    backend = choose(folder, peft=str(tmp_path / "mine"))
    assert_as_plain(backend, Eager(reference, AutoProcessor.from_pretrained(folder)), 1e-3)
    assert "would change quantised weights" in backend.refusal(*VlmJudge().needs())
    backend = choose(folder)
    with closing(backend.tuner) as tuner:
        job = job_of(backend, VlmJudge(max_epochs=3, learning_rate=0.01, batch_size=8))
        losses = tuner.fine_tune(job, tmp_path / "training").training["train_loss"]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(("method", "cause"), [("awq", "pip install gptqmodel"), ("newest", "would ignore it")])
def test_a_missing_library_is_one_line(cli, tiny_model, tmp_path, monkeypatch, method, cause):
    monkeypatch.setattr("transformers.quantizers.quantizer_awq.is_gptqmodel_available", lambda: False)
    folder = shutil.copytree(tiny_model(), tmp_path / "small")
    edit_json(folder / "config.json", quantization_config={"quant_method": method})
    done = cli("run", "--tasks=demo", "--limit=1", "--methods=token_prob", f"--model={folder}", f"-o={tmp_path}")
    assert done.status == 2
    assert f"cannot load small, which is quantised with {method}" in (last := done.err.splitlines()[-1])
    assert cause in last


@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl", "qwen2_vl"])
@pytest.mark.parametrize("bounds", [{"max_pixels": 12_000}, {"min_pixels": 80_000, "max_pixels": 100_000}])
def test_qwens_processor_gets_the_bounds_on_pixels(choose, tiny_model, family, bounds):
    eager = Eager(None, AutoProcessor.from_pretrained(tiny_model(family), **bounds))
    expected = eager.processor.image_processor([PICTURE])
    backend = choose(tiny_model(family), **bounds)
    np.testing.assert_array_equal(backend.prepared(Prompt(as_media(PICTURE), "?"))[1], expected["pixel_values"])
    assert backend.identity() == choose(tiny_model(family)).identity() | bounds
    if family == "qwen2_5_vl":
        assert backend.box_frame(as_media(PICTURE)) == tuple(14 * expected["image_grid_thw"][0, [2, 1]])


def test_a_large_minimum_or_a_small_maximum_alone_moves_the_other_bound(choose, tiny_model):
    def area(**bounds):
        return np.prod(choose(tiny_model(), **bounds).box_frame(as_media(sign("5", (28, 28)))))

    assert (area(max_pixels=28 * 28), area(), area(min_pixels=112 * 112)) == (28 * 28, 56 * 56, 112 * 112)


def test_other_models_and_frames_are_scaled_beforehand(choose, tiny_model, tmp_path):
    def sizes(family, media, **bounds):
        return {image.size for image in Chat.load(choose(tiny_model(family), **bounds)).preprocess(media).images}

    assert sizes("gemma3", as_media(PICTURE), max_pixels=5000) == {(100, 50)}
    assert sizes("gemma3", as_media(PICTURE), min_pixels=80_000) == {(400, 200)}
    assert sizes("gemma3", as_media(PICTURE), min_pixels=80_000, longest_edge=300) == {(300, 150)}
    assert sizes("qwen2_5_vl", clip(tmp_path, "ab")[0], max_pixels=2048) == {(64, 32)}


class WithSystem(Eager):
    def inputs(self, image, *turns):
        apply = self.processor.apply_chat_template
        first = {"role": "system", "content": [{"type": "text", "text": SYSTEM}]}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(self.processor, "apply_chat_template", lambda rest, **kw: apply([first, *rest], **kw))
            return super().inputs(image, *turns)


@pytest.mark.parametrize("family", ["qwen2_5_vl", "gemma3", "llava"])
def test_a_system_prompt_opens_every_conversation(choose, tiny_model, family):
    folder = tiny_model(family)
    backend = choose(folder, system_prompt=SYSTEM)
    assert_as_plain(backend, WithSystem(plain(folder), AutoProcessor.from_pretrained(folder)))
    keys = [
        each.identity().get("system_prompt") for each in (choose(folder), backend, choose(folder, system_prompt=""))
    ]
    assert (keys[0], len(set(keys))) == (None, 3)


@pytest.mark.parametrize(
    ("branch", "shown"),
    [
        ("{{ 'S:' + message.content }}", True),
        ("S:{{ message.content }}", True),
        ("", False),
        ("{{ raise_exception('no') }}", False),
    ],
)
def test_a_template_gets_the_system_prompt_in_its_own_form_or_is_refused(choose, tiny_model, tmp_path, branch, shown):
    path = shutil.copytree(tiny_model(), tmp_path / "model") / "chat_template.jinja"
    loop = "{% for message in messages %}"
    own = f"{loop}{{% if message.role == 'system' %}}{branch}{{% endif %}}{{% endfor %}}"
    path.write_text(
        path.read_text().replace(loop, own + loop.replace("messages", "messages if message.role != 'system'"))
    )
    backend = choose(path.parent, system_prompt=SYSTEM)
    if shown:
        assert f"S:{SYSTEM}<turn>user" in Chat.load(backend).render(("image",), ("?",))
    else:
        with pytest.raises(HarnessError, match="no place for a system_prompt"):
            Chat.load(backend)


def test_vllm_gets_the_system_prompt_and_the_bounds(choose, tiny_model):
    both = choose(tiny_model(), "vllm", system_prompt=SYSTEM, max_pixels=12_000)
    sampler = both.stage(Samples())
    shown = VLLMImage(chat := Chat.load(sampler), as_media(PICTURE), takes_video=True)
    assert sampler.identity() == both.main.identity() | {"backend": "vllm"}
    assert SYSTEM in chat.decode(shown.tokens(("?",)))
    assert shown.media["mm_processor_kwargs"]["size"]["longest_edge"] == 12_000
    assert shown.expected == both.main.prepared(Prompt(as_media(PICTURE), "?"))[0][0].tolist()


def test_a_server_gets_the_system_prompt_and_scaled_images(server, choose):
    arguments = {"system_prompt": SYSTEM, "max_pixels": 512}
    assert server.ask(Samples(1), VERDICT, **arguments).error is None
    for call in server.calls:
        assert (call.body["messages"][0], call.images[0].size) == ({"role": "system", "content": SYSTEM}, (32, 16))
    given, without = (choose("openai", base_url=server.url, pretrained="reader", **own) for own in (arguments, {}))
    assert given.identity().keys() - without.identity().keys() == arguments.keys()
    assert arguments.items() <= given.flags()["model_args"].items()


def test_results_and_gates_keep_them_all_and_no_path(lab, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(lab.folder)
    shutil.copytree(lab.model, "base")
    wrapped = adapted(lab.folder / "base", "mine-adapter", "ia3")
    arguments = {"peft": str(lab.folder / "mine-adapter"), "system_prompt": SYSTEM, "max_pixels": 4000}
    run = lab.run(model="hf", model_args=arguments, methods="token_prob")
    assert str(tmp_path) not in run.results[0].model_dump_json()
    again = harness.run(**run.results[-1].config, device="cpu", cache_dir="fresh", output_path="again")
    assert [(each.identity, each.questions) for each in again.results] == [
        (each.identity, each.questions) for each in run.results
    ]

    lab.fit_gate(model="hf", model_args=arguments, method="token_prob")
    assert str(tmp_path) not in (lab.folder / "gate" / "gate.json").read_text()
    monkeypatch.chdir(tmp_path)
    moved = lab.folder.rename(tmp_path / "moved")
    with closing(harness.Gate.load(moved / "gate", device="cpu")) as gate:
        assert (gate.void, gate.backends.main.identity()) == (None, run.results[0].identity.model_settings)
        assert gate.ask(moved / "1.png", "What is written?").certified
    wrapped.save_pretrained(tmp_path / "other")
    edit_json(tmp_path / "other" / "adapter_config.json", revision="v2")
    others = {"peft": str(tmp_path / "other"), "system_prompt": "Guess.", "max_pixels": 5000, "min_pixels": 300}
    for name, value in others.items():
        with pytest.raises(HarnessError, match=f"certified on .* with {name}="):
            harness.Gate.load(moved / "gate", device="cpu", model_args={name: value})
