"""A real vLLM engine against plain transformers, on small random models."""

from contextlib import closing
from dataclasses import replace
from importlib.metadata import packages_distributions, version

import numpy as np
import pytest
import torch
from packaging.version import Version
from transformers import AutoModelForImageTextToText, AutoProcessor

from harness.core.errors import HarnessError
from harness.core.evidence import Samples
from harness.core.example import Decoding, Prompt
from harness.core.media import InMemory, Media
from harness.core.needs import GREEDY
from harness.models import ImageRequests, ModelConfig, Request
from harness.models.vllm import VLLMBackend, VLLMImage
from tests.models.reference import CAUTION, SAMPLES, VERDICT, Eager, assert_close, clip, collect, requests_for
from tests.pictures import as_media, sign
from tests.vllm.conftest import CONTEXT, DEVICE, needs_vllm

pytestmark = needs_vllm

NEEDS = (GREEDY, SAMPLES, CAUTION, VERDICT)
TOLERANCE = 1e-4
QUESTION = "What is written?"
PICTURE = sign("Gate 4", (112, 56))


def start(folder, cache):
    arguments = {"pretrained": str(folder), "dtype": "float32", "gpu_memory_utilization": 0.2}
    if "smolvlm" in folder.name:
        arguments["longest_edge"] = 128
    return VLLMBackend(ModelConfig(model="vllm", model_args=arguments, device=DEVICE), cache)


def eager(folder):
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    return Eager(model, AutoProcessor.from_pretrained(folder))


@pytest.fixture(scope="module")
def qwen(tiny_model, tmp_path_factory):
    with closing(start(tiny_model(), tmp_path_factory.mktemp("cache"))) as backend:
        yield backend


def check_reply(reference, inputs, reply, greedy=True):
    logprobs = reference.forward(inputs, list(reply.tokens))[0][:-1]
    assert_close(reply.logprobs, logprobs[np.arange(len(logprobs)), reply.tokens], TOLERANCE, "log-probabilities")
    assert not greedy or list(reply.tokens) == logprobs.argmax(-1).tolist()


def check(backend, reference, shown):
    """`shown` pairs each medium with its pixels. All go in one batch."""
    image_requests = [requests_for(media, [QUESTION, "Why?"], NEEDS) for media, _ in shown]
    found = collect(backend, image_requests)
    for each, (_, pixels) in zip(image_requests, shown, strict=True):
        for request in each.requests:
            question, values = request.prompt.text, found[request.prompt]
            inputs = reference.inputs(pixels, question)
            check_reply(reference, inputs, values[GREEDY])
            check_reply(reference, reference.inputs(pixels, CAUTION.ask(question)), values[CAUTION])
            for sample in values[SAMPLES]:
                check_reply(reference, inputs, sample, greedy=False)
            second = reference.inputs(pixels, question, values[GREEDY].text, VERDICT.prompt)
            assert_close(values[VERDICT], reference.follow_up(second, VERDICT), TOLERANCE, "follow-up")
    firsts = sorted(found[each.requests[0].prompt][GREEDY].logprobs[0] for each in image_requests)
    assert np.diff(firsts).min() > 2 * TOLERANCE, "the pixels must matter"


def pictures():
    return [(as_media(image), image) for image in (PICTURE, sign("Exit", (84, 126)))]


def clips(folder):
    return [clip(folder, texts) for texts in (["A1", "B2", "C3", "D4", "E5"], ["F6"])]


def errors(backend, image_requests):
    return [
        (outcome.request.prompt.media.name, outcome.error)
        for batch in backend.collect(image_requests)
        for outcome in batch
    ]


def test_qwen2_5_equals_transformers_on_images_and_video(qwen, tiny_model, tmp_path):
    check(qwen, eager(tiny_model()), pictures() + clips(tmp_path))


def test_a_reply_goes_on_from_its_opening(qwen, tiny_model):
    prompt = Prompt(as_media(PICTURE), QUESTION, Decoding(max_new_tokens=4), opening="Maybe")
    [values] = collect(qwen, [ImageRequests(prompt.media, [Request(prompt, (GREEDY,))])]).values()
    reference, tokens = eager(tiny_model()), list(values[GREEDY].tokens)
    opening = reference.processor.tokenizer.encode("Maybe", add_special_tokens=False)
    logprobs = reference.forward(reference.inputs(PICTURE, QUESTION), opening + tokens)[0][len(opening) : -1]
    assert_close(values[GREEDY].logprobs, logprobs.max(-1), TOLERANCE, "log-probabilities")


def test_qwen3_equals_transformers_on_images_and_video(tiny_model, tmp_path):
    with closing(start(tiny_model("qwen3_vl"), tmp_path)) as backend:
        check(backend, eager(tiny_model("qwen3_vl")), pictures())
        if Version(version(packages_distributions()["vllm"][0])) < Version("0.36"):
            pytest.skip("the images agree, but an older vLLM cannot take Qwen3-VL's video from this transformers")
        check(backend, eager(tiny_model("qwen3_vl")), clips(tmp_path))


def test_smolvlm_equals_transformers_on_images_and_fails_on_video(tiny_model, tmp_path):
    with closing(start(tiny_model("smolvlm"), tmp_path)) as backend:
        check(backend, eager(tiny_model("smolvlm")), pictures())
        [(_, error)] = errors(backend, [requests_for(clip(tmp_path, ["A1"])[0], [QUESTION], NEEDS)])
        assert "--sampler hf" in error


def test_samples_follow_their_seeds_and_not_the_checkpoint_or_the_batch(qwen):
    def draw(questions, seed):
        asked = requests_for(as_media(PICTURE), questions, (Samples(8),), seed=seed)
        return [sample.tokens for sample in collect(qwen, [asked])[asked.requests[-1].prompt][Samples(8)]]

    alone = draw([QUESTION], seed=0)
    assert len(set(alone)) == 8  # the checkpoint asks for top_k=1
    assert draw(["Why?", "How?", QUESTION], seed=0) == alone
    assert not set(draw([QUESTION], seed=1)) & set(alone)


def test_replies_hold_the_token_that_ended_them(qwen):
    """Among many random replies, some end their turn, some meet a stop text and some open with one."""
    media, need, stops = as_media(PICTURE), Samples(200, 2.0), ("\n", " ", "\t", "\r", "e")
    prompt = Prompt(media, QUESTION, Decoding(max_new_tokens=6, until=stops))
    samples = collect(qwen, [ImageRequests(media, [Request(prompt, (need,))])])[prompt][need]
    chat = qwen.engine.chat
    assert any(sample.tokens[-1] in chat.end_tokens for sample in samples)
    assert any(chat.decode(sample.tokens[:1]) in stops[:-1] and len(sample.tokens) > 1 for sample in samples)
    for sample in samples:
        ended = sample.tokens[-1] in chat.end_tokens or chat.decode(sample.tokens[-1:]) in stops
        assert len(sample.tokens) == 6 if sample.truncated else ended
        assert len(sample.logprobs) == len(sample.tokens)


def test_a_bad_input_fails_alone(qwen, tmp_path):
    broken = Media.of("broken.png", InMemory(b"no image"))
    long_clip, _ = clip(tmp_path, [f"N{index}" for index in range(12)], (448, 448))
    image_requests = [
        requests_for(broken, [QUESTION], NEEDS),
        requests_for(replace(long_clip, name="long.mp4"), [QUESTION], NEEDS),
        requests_for(as_media(PICTURE), ["x" * CONTEXT, "x" * (CONTEXT - 60), QUESTION], (GREEDY, VERDICT)),
    ]
    unread, too_many_frames, too_long, too_long_to_follow, fine = errors(qwen, image_requests)
    assert unread[1].startswith("broken.png: not an image")
    assert too_many_frames[1].startswith("long.mp4: prompt and reply exceed vLLM's context")
    assert "max_model_len" in too_long[1]
    assert "max_model_len" in too_long_to_follow[1]
    assert fine == ("sign.png", None)


@pytest.mark.parametrize(
    ("size", "message"), [((56, 56), "prompt tokens differ from transformers'"), ((1000, 4), "vLLM refused it")]
)
def test_an_image_that_vllm_reads_otherwise_fails_alone(qwen, monkeypatch, size, message):
    trial = VLLMImage.trial

    def resized(image):
        job = trial(image)
        if image.name == "odd.png":
            job.prompt.update(multi_modal_data={"image": [PICTURE.resize(size)]}, multi_modal_uuids=None)
        return job

    monkeypatch.setattr(VLLMImage, "trial", resized)
    media = [as_media(sign(f"New {size}", (112, 56))), as_media(PICTURE, "odd.png")]
    found = dict(errors(qwen, [requests_for(each, [QUESTION], NEEDS) for each in media]))
    assert found["sign.png"] is None
    assert message in found["odd.png"]


def test_outcomes_come_in_bounded_rounds(qwen, monkeypatch):
    monkeypatch.setattr("harness.models.vllm.ROUND_QUESTIONS", 2)
    assert [len(batch) for batch in qwen.collect([requests_for(as_media(PICTURE), "abcde", (GREEDY,))])] == [2, 2, 1]


def test_a_killed_engine_is_one_line(qwen):
    qwen.load()
    qwen.engine.process.running.child.kill()
    with closing(qwen), pytest.raises(HarnessError, match="its process ended"):
        errors(qwen, [requests_for(as_media(PICTURE), [QUESTION], NEEDS)])
