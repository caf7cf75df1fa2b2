"""Donut and UDOP against plain transformers: its processors, `generate`, and one uncached pass."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
import torch
import transformers as hf
from numpy.testing import assert_allclose
from PIL import Image

from harness.core.candidates import Candidates, ForcedState
from harness.core.evidence import (
    AttentionMap,
    FirstTokenAttention,
    HiddenStates,
    PreviousTokenAttention,
    PromptAttention,
    PromptState,
    Samples,
    TokenStates,
    TopLogprobs,
    VisualAttention,
    attention_map,
)
from harness.core.example import Decoding
from harness.core.needs import GREEDY
from harness.models.hf.capture import grid_boxes
from tests.documents.pages import IMAGE, QUESTION, TEXTS, THOUSANDTHS, ask, values
from tests.documents.tiny import DONUT_POSITIONS
from tests.pictures import as_media

CLOSE = {"atol": 2e-5, "rtol": 1e-4}


@dataclass
class Plain:
    model: Any
    tokenizer: Any
    inputs: dict
    prompt: list
    ends: list
    last_norm: Any

    def greedy(self):
        output = self.model.generate(
            **self.inputs,
            decoder_input_ids=torch.tensor([self.prompt]),
            decoder_start_token_id=self.prompt[0],
            eos_token_id=self.ends,
            max_new_tokens=5,
            do_sample=False,
        )
        return tuple(output[0, len(self.prompt) :].tolist())

    @torch.no_grad()
    def read(self, tokens):
        """Each step's log-probabilities, each block's states from the prompt's last token on, and the output."""
        last, first = [], len(self.prompt) - 1
        with self.last_norm.register_forward_pre_hook(lambda _, inputs: last.append(inputs[0])):
            output = self.model(
                **self.inputs,
                decoder_input_ids=torch.tensor([[*self.prompt, *tokens]]),
                output_attentions=True,
                output_hidden_states=True,
                use_cache=False,
            )
        states = torch.cat([*output.decoder_hidden_states[1:-1], *last])[:, first:]
        return output.logits[0, first:-1].log_softmax(-1), states, output


def plain(kind, folder):
    if kind == "donut":
        model = hf.VisionEncoderDecoderModel.from_pretrained(folder, attn_implementation="eager")
        processor = hf.DonutProcessor.from_pretrained(folder)
        tokenizer, text = processor.tokenizer, "<s_docvqa><s_question>what is the total?</s_question><s_answer>"
        inputs = {"pixel_values": processor(IMAGE, return_tensors="pt").pixel_values}
        ends = tokenizer.convert_tokens_to_ids(["</s_answer>", "</s>"])
        prompt = tokenizer(text, add_special_tokens=False).input_ids
        return Plain(model, tokenizer, inputs, prompt, ends, model.decoder.model.decoder.layer_norm)
    model = hf.UdopForConditionalGeneration.from_pretrained(folder, attn_implementation="eager")
    processor = hf.UdopProcessor.from_pretrained(folder, apply_ocr=False)
    text = f"Question answering. {QUESTION}"
    inputs = dict(processor(IMAGE, text, text_pair=TEXTS, boxes=THOUSANDTHS, return_tensors="pt"))
    inputs["bbox"] = inputs["bbox"] / 1000
    return Plain(model, processor.tokenizer, inputs, [0], [1], model.decoder.final_layer_norm)


@pytest.mark.parametrize("kind", ["donut", "udop"])
def test_replies_and_states_equal_plain_transformers(kind, backend, checkpoint):
    reference = plain(kind, checkpoint(kind))
    found = values(backend(kind), Samples(3), Candidates(3), HiddenStates(), PromptState(), ForcedState("9.0"))
    greedy, samples = found[GREEDY], found[Samples(3)]
    assert greedy.tokens == reference.greedy()
    assert greedy.text == reference.tokenizer.decode(greedy.tokens, skip_special_tokens=True).strip()
    assert [each.tokens for each in found[Candidates(3)]] == [each.tokens for each in (greedy, *samples)]
    for candidate in found[Candidates(3)]:
        logs, states, _ = reference.read(candidate.tokens)
        assert_allclose(candidate.logprobs, logs[range(len(logs)), candidate.tokens], **CLOSE)
        assert_allclose(candidate.entropies, -(logs.exp() * logs).sum(-1), **CLOSE)
        assert_allclose(candidate.state, states[[1, 1, 2], 1:].mean(1), **CLOSE)

    _, states, _ = reference.read(greedy.tokens)
    assert_allclose(found[HiddenStates()], states[:, 1:].mean(1), **CLOSE)
    assert_allclose(found[PromptState()], states[-1:, 0], **CLOSE)
    _, states, _ = reference.read([*reference.tokenizer.convert_tokens_to_ids(list("▁9.0")), reference.ends[0]])
    assert_allclose(found[ForcedState("9.0")], states[[1, 1, 2], 1:].mean(1), **CLOSE)


@pytest.mark.parametrize("kind", ["donut", "udop"])
def test_top_logprobs_and_token_states_equal_plain_transformers(kind, backend, checkpoint):
    found = values(backend(kind), TopLogprobs(4), TokenStates((0.3, 1.0)))
    logs, states, _ = plain(kind, checkpoint(kind)).read(found[GREEDY].tokens)
    assert_allclose(found[TopLogprobs(4)], logs.sort(descending=True).values[:, :4], **CLOSE)
    assert_allclose(found[TokenStates((0.3, 1.0))], states[[0, 2], 1:].transpose(0, 1), **CLOSE)


def attentions(reference, tokens):
    """Cross-attention and self-attention, each [layers, heads, rows, positions]."""
    output = reference.read(tokens)[2]
    return torch.cat(output.cross_attentions), torch.cat(output.decoder_attentions)


def test_donuts_attention_equals_plain_transformers(backend, checkpoint):
    found = values(backend("donut"), PromptAttention(1000), PreviousTokenAttention(), AttentionMap())
    reference = plain("donut", checkpoint("donut"))
    across, within = attentions(reference, found[GREEDY].tokens)
    start = len(reference.prompt)
    to_prompt = torch.cat([across, within[..., :start]], -1)[:, :, start:].mean(2)
    assert_allclose(found[PromptAttention(1000)], to_prompt.permute(2, 0, 1), **CLOSE)
    previous = [within[:, :, row, row - 1] for row in range(start, within.shape[2])]
    assert_allclose(found[PreviousTokenAttention()], torch.stack(previous), **CLOSE)
    expected = attention_map(across[:, :, start:].mean((0, 1, 2)), grid_boxes(8, 6))  # the image fills the canvas
    assert_allclose(found[AttentionMap()], expected, atol=1e-7)


def test_udops_attention_equals_plain_transformers(backend, checkpoint):
    needs = (VisualAttention(), FirstTokenAttention(), PreviousTokenAttention(), AttentionMap())
    found, reference = values(backend("udop"), *needs), plain("udop", checkpoint("udop"))
    across, within = attentions(reference, found[GREEDY].tokens)
    first_end, second_end = (reference.inputs["input_ids"][0] == 1).nonzero()[:, 0].tolist()
    # The question's tokens take the first patch, the end tokens the last, and each word the one under its centre.
    taken = {0, 15, *((top + bottom) // 500 * 4 + (left + right) // 500 for left, top, right, bottom in THOUSANDTHS)}
    left_over = [patch for patch in range(16) if patch not in taken]
    page = across[..., [*range(first_end + 1, second_end), *range(second_end + 1, second_end + 1 + len(left_over))]]
    assert_allclose(found[VisualAttention()], page[:, :, 1:].mean((2, 3)), **CLOSE)
    assert_allclose(found[FirstTokenAttention()], page[:, :, 0].sum(-1), **CLOSE)
    assert_allclose(found[PreviousTokenAttention()], within.diagonal(-1, 2, 3).permute(2, 0, 1), **CLOSE)
    boxes = np.concatenate([reference.inputs["bbox"][0, first_end + 1 : second_end], grid_boxes(4, 4)[left_over]])
    assert_allclose(found[AttentionMap()], attention_map(page[:, :, 1:].mean((0, 1, 2)), boxes), atol=1e-7)


@pytest.mark.parametrize("turn", [False, True])
@pytest.mark.parametrize("size", [(400, 200), (160, 400)])
def test_donuts_cells_lie_where_the_processor_puts_their_pixels(size, turn, backend):
    reader = backend("donut").engine
    reader.processor.image_processor.do_align_long_axis = turn
    image = Image.new("RGB", size)
    image.paste("white", (size[0] // 2, 0, size[0], size[1] // 2))
    pixels = reader.pixels(image, "")[0, 0]
    bright = torch.nn.functional.avg_pool2d((pixels > 0).float()[None], 8).flatten()
    left, top, right, bottom = reader.open(image, "").boxes.T
    covered = (right.clip(0.5, 1) - left.clip(0.5, 1)) * (bottom.clip(0, 0.5) - top.clip(0, 0.5))
    assert_allclose(covered / ((right - left) * (bottom - top)), bright, atol=0.13)


def test_donut_stops_at_the_answers_end_and_says_yes_in_words(backend):
    donut = backend("donut")
    reader = donut.engine
    script = iter(tokens := reader.codec.tokenizer.convert_tokens_to_ids(["<yes/>", "</s_answer>"]))
    reader.model.decoder.lm_head.register_forward_hook(
        lambda _, __, logits: logits.index_fill(-1, torch.tensor(next(script)), 50)
    )
    reply = values(donut)[GREEDY]
    assert (reply.text, reply.tokens, reply.truncated) == ("yes", tuple(tokens), False)


def test_donuts_reply_is_cut_where_its_positions_end(backend):
    donut, question = backend("donut"), "x" * (DONUT_POSITIONS - 7)
    reply = values(donut, HiddenStates(), text=question, decoding=Decoding())[GREEDY]
    assert (len(reply.tokens), reply.truncated) == (2, True)
    assert "fills all 48" in ask(donut, text=question + "xx").error
    assert "long and narrow" in ask(donut, media=as_media(Image.new("RGB", (1, 50_000)))).error


def test_udop_fails_a_page_that_is_over_its_limit(backend):
    assert "raise --model_args max_input_tokens" in ask(backend("udop", max_input_tokens=50)).error


def test_donuts_evidence_is_kept_apart_from_that_of_a_question_as_typed(backend):
    assert backend("donut").identity()["question"] == "lower case"
    assert "question" not in backend("udop").identity()
