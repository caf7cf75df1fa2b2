"""LayoutLMv3 against plain transformers."""

from collections import Counter

import numpy as np
import pytest
import torch
import transformers as hf
from numpy.testing import assert_allclose
from torch.nn.functional import cosine_similarity

from harness.core.candidates import Alternatives, Candidates, ForcedState
from harness.core.evidence import (
    AttentionMap,
    FirstTokenAttention,
    HiddenStates,
    ImageSimilarity,
    PromptAttention,
    PromptState,
    Samples,
    TokenStates,
    TopLogprobs,
    VisualAttention,
    attention_map,
)
from harness.core.example import Box, Word
from harness.core.needs import GREEDY
from harness.models.hf.capture import grid_boxes
from tests.documents.pages import IMAGE, QUESTION, TEXTS, THOUSANDTHS, WORDS, ask, values
from tests.documents.tiny import WINDOW

CLOSE = {"atol": 2e-5, "rtol": 1e-4}


class Plain:
    def __init__(self, folder, texts=TEXTS, boxes=THOUSANDTHS):
        model = hf.LayoutLMv3ForQuestionAnswering.from_pretrained(folder, attn_implementation="eager")
        processor = hf.LayoutLMv3Processor.from_pretrained(folder, apply_ocr=False)
        self.inputs = processor(IMAGE, QUESTION, texts, boxes=boxes, return_tensors="pt")
        with torch.no_grad():
            self.output = model(**self.inputs, output_attentions=True, output_hidden_states=True)
        self.states, self.count = torch.cat(self.output.hidden_states[1:]), len(texts)

    def rows(self, first, last):
        return list(range(self.inputs.word_to_tokens(0, first, 1).start, self.inputs.word_to_tokens(0, last, 1).end))

    def weights(self, longest):
        """P(start) × P(end) of each span."""
        allowed = [0, *self.rows(0, self.count - 1)]
        starts, ends = (
            logits[0].double().exp() / logits[0, allowed].double().exp().sum()
            for logits in (self.output.start_logits, self.output.end_logits)
        )
        return {
            (first, last): float(starts[self.rows(first, first)].sum() * ends[self.rows(last, last)].sum())
            for first in range(self.count)
            for last in range(first, min(first + longest, self.count))
        }


def normalised(weights):
    return {span: weight / sum(weights.values()) for span, weight in weights.items()}


def probabilities(replies):
    return {reply.tokens: np.exp(sum(reply.logprobs)) for reply in replies}


def test_spans_and_their_probabilities_equal_plain_transformers(backend, checkpoint):
    expected = normalised(Plain(checkpoint("layoutlmv3")).weights(3))
    layout = backend("layoutlmv3", max_answer_words=3)
    assert Alternatives(99).served_as(layout.capabilities) == Alternatives(99)
    found = values(layout, Alternatives(99), Samples(1000), Samples(3, 1e-4))
    replies = (found[GREEDY], *found[Alternatives(99)])
    assert [reply.tokens for reply in replies] == sorted(expected, key=expected.get, reverse=True)
    assert probabilities(replies) == pytest.approx(expected, rel=1e-4)
    assert all(reply.text == " ".join(TEXTS[reply.tokens[0] : reply.tokens[1] + 1]) for reply in replies)

    firsts = np.bincount([first for first, _ in expected], list(expected.values()))
    lasts = np.array([share for (first, _), share in expected.items() if first == replies[0].tokens[0]])
    entropies = [-(shares @ np.log(shares)) for shares in (firsts, lasts / lasts.sum())]
    assert_allclose(replies[0].entropies, entropies, **CLOSE)

    drawn = Counter(reply.tokens for reply in found[Samples(1000)])
    assert {span: drawn[span] / 1000 for span in expected} == pytest.approx(expected, abs=0.04)
    assert set(found[Samples(3, 1e-4)]) == {found[GREEDY]}


def test_token_states_are_those_of_the_spans_tokens(backend, checkpoint):
    layout, plain = backend("layoutlmv3"), Plain(checkpoint("layoutlmv3"))
    found = values(layout, TokenStates((0.3, 1.0)))
    expected = plain.states[[0, 2]][:, plain.rows(*found[GREEDY].tokens)]
    assert_allclose(found[TokenStates((0.3, 1.0))], expected.transpose(0, 1), **CLOSE)
    assert "picks a span at once" in layout.refusal(TopLogprobs())


def test_internals_equal_plain_transformers(backend, checkpoint):
    states = (HiddenStates(), PromptState(), ImageSimilarity(), Candidates(2))
    attention = (VisualAttention(), FirstTokenAttention(), PromptAttention(1000), AttentionMap())
    found, plain = values(backend("layoutlmv3"), *states, *attention), Plain(checkpoint("layoutlmv3"))
    rows, words = plain.rows(*found[GREEDY].tokens), plain.rows(0, 5)
    mean = plain.states[:, rows].mean(1)
    assert_allclose(found[HiddenStates()], mean, **CLOSE)
    assert_allclose(found[PromptState()], plain.states[-1:, 0], **CLOSE)
    cosines = cosine_similarity(mean[:, None], plain.states[:, -16:], dim=-1)
    assert_allclose(found[ImageSimilarity()], cosines.amax(1), **CLOSE)
    assert len({candidate.tokens for candidate in found[Candidates(2)]}) == 3
    for candidate in found[Candidates(2)]:
        assert_allclose(candidate.state, plain.states[[1, 1, 2]][:, plain.rows(*candidate.tokens)].mean(1), **CLOSE)

    weights = torch.cat(plain.output.attentions)[:, :, rows]
    page = weights[..., [*words, *range(-16, 0)]]
    assert_allclose(found[PromptAttention(1000)], weights.mean(2).permute(2, 0, 1), **CLOSE)
    assert_allclose(found[VisualAttention()], page.mean((2, 3)), **CLOSE)
    assert_allclose(found[FirstTokenAttention()], page[:, :, 0].sum(-1), **CLOSE)
    boxes = np.concatenate([plain.inputs["bbox"][0, words] / 1000, grid_boxes(4, 4)])
    assert_allclose(found[AttentionMap()], attention_map(page.mean((0, 1, 2)), boxes), atol=1e-7)
    assert_allclose(found[Candidates(2)][0].attention, found[AttentionMap()])


def test_a_forced_text_takes_the_closest_span(backend, checkpoint):
    spans = {"corner  shop": (0, 1), "Total: 9.0O": (4, 5), "$4.5": (3, 3)}
    found, plain = values(backend("layoutlmv3"), *map(ForcedState, spans)), Plain(checkpoint("layoutlmv3"))
    for text, span in spans.items():
        assert_allclose(found[ForcedState(text)], plain.states[[1, 1, 2]][:, plain.rows(*span)].mean(1), **CLOSE)


def test_a_long_page_is_read_in_overlapping_windows(backend, checkpoint):
    texts, boxes = [f"word{n:02}" for n in range(24)], [[100, 40 * n, 500, 40 * n + 30] for n in range(24)]
    words = tuple(Word(text, Box(*np.divide(box, 1000))) for text, box in zip(texts, boxes, strict=True))
    # Ten words fit beside the question, and two must be shared for every span of three to lie in a window.
    windows = {start: Plain(checkpoint("layoutlmv3"), texts[start:][:10], boxes[start:][:10]) for start in (0, 8, 16)}
    best = {}
    for start, plain in windows.items():
        for (first, last), weight in plain.weights(3).items():
            best[start + first, start + last] = max(weight, best.get((start + first, start + last), 0))
    found = values(backend("layoutlmv3", max_answer_words=3), Alternatives(99), ForcedState("word23"), words=words)
    assert len(best) == 24 + 23 + 22
    assert probabilities((found[GREEDY], *found[Alternatives(99)])) == pytest.approx(normalised(best), rel=1e-4)
    expected = windows[16].states[[1, 1, 2]][:, windows[16].rows(7, 7)].mean(1)
    assert_allclose(found[ForcedState("word23")], expected, **CLOSE)


def test_a_word_that_fits_no_window_fails_the_question(backend):
    layout, room = backend("layoutlmv3"), WINDOW - len(f" {QUESTION}") - 4
    assert ask(layout, words=(*WORDS, WORDS[0]._replace(text="x" * (room - 1)))).error is None
    assert "exceed the model's 96 positions" in ask(layout, words=(*WORDS, WORDS[0]._replace(text="x" * room))).error
