"""The limits with which vLLM is started, given the inputs."""

import pytest

from harness.core.errors import HarnessError
from harness.core.evidence import Samples
from harness.core.example import Decoding, Prompt
from harness.models import ImageRequests, Request
from harness.models.vllm import VLLMImage
from harness.models.vllm.limits import Limits, SizedProcess
from tests.models.reference import clip
from tests.pictures import as_media, sign
from tests.vllm.conftest import CONTEXT
from tests.vllm.test_calls import EagerProcess, errors
from tests.vllm.test_setup import choose  # noqa: F401

QWEN_CONTEXT = 128_000


class Starts(list):
    """Records each start, and refuses a context that memory cannot hold in vLLM 0.36's words."""

    def __init__(self, memory=QWEN_CONTEXT):
        self.memory, self.open = memory, 0

    def __call__(self, limits):
        assert self.open == 0, "two engines would hold memory"
        if limits.tokens > self.memory:
            raise HarnessError(f"vLLM stopped (… the estimated maximum model length is {self.memory}. …)")
        self.append(limits)
        self.open += 1
        return self

    def close(self):
        self.open -= 1


def fitted(starts, *rounds, spare=4096, longest=QWEN_CONTEXT, fixed=False):
    process = SizedProcess(starts, longest, spare, fixed=fixed)
    for needed in rounds:
        process.fit(needed)
    return process


def test_the_engine_starts_again_only_for_what_outgrows_it():
    photos, page, video = [Limits(900), Limits(2500)], Limits(16_500), Limits(5200, 1, 1)
    fitted(starts := Starts(), photos, [Limits(8192)], [Limits(QWEN_CONTEXT + 1)], [page], [video], photos)
    assert starts == [(8192, 1, 0), (24_576, 1, 0), (24_576, 1, 1)]


def test_the_context_has_room_to_reason_within_the_models_own():
    fitted(starts := Starts(), [Limits(900)], [Limits(30_000)], spare=20_000, longest=32_768)
    assert [each.tokens for each in starts] == [24_576, 32_768]


def test_a_context_that_memory_cannot_hold_is_cut_once(caplog):
    process = fitted(starts := Starts(memory=20_000), [Limits(60_000)], [Limits(30_000), Limits(20_000)])
    assert (starts, process.context) == ([(20_000, 1, 0)], 20_000)
    assert "holds a context of 20,000 tokens" in caplog.text


def test_a_given_context_is_never_changed():
    fitted(starts := Starts(), [Limits(900)], longest=50_000, fixed=True)
    assert starts == [(50_000, 1, 0)]
    with pytest.raises(HarnessError, match="length is 20000"):
        fitted(Starts(memory=20_000), [Limits(900)], longest=50_000, fixed=True)


@pytest.mark.parametrize(("arguments", "expected"), [({}, 512), ({"max_model_len": 700}, 700)])
def test_the_context_follows_the_questions(choose, monkeypatch, arguments, expected):  # noqa: F811
    monkeypatch.setattr("harness.models.vllm.EngineProcess", EagerProcess)
    monkeypatch.setattr("harness.models.vllm.limits.CONTEXT_STEP", 128)
    vllm = choose(max_reasoning_tokens=1, **arguments)
    media = as_media(sign("Gate 4", (112, 56)))
    prompts = (Prompt(media, "x" * length, Decoding(max_new_tokens=2)) for length in (1, 300, CONTEXT))
    found = errors(vllm, [ImageRequests(media, [Request(prompt, (Samples(1),)) for prompt in prompts])])
    assert [error is None for error in found] == [True, True, False]
    assert vllm.engine.process.running.context == expected


@pytest.mark.parametrize(
    ("family", "of_clips"), [("qwen2_5_vl", {"image": 1, "video": 1}), ("gemma3", {"image": 7, "video": 0})]
)
def test_video_is_allowed_only_for_a_clip(choose, tiny_model, tmp_path, family, of_clips):  # noqa: F811
    backend = choose(pretrained=str(tiny_model(family)), max_frames=7)

    def allowed(media):
        image = VLLMImage(backend.engine.chat, media, takes_video=backend.takes_video)
        return backend.engine_options(image.limits(image.trial()))["limit_mm_per_prompt"]

    assert allowed(as_media(sign("Exit", (112, 56)))) == {"image": 1, "video": 0}
    assert allowed(clip(tmp_path, ["A1", "B2"])[0]) == of_clips
