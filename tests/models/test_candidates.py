"""Candidates, forced replies, attention maps, word distances and costs, against plain transformers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.optimize import linear_sum_assignment

from harness.core.candidates import Candidates, ForcedState, WordDistances
from harness.core.evidence import AttentionMap, HiddenStates, Samples, VisualAttention, attention_map
from harness.core.example import Decoding, Prompt
from harness.core.media import InMemory, Media
from harness.core.needs import GREEDY
from harness.models import ImageRequests, Request
from harness.models.hf.capture import arguments_reaching, grid_boxes
from harness.models.runtime import measure
from tests.models.reference import VERDICT, assert_close, collect, requests_for
from tests.pictures import as_media, sign

PICTURE, QUESTION = sign("Gate 4", (112, 56)), "What is written?"
AT_DEPTHS = [1, 1, 2]  # of three layers


def values_of(backend, *needs):
    [values] = collect(backend, [requests_for(as_media(PICTURE), [QUESTION], (GREEDY, *needs))]).values()
    return values


@pytest.mark.parametrize("family", ["idefics3", "qwen3_vl", "gemma3", "llava"])
def test_candidates_and_forced_replies_equal_the_eager_pass(load, family, device):
    backend, eager = load(family, "float32", device)
    values = values_of(backend, Candidates(3), Samples(3), ForcedState("Gate 4"))
    candidates, inputs = values[Candidates(3)], eager.inputs(PICTURE, QUESTION)
    assert [each.tokens for each in candidates] == [each.tokens for each in (values[GREEDY], *values[Samples(3)])]
    for candidate in candidates:
        seen = eager.internals(inputs, *eager.check_reply(inputs, candidate, 1e-5, greedy=False))
        assert_close(candidate.state, seen[HiddenStates()][AT_DEPTHS], 1e-5, "state")
        assert (candidate.attention is None) == (family == "llava")
    tokens = eager.processor.tokenizer.encode("Gate 4<end>", add_special_tokens=False)
    seen = eager.internals(inputs, *eager.forward(inputs, tokens)[1:])
    assert_close(values[ForcedState("Gate 4")], seen[HiddenStates()][AT_DEPTHS], 1e-5, "forced state")


def test_a_sample_that_repeats_the_answer_is_no_new_candidate(load, monkeypatch):
    monkeypatch.setattr("harness.models.runtime._sample", lambda _, logprobs: logprobs.argmax(-1))
    assert len(values_of(load("idefics3")[0], Candidates())[Candidates()]) == 1


@pytest.mark.parametrize("family", ["smolvlm", "qwen2_5_vl", "qwen3_vl", "gemma3"])
def test_each_image_token_lies_over_the_pixels_that_move_it(load, family):
    backend, _ = load(family)
    runner, model, picture = backend.engine.runner, backend.engine.model, Image.new("RGB", (128, 96), "white")

    def features(image):
        prefix = runner.prepare(as_media(image))
        given = arguments_reaching(runner.decoder, lambda: model(**prefix.inputs))
        return prefix.boxes, given["inputs_embeds"][0, prefix.is_image]

    boxes, before = features(picture)
    for x, y in ((0.9, 0.1), (0.1, 0.9), (0.7, 0.9)):
        marked = picture.copy()
        marked.paste("red", [round(edge) for edge in (128 * x - 5, 96 * y - 5, 128 * x + 5, 96 * y + 5)])
        left, top, right, bottom = boxes[(features(marked)[1] - before).norm(dim=1).argmax()]
        assert left < x < right
        assert top < y < bottom
    values = values_of(backend, AttentionMap(), VisualAttention())
    tokens = len(runner.prepare(as_media(PICTURE)).boxes)
    assert values[AttentionMap()].sum() == pytest.approx(tokens * values[VisualAttention()].mean(), rel=1e-4)


def test_a_tokens_attention_is_spread_over_its_box():
    found = attention_map([0, 0.5, 0, 0, 0.25], np.concatenate([grid_boxes(2, 2), grid_boxes(1, 1)]))
    expected = np.full((64, 64), 0.25 / 4096)
    expected[:32, 32:] += 0.5 / 1024
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("family", ["idefics3", "llava"])
def test_an_opening_is_read_but_is_no_part_of_the_reply_or_its_states(load, family):
    backend, eager = load(family)
    prompt = Prompt(as_media(PICTURE), QUESTION, Decoding(max_new_tokens=5), opening="Maybe")
    [values] = collect(
        backend, [ImageRequests(prompt.media, [Request(prompt, (GREEDY, HiddenStates(), VERDICT))])]
    ).values()
    inputs, reply = eager.inputs(PICTURE, QUESTION), values[GREEDY]
    opening = eager.processor.tokenizer.encode("Maybe", add_special_tokens=False)
    logprobs, states, _ = eager.forward(inputs, [*opening, *reply.tokens])
    assert list(reply.tokens) == logprobs[len(opening) : -1].argmax(-1).tolist()
    assert_close(values[HiddenStates()], states[:, -len(reply.tokens) :].mean(1), 1e-5, "states")
    second = eager.inputs(PICTURE, QUESTION, reply.text, VERDICT.prompt)
    assert_close(values[VERDICT], eager.follow_up(second, VERDICT), 1e-5, "follow-up")


def test_word_distances_equal_the_best_assignment_and_read_no_image(load):
    backend, eager = load("idefics3")
    need = WordDistances(("cat", "act", "cccaaattt", ""), ("cat", "dog"))
    [values] = collect(backend, [requests_for(Media.of("none.png", InMemory(b"")), ["?"], (need,))]).values()
    table = torch.nn.functional.normalize(eager.model.get_input_embeddings().weight.detach(), dim=1)
    costs = torch.cdist(*(table[eager.processor.tokenizer.encode(word)] for word in ("cat", "dog"))).numpy()
    apart = costs[linear_sum_assignment(costs)].mean()
    np.testing.assert_allclose(values[need], [[0, apart]] * 3 + [[2, 2]], atol=1e-5)


def test_measuring_counts_a_products_arithmetic_and_memory():
    left, right = torch.ones(8, 16), torch.ones(16, 4)
    found = measure(lambda: [(left @ right).sum() for _ in range(3)], "cpu")
    assert found["flops"] == 3 * 2 * 8 * 16 * 4
    assert found["peak_bytes"] == 8 * 4 * 4 + 3 * 4  # one product at a time, and the three sums


def test_a_cost_is_that_of_its_need_alone_and_changes_no_evidence(load, device):
    backend, _ = load("idefics3", "float32", device)
    timed, image = (HiddenStates(), Samples(1), Samples(8)), requests_for(as_media(PICTURE), [QUESTION], (GREEDY,))
    request = replace(image.requests[0], needs=(GREEDY, *timed), timed=timed)
    [[outcome]] = backend.collect([replace(image, requests=[request])])
    values, (states, one, eight) = outcome.values, (outcome.costs[need]["flops"] for need in timed)
    weights = sum(each.numel() for each in backend.engine.runner.decoder.layers.parameters() if each.ndim == 2)
    assert 1 <= states / (2 * weights * (1 + len(values[GREEDY].tokens))) < 1.5
    assert 4 * one < eight
    np.testing.assert_allclose(values[HiddenStates()], values_of(backend, HiddenStates())[HiddenStates()], atol=1e-5)
