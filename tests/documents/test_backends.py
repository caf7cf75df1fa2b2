"""What the three backends have in common."""

import copy
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
import transformers as hf

from harness.core.candidates import Candidates, WordDistances
from harness.core.errors import HarnessError
from harness.core.evidence import (
    FollowUp,
    HiddenStates,
    ImageSimilarity,
    PreviousTokenAttention,
    Reprompt,
    Samples,
    TokenEntropies,
    VisualAttention,
)
from harness.core.example import Box
from harness.core.media import InMemory, Media
from harness.core.needs import GREEDY, Capture
from harness.models import ImageRequests, ModelConfig, Request, find_backend
from tests.documents.pages import KINDS, PROMPT, WORDS, ask, values
from tests.documents.tiny import save
from tests.pictures import as_media, sign

each_kind = pytest.mark.parametrize("kind", KINDS)


def logprobs(backend, **changes):
    return np.array(values(backend, **changes)[GREEDY].logprobs[:2])


@pytest.mark.parametrize("kind", ["udop", "layoutlmv3"])
def test_moving_the_boxes_changes_the_output(kind, backend):
    """The boxes stay over the same patches, so only their coordinates differ."""
    model = backend(kind)
    moved = tuple(word._replace(box=Box(*(side + 0.02 for side in word.box))) for word in WORDS)
    assert np.array_equal(logprobs(model), logprobs(model))
    assert np.abs(logprobs(model, words=moved) - logprobs(model)).max() > 1e-3


@each_kind
def test_the_image_and_question_matter_and_the_instruction_does_not(kind, backend):
    model = backend(kind)
    usual = logprobs(model)
    assert not np.allclose(logprobs(model, media=as_media(sign("other", (120, 160)))), usual, atol=1e-5, rtol=0)
    assert not np.allclose(logprobs(model, text="Which shop?"), usual, atol=1e-5, rtol=0)
    assert np.array_equal(logprobs(model, text=PROMPT.bare_question, instruction=""), usual)


@each_kind
def test_the_encoder_runs_once_and_questions_do_not_affect_each_other(kind, backend):
    model, passes = backend(kind), []
    inner = model.engine.model
    (inner.layoutlmv3 if kind == "layoutlmv3" else inner.encoder).register_forward_hook(lambda *_: passes.append(1))
    needs = (GREEDY, Samples(3), Candidates(3), HiddenStates())
    requests = [
        Request(replace(PROMPT, text=text), needs, timed=(HiddenStates(),)) for text in ("Which shop?", PROMPT.text)
    ]
    [[_, second]] = model.collect([ImageRequests(PROMPT.media, requests)])
    assert len(passes) == (1 if kind == "donut" else 2)
    assert set(second.values) == set(needs)
    assert second.values[Samples(3)] == values(model, Samples(3))[Samples(3)]
    assert second.values[Samples(3)] != values(model, Samples(3), seed=1)[Samples(3)]


@each_kind
def test_a_stored_reply_is_the_one_described(kind, backend):
    model = backend(kind)
    other = values(model, Candidates(4))[Candidates(4)][-1]
    [[outcome]] = model.collect([ImageRequests(PROMPT.media, [Request(PROMPT, (HiddenStates(),), other)])])
    assert list(outcome.values) == [HiddenStates()]
    np.testing.assert_allclose(outcome.values[HiddenStates()][-1], other.state[-1], atol=1e-6)


@each_kind
def test_word_distances_load_no_image(kind, backend):
    broken, need = Media.of("broken.png", InMemory(b"no image")), WordDistances(("9.00", "Tea"), ("9.00", "9.01"))
    [[outcome]] = backend(kind).collect([ImageRequests(broken, [Request(replace(PROMPT, media=broken), (need,))])])
    [[same, near], [far, _]] = outcome.values[need]
    assert same == pytest.approx(0, abs=1e-6)
    assert 0.01 < near < far


def test_costs_are_counted(backend):
    costs = ask(backend("udop"), Samples(1), Samples(3), timed=(Samples(1), Samples(3))).costs
    assert 0 < costs[Samples(1)]["flops"] < costs[Samples(3)]["flops"]


@each_kind
def test_typed_markers_stay_text(kind, backend):
    codec = backend(kind).engine.codec
    markers = {index for token, index in codec.tokenizer.get_added_vocab().items() if token != "<unk>"}
    assert markers.isdisjoint(codec.encode("</s> <s_answer>"))
    if kind != "donut":
        typed = codec.lay_out("</s>?", [WORDS[0]._replace(text="</s>")])["input_ids"][0].tolist()
        assert typed.count(codec.tokenizer.eos_token_id) == (2 if kind == "udop" else 3)


@each_kind
def test_failures_are_per_question(kind, backend):
    model = backend(kind)
    assert "not a video" in ask(model, media=replace(PROMPT.media, video=True)).error
    assert "not an image" in ask(model, media=Media.of("broken.png", InMemory(b"no image"))).error
    with model.engine.model.register_forward_hook(lambda *_: torch.empty(1 << 60, dtype=torch.uint8)):
        assert "out of memory" in ask(model).error
    assert ask(model).error is None
    with torch.no_grad():
        model.engine.model.get_input_embeddings().weight.fill_(torch.nan)
    assert "overflowed" in ask(model, Candidates(2)).error


@each_kind
def test_it_runs_in_bfloat16(kind, backend):
    found = values(backend(kind, dtype="bfloat16"), Candidates(1), HiddenStates())
    assert found[HiddenStates()].dtype == found[Candidates(1)][0].attention.dtype == np.float32


@dataclass(frozen=True)
class Novel(Capture):
    requires = {"a capability that no backend has heard of"}


@pytest.mark.parametrize(
    ("kind", "served"),
    [
        ("donut", [PreviousTokenAttention()]),
        ("udop", [PreviousTokenAttention(), VisualAttention()]),
        ("layoutlmv3", [VisualAttention(), ImageSimilarity()]),
    ],
)
def test_refusals(kind, served, backend):
    model = backend(kind)
    asked = [PreviousTokenAttention(), VisualAttention(), ImageSimilarity(), FollowUp("?", ()), Reprompt("!"), Novel()]
    assert [need for need in asked if model.refusal(need) is None] == served
    assert model.refusal(TokenEntropies()) is None


@pytest.mark.parametrize(
    ("kind", "option", "message"),
    [
        ("layoutlmv3", hf.LayoutLMv3Model, "no trained question-answering head"),
        ("udop", hf.UdopEncoderModel, "lacks the weights decoder"),
        ("donut", ["<s_cord-v2>"], "lacks the token <s_docvqa>"),
    ],
)
def test_a_checkpoint_that_cannot_answer_is_refused(kind, option, message, backend, tmp_path):
    model = backend(kind, pretrained=str(save(kind, tmp_path / "base", option)))
    with pytest.raises(HarnessError, match=message):
        model.collect([])


@each_kind
def test_a_checkpoint_without_its_tokenizer_is_refused(kind, backend, tmp_path):
    for file in save(kind, tmp_path / "bare").glob("tokenizer*"):
        file.unlink()
    with pytest.raises(HarnessError, match=r"(its|backend) tokenizer"):
        backend(kind, pretrained=str(tmp_path / "bare")).collect([])


@each_kind
def test_every_way_to_name_it_gives_the_same_backend(kind, backend, checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(checkpoint(kind).parent)  # flags hold no absolute path
    folder, own = str(checkpoint(kind)), {} if kind == "donut" else {"ocr_language": "deu"}
    model = backend(kind, **own)
    choices = [{"model": folder, "model_args": own}, {"model_args": {"pretrained": folder, **own}}, model.flags()]
    for config in choices:
        assert find_backend(ModelConfig(**config, device="cpu"), tmp_path).settings() == model.settings()
    assert own.items() <= model.settings().items()
    assert "reader" not in vars(model)
    assert values(copy.deepcopy(model)) == values(model)
    model.close()
    assert "reader" not in vars(model)


def test_the_checkpoint_must_be_named_and_fit(backend, checkpoint):
    with pytest.raises(HarnessError, match="no default checkpoint"):
        backend("layoutlmv3", pretrained=None)
    with pytest.raises(HarnessError, match="is of type udop"):
        backend("donut", pretrained=str(checkpoint("udop")))
