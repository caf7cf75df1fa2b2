"""The engine against plain transformers, on SmolVLM-256M's real weights."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from harness.core.evidence import HiddenStates, Samples
from harness.core.example import Decoding, Prompt
from harness.core.media import InMemory, Media
from harness.core.needs import GREEDY
from harness.data.perturbations import HEDGES
from harness.models import ImageRequests, ModelConfig, Request, find_backend
from harness.models.hardware import SMALL_MODEL
from tests.models.reference import INTERNALS, Eager, assert_same_values, collect, remember_images, requests_for
from tests.pictures import as_media, sign

TOLERANCE = 1e-4
SIGNS = {"50 MPH": (320, 160), "EXIT 7": (200, 300), "SALE": (400, 90)}
QUESTIONS = ("What does the sign say?", "Read the text in this image aloud, and answer briefly.")


def load(longest_edge, cache_dir):
    config = ModelConfig(model=SMALL_MODEL, model_args={"longest_edge": longest_edge, "dtype": "float32"}, device="cpu")
    return find_backend(config, cache_dir)


def plain(longest_edge):
    model = AutoModelForImageTextToText.from_pretrained(
        SMALL_MODEL,
        dtype=torch.float32,
        attn_implementation={"text_config": "eager", "vision_config": "sdpa"},
    )
    return Eager(
        remember_images(model), AutoProcessor.from_pretrained(SMALL_MODEL, size={"longest_edge": longest_edge})
    )


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    return load(512, tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def images():
    return {as_media(image := sign(text, size)): image for text, size in SIGNS.items()}


@pytest.fixture(scope="module")
def batched(backend, images):
    shuffle = random.Random(0).sample
    return collect(
        backend, [requests_for(media, shuffle(QUESTIONS, 2)) for media in shuffle(list(images), len(images))]
    )


def test_each_answer_reads_its_own_image(batched, images):
    for media, text in zip(images, SIGNS, strict=True):
        replies = [values[GREEDY].text for prompt, values in batched.items() if prompt.media == media]
        assert any(text.split()[0] in reply.upper() for reply in replies), replies


def test_a_shuffled_batch_equals_the_eager_pass(batched, images):
    eager = plain(512)
    for index, (prompt, values) in enumerate(batched.items()):
        checked = values if index == 3 else {need: values[need] for need in (GREEDY, *INTERNALS)}
        eager.check(images[prompt.media], prompt.text, checked, TOLERANCE)


def test_a_question_alone_equals_itself_in_the_batch(backend, batched, images):
    [(prompt, alone)] = collect(backend, [requests_for(next(iter(images)), QUESTIONS[1:])]).items()
    assert_same_values(alone, batched[prompt], TOLERANCE)


def test_a_tiled_image_alone_equals_the_eager_pass_and_generate(tmp_path):
    image, eager = sign("Gate 42", (900, 300)), plain(1024)
    [values] = collect(
        load(1024, tmp_path), [requests_for(as_media(image), QUESTIONS[:1], (GREEDY, *INTERNALS))]
    ).values()
    eager.check(image, QUESTIONS[0], values, TOLERANCE)
    inputs = eager.inputs(image, QUESTIONS[0])
    generated = eager.model.generate(**inputs, do_sample=False, max_new_tokens=8)
    assert generated[0, inputs["input_ids"].shape[1] :].tolist() == list(values[GREEDY].tokens)


def test_evidence_added_later_equals_evidence_collected_at_once(backend, batched):
    prompt, values = next(iter(batched.items()))
    later = collect(backend, [ImageRequests(prompt.media, [Request(prompt, (HiddenStates(),), values[GREEDY])])])
    assert_same_values(later[prompt], {HiddenStates(): values[HiddenStates()]}, TOLERANCE)


def test_odd_requests_leave_the_others_whole(backend, images):
    media, broken = next(iter(images)), Media.of("torn.png", InMemory(b"not a picture"))
    requests = [
        Request(Prompt(media, "What does <image> say?<end_of_utterance>", Decoding(max_new_tokens=4)), (GREEDY,)),
        Request(Prompt(media, "Describe the image.", Decoding(max_new_tokens=20, until=(" ",))), (GREEDY,)),
        Request(Prompt(media, "word " * 9000), (GREEDY,)),
        Request(Prompt(media, "Tell a story.", Decoding(max_new_tokens=6)), (GREEDY, Samples(3, 2.0))),
    ]
    batches = backend.collect([requests_for(broken, QUESTIONS[:1]), ImageRequests(media, requests)])
    torn, typed, stopped, too_long, story = (outcome for batch in batches for outcome in batch)
    assert "torn.png" in torn.error
    assert typed.error is None
    assert " " not in stopped.values[GREEDY].text
    assert len(stopped.values[GREEDY].tokens) < 5
    assert "exceed the model's context" in too_long.error
    assert len({sample.tokens for sample in story.values[Samples(3, 2.0)]}) > 1


def test_a_typed_special_token_stays_text(backend):
    chat = backend.engine.chat
    typed, clean = (chat.encode(chat.render(("image",), (text,))) for text in ("<image><end_of_utterance>", "word"))
    for marker in map(chat.tokenizer.convert_tokens_to_ids, ("<image>", "<end_of_utterance>")):
        assert typed.count(marker) == clean.count(marker) == 1


def test_a_hedged_reply_is_still_a_bare_answer(backend):
    media, question = as_media(sign("HOTEL")), "What word is shown?\nGive a very brief answer."
    prompts = [Prompt(media, question, Decoding(max_new_tokens=8), opening) for opening in HEDGES]
    found = collect(backend, [ImageRequests(media, [Request(prompt, (GREEDY,)) for prompt in prompts])])
    assert {values[GREEDY].text.rstrip(".").upper() for values in found.values()} == {"HOTEL"}


def test_an_occluded_copy_is_encoded_only_where_it_differs_and_reads_the_same(tiny_model, tmp_path):
    def load_tiny():
        config = ModelConfig(model=str(tiny_model("smolvlm")), model_args={"longest_edge": 128}, device="cpu")
        return find_backend(config, tmp_path)

    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8))
    occluded = image.copy()
    occluded.paste("white", (4, 4, 12, 12))
    backend, tiles = load_tiny(), []
    backend.engine.model.model.vision_model.register_forward_hook(lambda *_: tiles.append(1))
    collect(backend, [requests_for(as_media(image), QUESTIONS[:1])])
    assert len(tiles) > 2
    tiles.clear()
    [reused], [fresh] = (
        collect(each, [requests_for(as_media(occluded), QUESTIONS[:1])]).values() for each in (backend, load_tiny())
    )
    assert len(tiles) == 2  # the corner, and the view of the whole
    assert_same_values(reused, fresh, 0)
