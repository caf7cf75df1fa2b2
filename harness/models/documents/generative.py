"""Donut and UDOP, whose decoders write a reply, token by token, from an encoder's view of the page."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import (
    DonutProcessor,
    DynamicCache,
    EncoderDecoderCache,
    UdopForConditionalGeneration,
    UdopProcessor,
    VisionEncoderDecoderModel,
)

from harness.core.calls import Features, Hooks, Reply
from harness.core.errors import HarnessError, QuestionError
from harness.core.example import Decoding
from harness.core.pictures import MAX_IMAGE_PIXELS
from harness.models.checkpoint import LocalBackend
from harness.models.decoding import SequenceState
from harness.models.documents.ocr import Tesseract
from harness.models.documents.reader import BOX_SCALE, EncodedQuestion, Reader, TextCodec, Tokens
from harness.models.hf.capture import Recorder, block_outputs, grid_boxes
from harness.models.requests import Request
from harness.models.runtime import advance

BEFORE_QUESTION = ("<s_docvqa>", "<s_question>")
AFTER_QUESTION = ("</s_question>", "<s_answer>")
AFTER_ANSWER = "</s_answer>"
UDOP_TASK = "Question answering. "


@dataclass(frozen=True)
class Encoded:
    output: Any
    """The encoder's."""
    on_page: Tensor
    """A flag per position: whether it is a word or a patch."""
    boxes: Features
    """Of those that are."""
    cache: DynamicCache = field(default_factory=DynamicCache)
    """Cross-attention's keys and values. The first reply fills it, and all others share it."""


@dataclass(frozen=True)
class Generation(EncodedQuestion):
    model: Any
    blocks: Sequence[nn.Module]
    """The decoder's."""
    codec: TextCodec
    encoded: Encoded
    prompt: Tokens
    """What the decoder is given before the reply."""
    decoding: Decoding

    def reply(self, temperature: float = 0, seed: int = 0) -> Reply:
        sequence, cache = SequenceState(self.codec, self.decoding, temperature, seed), self._new_cache()
        while not sequence.done:
            advance([sequence], self._step(sequence.tokens[-1:] or self.prompt, cache).logits[:, -1], [0])
        return sequence.reply()

    def force(self, text: str) -> Tokens:
        return self.codec.as_reply(text, self.decoding.max_new_tokens)

    def observe(self, tokens: Tokens, captures: Sequence[Hooks]) -> Recorder:
        """The recorder's prompt is the encoder's positions, then the decoder's prompt."""
        recorder, first = Recorder(captures, self.encoded.boxes), len(self.prompt) - 1
        with block_outputs(self.blocks, lambda n, states: recorder.see_states(n, len(self.blocks), states[first:])):
            output = self._step(self.prompt + tokens, self._new_cache(), output_attentions=recorder.wants_attention)
        if recorder.wants_attention:
            on_page = nn.functional.pad(self.encoded.on_page, (0, len(self.prompt)))
            for layer, both in enumerate(zip(output.cross_attentions, output.decoder_attentions, strict=True)):
                recorder.see_attention(layer, len(self.blocks), [torch.cat(both, dim=-1)[0, :, first:]].copy, on_page)
        if recorder.wants_logits:
            recorder.see_logits(output.logits[0, first:-1])
        return recorder

    def _new_cache(self) -> EncoderDecoderCache:
        return EncoderDecoderCache(DynamicCache(), self.encoded.cache)

    def _step(self, tokens: Sequence[int], cache: EncoderDecoderCache, **options: Any) -> Any:
        ids = torch.tensor([tokens], device=self.model.device)
        return self.model(
            encoder_outputs=self.encoded.output, decoder_input_ids=ids, cache=cache, use_cache=True, **options
        )


class DonutCodec(TextCodec):
    def decode(self, tokens: Sequence[int], *, markers: bool = False) -> str:
        """Donut says yes and no with tokens of their own."""
        text = re.sub(r"<(yes|no)/>", r"\1", super().decode(tokens, markers=True))
        return text if markers else self._markers.sub("", text)


class Donut(Reader):
    """It reads the pixels alone. The question is its decoder's prompt, so an image is encoded once."""

    architecture, processor_class = VisionEncoderDecoderModel, DonutProcessor

    def __init__(self, backend: LocalBackend) -> None:
        super().__init__(backend)
        parts = (self.model.config.encoder.model_type, self.model.config.decoder.model_type)
        if parts != ("donut-swin", "mbart"):
            raise HarnessError(f"{backend.name} is no Donut: it joins {parts[0]} to {parts[1]}")

    def make_codec(self) -> TextCodec:
        known = self.processor.tokenizer.get_vocab()
        if missing := [token for token in (*BEFORE_QUESTION, *AFTER_QUESTION, AFTER_ANSWER) if token not in known]:
            raise HarnessError(
                f"{self.backend.name} lacks the token {missing[0]}, so it was not trained to answer questions; "
                "name a Donut that is fine-tuned on DocVQA"
            )
        return DonutCodec(self.processor, self.backend, [known[AFTER_ANSWER]])

    def open(self, image: Image.Image, name: str) -> Encoded:
        size = self.processor.image_processor.size
        # The processor first scales the shorter side up to the canvas's.
        if min(size["height"], size["width"]) ** 2 * max(image.size) / min(image.size) > MAX_IMAGE_PIXELS:
            raise QuestionError(f"{name}: too long and narrow for Donut's processor")
        pixels = self.pixels(image, name)
        boxes = self._boxes(image, self.pixels(image, name, do_pad=False).shape[2:], pixels.shape[2:])
        return Encoded(self.model.encoder(pixel_values=pixels), torch.ones(len(boxes), dtype=torch.bool), boxes)

    def read(self, page: Encoded, request: Request) -> Generation:
        ids, decoding = self.codec.tokenizer.convert_tokens_to_ids, request.prompt.decoding
        question = self.codec.encode(request.prompt.bare_question.lower())  # as its authors ask it
        prompt = (*map(ids, BEFORE_QUESTION), *question, *map(ids, AFTER_QUESTION))
        positions = self.model.config.decoder.max_position_embeddings
        if len(prompt) >= positions:
            raise QuestionError(f"{request.prompt.media.name}: the question fills all {positions} of Donut's positions")
        fitting = decoding.model_copy(update={"max_new_tokens": min(decoding.max_new_tokens, positions - len(prompt))})
        return Generation(self.model, self.model.decoder.model.decoder.layers, self.codec, page, prompt, fitting)

    def _boxes(self, image: Image.Image, scaled: Sequence[int], canvas: Sequence[int]) -> Features:
        """The image is `scaled`, maybe turned, and centred on `canvas`. Cells in the margin lie outside 0 to 1."""
        swin, processor = self.model.config.encoder, self.processor.image_processor
        cell = swin.patch_size * 2 ** (len(swin.depths) - 1)
        rows, columns = (math.ceil(side / cell) for side in canvas)
        (height, width), (top, left) = scaled, ((full - own) // 2 for full, own in zip(canvas, scaled, strict=True))
        frame = (-left / width, -top / height, (columns * cell - left) / width, (rows * cell - top) / height)
        boxes = grid_boxes(rows, columns, frame)
        crosswise = (image.width - image.height) * (processor.size["width"] - processor.size["height"]) < 0
        if processor.do_align_long_axis and crosswise:  # it was turned clockwise
            return np.stack([boxes[:, 1], 1 - boxes[:, 2], boxes[:, 3], 1 - boxes[:, 0]], axis=1)
        return boxes


class Udop(Reader):
    """It encodes the question, the words and the pixels together."""

    architecture, processor_class = UdopForConditionalGeneration, UdopProcessor

    def __init__(self, backend: LocalBackend, ocr: Tesseract | None, max_input_tokens: int) -> None:
        super().__init__(backend, ocr)
        self.limit = max_input_tokens

    def read(self, page: Tensor, request: Request) -> Generation:
        prompt, limit = request.prompt, self.limit
        text = self.codec.lay_out(UDOP_TASK + prompt.bare_question, self.words(prompt))
        if (length := text["input_ids"].shape[1]) > limit:
            raise QuestionError(
                f"{prompt.media.name}: the question and words are {length:,} tokens, over the limit of {limit:,}; "
                "raise --model_args max_input_tokens"
            )
        start = (self.model.config.pad_token_id,)  # as in T5
        encoded = self._encode(page, text)
        return Generation(self.model, self.model.decoder.block, self.codec, encoded, start, prompt.decoding)

    def _encode(self, pixels: Tensor, text: Any) -> Encoded:
        """The encoder merges each patch that lies under a word into that word, and pads its output in their place."""
        encoder, text, boxes = self.model.encoder, text.to(pixels.device), []
        with encoder.cell_2d_embedding.register_forward_pre_hook(lambda _, inputs: boxes.append(inputs[0][0])):
            output = encoder(
                input_ids=text["input_ids"],
                attention_mask=torch.ones_like(text["input_ids"]),
                bbox=text["bbox"] / BOX_SCALE,  # the model clips boxes to 1, which thousandths would all reach
                pixel_values=pixels,
            )
        length = int(output.attention_mask.sum())
        unpadded = type(output)(output.last_hidden_state[:, :length], output.attention_mask[:, :length])
        is_word = [part == 1 for part in text.sequence_ids()]
        on_page = torch.tensor(is_word + [True] * (length - len(is_word)))
        return Encoded(unpadded, on_page, boxes[0][:length].cpu().float()[on_page].numpy())
