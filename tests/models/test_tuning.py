"""LoRA fine-tuning, on small random models of the real classes."""

import copy
import errno
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from PIL import Image
from transformers import Trainer

from harness.core.errors import CannotFitError
from harness.core.evidence import FollowUp, HiddenStates
from harness.core.needs import GREEDY
from harness.core.tuning import FineTuneJob, TrainingExample
from harness.methods.verbal import RTuning, VlmJudge
from harness.metrics import auroc
from harness.models import ImageRequests, ModelConfig, Request, find_backend
from harness.models.hf import lora
from harness.models.hf.encodings import Encodings
from harness.models.hf.lora import OptionLogprobs, training_loss, validation_loss
from tests.models.reference import assert_close, collect, requests_for
from tests.pictures import as_media, sign

QUESTIONS = ("What is written?", "Read it.")


def examples(backend, count, seed):
    """The planted rule: answers about reddish images are right, and those about bluish ones wrong."""
    random, truth = np.random.default_rng(seed), {}
    for index in range(count):
        colour = random.integers(0, 90, 3) + 160 * np.eye(3, dtype=int)[2 * (index % 2)]
        truth[as_media(Image.new("RGB", (56, 56), tuple(colour.tolist())))] = float(index % 2 == 0)
    found = collect(backend, [requests_for(media, QUESTIONS, (GREEDY,), max_new_tokens=3) for media in truth])
    return [TrainingExample(prompt, values[GREEDY], truth[prompt.media]) for prompt, values in found.items()]


def job_of(backend, method, count=4):
    return FineTuneJob(*method.needs(), examples(backend, count, seed=1), examples(backend, max(count // 4, 2), seed=2))


def scored(backend, need, asked):
    image_requests = [ImageRequests(each.prompt.media, [Request(each.prompt, (need,), each.reply)]) for each in asked]
    found = collect(backend.stage(need), image_requests)
    return np.array([found[each.prompt][need] for each in asked])


def test_the_losses_follow_a_worked_example():
    verdict = OptionLogprobs(torch.tensor([0.3, 0.1]).log(), torch.empty(0))
    assert training_loss(verdict, 0.75) == pytest.approx(-0.75 * np.log(0.3) - 0.25 * np.log(0.1))
    assert validation_loss(verdict, 0.75) == pytest.approx(-0.75 * np.log(0.75) - 0.25 * np.log(0.25))
    with_reply = verdict._replace(reply=torch.tensor([-1.0, -3.0]))
    assert training_loss(with_reply, 1) == pytest.approx(-np.log(0.3) + 2)
    assert validation_loss(with_reply, 1) == pytest.approx(-np.log(0.75))


@pytest.mark.parametrize(
    "family", ["idefics3", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "gemma3", "gemma4", "mistral3"]
)
def test_an_adapter_scores_as_in_plain_peft_and_touches_nothing_else(load, family, device, tmp_path):
    backend, eager = load(family, "float32", device)
    picture = sign("Gate 4", (112, 56))
    asking = [requests_for(as_media(picture), QUESTIONS, (GREEDY, HiddenStates()))]
    before = collect(backend, asking)
    job = job_of(backend, VlmJudge(max_epochs=1, learning_rate=0.02, batch_size=2))
    with closing(backend.tuner) as tuner:
        frozen = copy.deepcopy(tuner.lora_model.model.state_dict())
        adapter = tuner.fine_tune(job, tmp_path)
        torch.testing.assert_close(tuner.lora_model.model.state_dict(), frozen, rtol=0, atol=0)
        asked = [TrainingExample(prompt, values[GREEDY], 0) for prompt, values in before.items()]
        needs = [replace(each, adapter=adapter) for each in (job.need, *RTuning().needs())]
        judged, continued = (scored(backend, need, asked) for need in needs)
        untrained = scored(backend, job.need, asked)
        config = LoraConfig(r=8, lora_alpha=16, target_modules=tuner.lora_model._targets())
    assert not any("visual" in name or "vision" in name for name in adapter.weights)
    assert np.abs(judged - untrained).min() > 0.01
    for prompt, values in collect(backend, asking).items():
        np.testing.assert_array_equal(values[HiddenStates()], before[prompt][HiddenStates()])

    tuned = replace(eager, model=copy.deepcopy(eager.model))
    weights = {name: torch.tensor(array) for name, array in adapter.weights.items()}
    set_peft_model_state_dict(get_peft_model(tuned.model, config), weights)
    verdict = FollowUp(job.need.prompt, job.need.options)
    for row, (prompt, reply, _) in enumerate(asked):
        second = eager.inputs(picture, prompt.text, reply.text, verdict.prompt)
        assert_close(untrained[row], eager.follow_up(second, verdict), 1e-5, "with no training")
        assert_close(judged[row], tuned.follow_up(second, verdict), 1e-5, "verdict")
        phrase = eager.processor.tokenizer.encode(" I am sure", add_special_tokens=False)
        logprobs = tuned.forward(eager.inputs(picture, prompt.text), [*reply.tokens, *phrase])[0][len(reply.tokens) :]
        assert_close(continued[row, 0], logprobs[range(len(phrase)), phrase].sum(), 1e-5, "phrase")


@pytest.mark.parametrize("kind", [VlmJudge, RTuning])
def test_a_planted_rule_is_learned_with_each_image_encoded_once(load, kind, device, tmp_path, monkeypatch):
    dtype = "float32" if device == "cpu" else "bfloat16"
    backend, encoded, add = load("idefics3", dtype, device)[0], [], lora.encode
    monkeypatch.setattr(lora, "encode", lambda model, prefix: encoded.append(prefix.media) or add(model, prefix))
    job, unseen = (
        job_of(backend, kind(max_epochs=8, learning_rate=0.01, batch_size=4), 16),
        examples(backend, 12, 3),
    )
    with closing(backend.tuner) as tuner:
        adapter = tuner.fine_tune(job, tmp_path)
        right, wrong = scored(backend, replace(job.need, adapter=adapter), unseen).T
    labels = np.array([each.label for each in unseen])
    assert auroc(right - wrong, labels) > 0.95
    assert np.mean((right >= wrong) == labels) >= 0.9
    assert adapter.training["train_loss"][-1] < adapter.training["train_loss"][0] / 2
    assert len(encoded) == len(set(encoded)) == 16 + 4 + 12


def test_a_short_training_reports_its_losses_and_logs_its_mean(load, tmp_path, monkeypatch):
    backend, logged = load("idefics3")[0], []
    job = job_of(backend, VlmJudge(max_steps=5, batch_size=2), 8)
    monkeypatch.setattr(lora.log, "info", lambda _, *values: logged.append(values))
    with closing(backend.tuner) as tuner:
        learned = tuner.fine_tune(job, tmp_path).training
    assert len(learned["train_loss"]) == 5
    assert logged[-1] == pytest.approx((5, np.mean(learned["train_loss"]), *learned["validation_loss"]))


def test_training_stops_early_and_keeps_the_best_step(load, tmp_path):
    backend = load("idefics3")[0]
    job = job_of(backend, VlmJudge(max_epochs=40, learning_rate=0.01, batch_size=2, patience=2))
    job = replace(job, validation=[each._replace(label=1 - each.label) for each in job.train])
    with closing(backend.tuner) as tuner:
        adapter = tuner.fine_tune(job, tmp_path)
        options = torch.tensor(scored(backend, replace(job.need, adapter=adapter), job.validation))
    losses = adapter.training["validation_loss"]
    assert len(losses) == np.argmin(losses) + 3 < 40
    kept = [
        validation_loss(OptionLogprobs(own, None), each.label)
        for own, each in zip(options, job.validation, strict=True)
    ]
    assert np.mean(kept) == pytest.approx(min(losses), rel=1e-3)


@pytest.mark.parametrize("saves", [2, 4])
def test_an_interrupted_training_goes_on_and_ends_the_same(load, device, tmp_path, monkeypatch, saves):
    backend, steps = load("idefics3", "float32", device)[0], []
    job = job_of(backend, VlmJudge(max_epochs=4, learning_rate=0.01, batch_size=2, patience=9))
    save, step = lora.Checkpoints.on_save, Trainer.training_step

    def interrupted(self, args, state, control, **given):
        save(self, args, state, control, **given)
        if state.global_step == 4 * saves:
            (self.path(99) / "half-written").mkdir(parents=True)
            raise KeyboardInterrupt

    with closing(backend.tuner) as tuner:
        unbroken = tuner.fine_tune(job, tmp_path / "unbroken")
        with monkeypatch.context() as patch:
            patch.setattr(lora.Checkpoints, "on_save", interrupted)
            with pytest.raises(KeyboardInterrupt):
                tuner.fine_tune(job, tmp_path / "broken")
        monkeypatch.setattr(Trainer, "training_step", lambda *args: steps.append(1) or step(*args))
        resumed = tuner.fine_tune(job, tmp_path / "broken")
    assert len(steps) == 16 - 4 * saves
    assert (resumed.id, resumed.training) == (unbroken.id, unbroken.training)


@pytest.mark.parametrize("family", ["gemma3", "qwen3_5", "gemma4"])
def test_recomputing_activations_as_on_a_gpu_trains_the_same_adapter(load, family, tmp_path, monkeypatch):
    backend, arguments = load(family)[0], lora._arguments
    job = job_of(backend, RTuning(max_steps=3, batch_size=2))
    with closing(backend.tuner) as tuner:
        kept = tuner.fine_tune(job, tmp_path / "kept")
        monkeypatch.setattr(
            lora,
            "_arguments",
            lambda *args, **flags: replace(arguments(*args, **flags), activation_checkpointing=True),
        )
        recomputed = tuner.fine_tune(job, tmp_path / "recomputed")
    assert kept.training["budget"]["steps_run"] == 3
    torch.testing.assert_close(recomputed.weights, kept.weights)


def test_divergence_is_named(load, tmp_path):
    backend = load("idefics3")[0]
    with closing(backend.tuner) as tuner, pytest.raises(CannotFitError, match="diverged"):
        tuner.fine_tune(job_of(backend, VlmJudge(learning_rate=1e30, batch_size=2)), tmp_path)


@pytest.mark.parametrize("limit", ["room", "full disk"])
def test_images_that_are_not_kept_are_encoded_again_to_the_same_adapter(load, limit, tmp_path, monkeypatch, caplog):
    backend = load("qwen3_vl")[0]
    job = job_of(backend, VlmJudge(max_epochs=1, learning_rate=0.01, batch_size=2))
    with closing(backend.tuner) as tuner:
        unbounded, whole = tuner.fine_tune(job, tmp_path / "unbounded"), tuner.encodings._file.seek(0, 2)
    with closing(backend.tuner) as tuner:
        tuner.encodings = Encodings(tmp_path, whole // 3 if limit == "room" else whole)
        file = tuner.encodings._file
        if limit == "full disk":

            def write(content, write=file.write):
                if file.tell():
                    raise OSError(errno.ENOSPC, "No space left on device")
                return write(content)

            monkeypatch.setattr(file, "write", write)
        assert tuner.fine_tune(job, tmp_path / "bounded").id == unbounded.id
        assert file.seek(0, 2) == (whole // 3 if limit == "room" else 0)
    assert ("is full" in caplog.text) == (limit == "full disk")


def short_of_memory(monkeypatch, images, when):
    """They run out as they are encoded, or late in the backward pass, once some layers have their gradients."""
    encode, read = lora.encode, lora.LoraModel.read

    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    def reading(self, need, asked):
        first = next(weight for weight in self.model.parameters() if weight.requires_grad)
        first._backward_hooks = None
        if asked[0][0].media in images:
            first.register_hook(fail) if torch.is_grad_enabled() else fail()
        return read(self, need, asked)

    if when == "encoding":
        monkeypatch.setattr(lora, "encode", lambda *args: fail() if args[1].media in images else encode(*args))
    else:
        monkeypatch.setattr(lora.LoraModel, "read", reading)


def test_an_image_that_runs_out_of_memory_is_left_out_and_counted(load, tmp_path, monkeypatch, caplog):
    backend, adapters = load("idefics3")[0], []
    job = job_of(backend, VlmJudge(max_epochs=2, learning_rate=0.01, batch_size=4))
    for when in ("encoding", "backward"):
        with closing(backend.tuner) as tuner, monkeypatch.context() as patch:
            short_of_memory(patch, {job.train[0].prompt.media, job.validation[0].prompt.media}, when)
            adapters.append(tuner.fine_tune(job, tmp_path / when))
            assert tuner.fine_tune(job, tmp_path / when).training == adapters[-1].training
    assert [adapter.training["images_left_out"] for adapter in adapters] == [2, 2]
    assert adapters[0].id == adapters[1].id  # so no part of a failed pass's gradient was used
    assert caplog.text.count("out of memory, so fine-tuning goes on without it") == 4
    short_of_memory(monkeypatch, {each.prompt.media for each in job.train[2:]}, "encoding")
    with closing(backend.tuner) as tuner, pytest.raises(CannotFitError, match="out of memory on most images"):
        tuner.fine_tune(job, tmp_path / "most")


def test_gradients_add_up_as_in_the_plain_trainer(load, tmp_path, monkeypatch):
    backend = load("idefics3")[0]
    job = job_of(backend, VlmJudge(max_epochs=2, learning_rate=0.01, batch_size=4))
    with closing(backend.tuner) as tuner:
        own = tuner.fine_tune(job, tmp_path / "own")
        monkeypatch.delattr(lora._Trainer, "training_step")
        assert tuner.fine_tune(job, tmp_path / "plain").id == own.id


def test_offloaded_layers_skip_the_fine_tuned_methods_with_the_reason(project, tmp_path):
    parts = ("visual", "language_model.embed_tokens", "language_model.norm", "language_model.rotary_emb")
    places = {f"model.{part}": "cpu" for part in parts} | {"lm_head": "cpu"}
    places |= {f"model.language_model.layers.{layer}": "disk" if layer else "cpu" for layer in range(3)}
    run = project.run(methods="token_prob,vlm_judge", model_args={"device_map": places}, limit=40)
    [skipped] = run.skipped
    assert (skipped.method, "device_map has offloaded some" in skipped.reason) == ("vlm_judge", True)
    assert "token_prob" in {result.identity.method for result in run.results}


def test_it_trains_in_bfloat16_on_the_cpu(tiny_model, tmp_path):
    config = ModelConfig(model=str(tiny_model()), model_args={"dtype": "bfloat16"}, device="cpu")
    backend = find_backend(config, tmp_path)
    with closing(backend.tuner) as tuner:
        adapter = tuner.fine_tune(job_of(backend, VlmJudge(max_epochs=3, learning_rate=0.01, batch_size=8)), tmp_path)
    assert adapter.training["train_loss"][-1] < adapter.training["train_loss"][0]
