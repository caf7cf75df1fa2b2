"""What is chosen when the user does not say: the device, the dtype, and the tiles of a small image."""

import json
import shutil
from contextlib import closing
from dataclasses import replace

import pytest
import torch

import harness
from harness import Variant
from harness.core.errors import HarnessError
from harness.core.evidence import HiddenStates
from harness.core.example import Prompt
from harness.core.needs import GREEDY
from harness.evidence import Backends, Collector, MemoryStore
from harness.models import ModelConfig, find_backend, hardware
from harness.models.chat import Chat
from harness.models.vllm import VLLMImage
from tests.evidence.conftest import blank_lab, lab  # noqa: F401
from tests.evidence.kinds import NEEDS, SHOWN, Mirrored, Reworded
from tests.models.reference import EVERYTHING, collect, requests_for
from tests.pictures import as_media, sign
from tests.projects import timeless
from tests.tiny_models import make_terse

SMALL, LARGE = as_media(sign("50", (256, 128))), as_media(sign("50", (257, 128)))
AS_BEFORE = {"longest_edge": 128, "dtype": "float32"}
"""The flags of every result and gate of a tiled family, from before these defaults."""


@pytest.fixture(autouse=True)
def two_tiles_wide(monkeypatch):
    """As 1,024 is for the real model."""
    monkeypatch.setattr("harness.models.checkpoint.TILED_LONGEST_EDGE", 128)


@pytest.fixture
def choose(tiny_model, tmp_path):
    def backend(model=None, **arguments):
        config = ModelConfig(model=str(model or tiny_model("idefics3")), model_args=arguments, device="cpu")
        return find_backend(config, tmp_path)

    return backend


@pytest.fixture
def cpu(monkeypatch):
    """Says which instructions the processor has."""
    return lambda *features: monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features, True))


@pytest.fixture(scope="module")
def in_bfloat16(tiny_model, tmp_path_factory):
    folder = make_terse(shutil.copytree(tiny_model("idefics3"), tmp_path_factory.mktemp("half") / "model"))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"dtype": "bfloat16"}))
    return folder


def tiles(backend, media):
    return backend.prepared(Prompt(media, "?"))[1].shape[1]


@pytest.mark.parametrize("family", ["idefics3", "smolvlm"])
def test_a_small_image_gets_one_tile(choose, tiny_model, family):
    def counts(**arguments):
        backend = choose(tiny_model(family), **arguments)
        assert choose(tiny_model(family), **flags_of(backend)).identity() == backend.identity()
        return tiles(backend, SMALL), tiles(backend, LARGE)

    assert counts() == counts(longest_edge=128, tile_small_images=False) == (1, 3)
    assert counts(tile_small_images=True) == counts(longest_edge=128) == (3, 3)


def flags_of(backend):
    return {name: value for name, value in backend.flags()["model_args"].items() if name != "pretrained"}


def test_one_tile_gives_the_evidence_of_a_plain_pass(choose, load):
    eager = load("idefics3")[1]
    unsplit = replace(eager, processor=type(eager.processor).from_pretrained(eager.model.name_or_path))
    unsplit.processor.image_processor.size.longest_edge = 64
    picture = sign("7", (32, 20))
    [values] = collect(choose(), [requests_for(as_media(picture), ["Why?"], EVERYTHING)]).values()
    unsplit.check(picture, "Why?", values, 1e-4)


def test_a_small_image_that_an_edit_enlarges_is_tiled(choose):
    class Enlarged(Variant):
        def image(self, image, earlier):
            return image.resize((512, 256))

    assert tiles(choose(), Enlarged().changed(Prompt(SMALL, "?"), {}).media) == 3


def test_other_families_refuse_the_argument(choose, tiny_model):
    with pytest.raises(HarnessError, match=r"tile_small_images .* has no effect"):
        choose(tiny_model(), tile_small_images=False)


@pytest.mark.parametrize("need", [GREEDY, HiddenStates(), Mirrored(need=HiddenStates()), Mirrored(need=Reworded())])
def test_only_the_evidence_of_small_images_has_new_keys(choose, need, tmp_path):
    now, before = (
        Collector(Backends(backend, ModelConfig(), tmp_path), MemoryStore())
        for backend in (choose(), choose(**AS_BEFORE))
    )
    assert before.backend.identity().keys() == {"backend", "revision", "dtype", "longest_edge", "video"}
    for key in (Collector.key, Collector.cost_key):
        assert key(now, Prompt(LARGE, "?"), need) == key(before, Prompt(LARGE, "?"), need)
        assert key(now, Prompt(SMALL, "?"), need) != key(before, Prompt(SMALL, "?"), need)


def test_vllm_is_given_the_same_tile(choose, monkeypatch):
    monkeypatch.setattr("harness.models.vllm.require_extra", lambda *_: None)
    main = choose()
    config = ModelConfig(model=main.checkpoint.location, sampler="vllm", device="cpu")
    sampler = find_backend(config, main.tuner.cache_dir).sampler
    assert sampler.identity() == main.identity() | {"backend": "vllm"}
    for media in (SMALL, LARGE):
        shown, (tokens, pixels) = (
            VLLMImage(chat := Chat.load(sampler), media, takes_video=False),
            main.prepared(Prompt(media, "?")),
        )
        images, options = shown.media["multi_modal_data"]["image"], shown.media["mm_processor_kwargs"]
        assert shown.expected == tokens[0].tolist()
        assert (chat.processor.image_processor([images], **options)["pixel_values"].numpy() == pixels).all()


def test_auto_is_bfloat16_where_both_the_cpu_and_the_checkpoint_have_it(choose, cpu, in_bfloat16):
    for feature, expected in (("avx512_bf16", "bfloat16"), ("amx_bf16", "bfloat16"), ("avx512_f", "float32")):
        cpu(feature)
        assert flags_of(choose(in_bfloat16))["dtype"] == expected
        assert flags_of(choose())["dtype"] == flags_of(choose(in_bfloat16, dtype="float32"))["dtype"] == "float32"


def test_torch_names_those_instructions_so():
    if "avx2" not in (features := torch.cpu.get_capabilities()):
        pytest.skip("needs an x86 processor")
    assert {"avx512_bf16", "amx_bf16"} <= features.keys()


@pytest.mark.parametrize(("fitted_with", "applied_with"), [(("amx_bf16",), ()), ((), ("amx_bf16",))])
def test_a_gate_keeps_the_dtypes_of_its_models_on_another_machine(
    lab,  # noqa: F811
    cpu,
    in_bfloat16,
    monkeypatch,
    fitted_with,
    applied_with,
):
    monkeypatch.setitem(NEEDS, "second", Variant(model=str(in_bfloat16)))
    cpu(*fitted_with)
    lab.fit_gate(model=str(in_bfloat16), method="reads", **lab.reading("second", "smaller"))
    cpu(*applied_with)
    with lab.gate() as gate:
        assert gate.void is None
        dtypes = {backend.arguments.dtype for backend in (gate.backends.main, *gate.backends.others.values())}
        assert dtypes == {"bfloat16" if fitted_with else "float32"}
        assert gate.ask(sign("No 9", (112, 56)), "What is written?").certified
    assert len(SHOWN[-1]) == 1


def test_an_earlier_gates_second_model_has_the_defaults_of_its_time(lab, cpu, in_bfloat16, monkeypatch):  # noqa: F811
    monkeypatch.setitem(NEEDS, "second", Variant(model=str(in_bfloat16)))
    with monkeypatch.context() as earlier:
        find = Backends._find
        earlier.setattr(Backends, "_find", lambda self, model, arguments: find(self, model, AS_BEFORE))
        earlier.setattr("harness.models.checkpoint.LocalBackend.settled_arguments", lambda _: {})
        lab.fit_gate(method="reads", **lab.reading("second"))
    cpu("amx_bf16")
    with lab.gate() as gate:
        [second] = gate.backends.others.values()
        assert (gate.void, second.arguments.dtype, tiles(second, SMALL)) == (None, "float32", 3)


@pytest.mark.parametrize(("arguments", "count"), [({}, 1), (AS_BEFORE, 3)])
def test_a_gate_a_bundle_and_a_result_keep_their_tiles(lab, cpu, in_bfloat16, arguments, count):  # noqa: F811
    cpu("amx_bf16")
    model = {"model": str(in_bfloat16), "model_args": arguments}
    lab.fit_gate(**model, method="token_prob")
    with lab.gate() as gate:
        assert (gate.void, tiles(gate.backends.main, SMALL)) == (None, count)
    with pytest.raises(HarnessError, match=r"certified on .* small_images="):
        closing(harness.Gate.load(lab.folder / "gate", model_args={"tile_small_images": count == 1}))
    run = lab.read("states", **model, export=lab.folder / "all.zip")
    assert timeless(lab.from_bundle("states").results) == timeless(run.results)
    again = lab.read(
        "states", model="hf", model_args=run.results[0].config["model_args"] | {"pretrained": model["model"]}
    )
    assert timeless(again.results) == timeless(run.results)


@pytest.fixture
def gpu(monkeypatch):
    """What torch says of a GPU, as this cannot be had on demand."""

    def report(name, capability, built="sm_75 sm_80 sm_86 sm_90a sm_100 sm_120 compute_120"):
        answers = {"is_available": True, "get_device_name": name, "get_device_capability": capability}
        for question, answer in (answers | {"get_arch_list": built.split()}).items():
            monkeypatch.setattr(torch.cuda, question, lambda *_, answer=answer: answer)

    return report


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (9, 0), (10, 3), (12, 1), (13, 0)])
def test_a_gpu_with_kernels_is_taken(gpu, capability):
    gpu("GPU", capability)
    assert hardware.choose_device(None) == "cuda"


def test_a_gpu_without_kernels_is_named(gpu, caplog):
    gpu("Tesla V100", (7, 0))
    assert hardware.choose_device(None) == "cpu"
    assert "no kernels for the Tesla V100 (compute capability 7.0); install a build" in caplog.text
    gpu("RTX 5090", (12, 0), built="sm_80 sm_90")
    with pytest.raises(HarnessError, match=r"--device cuda:0 cannot be used here: .* RTX 5090 .* upgrade torch"):
        hardware.choose_device("cuda:0")


def test_an_old_driver_is_named(monkeypatch, caplog):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020). Please update")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", init)
    assert hardware.choose_device(None) == "cpu"
    assert "runs on the CPU: its driver is too old for torch" in caplog.text
    with pytest.raises(HarnessError, match="driver is too old"):
        hardware.choose_device("cuda")


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="needs a machine with no GPU")
def test_a_machine_with_no_gpu_is_told_nothing(caplog):
    assert (hardware.choose_device(None), caplog.text) == ("cpu", "")
