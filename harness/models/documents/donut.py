"""Donut reads the pixels alone. The question is its decoder's prompt, so an image is encoded once."""

import math
import re
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from transformers import DonutProcessor, VisionEncoderDecoderModel

from harness.core.calls import Features
from harness.core.errors import HarnessError, QuestionError
from harness.core.pictures import MAX_IMAGE_PIXELS
from harness.models.documents.backend import DocumentBackend
from harness.models.documents.generation import Encoded, Generation
from harness.models.documents.reader import Reader
from harness.models.documents.wording import Wording
from harness.models.grounding import grid_boxes
from harness.models.requests import Request

BEFORE_QUESTION = ("<s_docvqa>", "<s_question>")
AFTER_QUESTION = ("</s_question>", "<s_answer>")
AFTER_ANSWER = "</s_answer>"


class DonutWording(Wording):
    def decode(self, tokens: Sequence[int], *, markers: bool = False) -> str:
        """Donut says yes and no with tokens of their own."""
        text = re.sub(r"<(yes|no)/>", r"\1", super().decode(tokens, markers=True))
        return text if markers else self._markers.sub("", text)


class Donut(Reader):
    architecture, processor_class = VisionEncoderDecoderModel, DonutProcessor

    def __init__(self, backend: DocumentBackend) -> None:
        super().__init__(backend)
        parts = (self.model.config.encoder.model_type, self.model.config.decoder.model_type)
        if parts != ("donut-swin", "mbart"):
            raise HarnessError(f"{backend.name} is no Donut: it joins {parts[0]} to {parts[1]}")

    def make_wording(self) -> Wording:
        known = self.processor.tokenizer.get_vocab()
        if missing := [token for token in (*BEFORE_QUESTION, *AFTER_QUESTION, AFTER_ANSWER) if token not in known]:
            raise HarnessError(
                f"{self.backend.name} lacks the token {missing[0]}, so it was not trained to answer questions; "
                "name a Donut that is fine-tuned on DocVQA"
            )
        return DonutWording(self.processor, self.backend, [known[AFTER_ANSWER]])

    def open(self, image: Image.Image, name: str) -> Encoded:
        size = self.processor.image_processor.size
        # The processor first scales the shorter side up to the canvas's.
        if min(size["height"], size["width"]) ** 2 * max(image.size) / min(image.size) > MAX_IMAGE_PIXELS:
            raise QuestionError(f"{name}: too long and narrow for Donut's processor")
        pixels = self.pixels(image, name)
        boxes = self._boxes(image, self.pixels(image, name, do_pad=False).shape[2:], pixels.shape[2:])
        return Encoded(self.model.encoder(pixel_values=pixels), torch.ones(len(boxes), dtype=torch.bool), boxes)

    def read(self, page: Encoded, request: Request) -> Generation:
        ids, decoding = self.wording.tokenizer.convert_tokens_to_ids, request.prompt.decoding
        question = self.wording.encode(request.prompt.bare_question)
        prompt = (*map(ids, BEFORE_QUESTION), *question, *map(ids, AFTER_QUESTION))
        positions = self.model.config.decoder.max_position_embeddings
        if len(prompt) >= positions:
            raise QuestionError(f"{request.prompt.media.name}: the question fills all {positions} of Donut's positions")
        fitting = decoding.model_copy(update={"max_new_tokens": min(decoding.max_new_tokens, positions - len(prompt))})
        return Generation(self.model, self.model.decoder.model.decoder.layers, self.wording, page, prompt, fitting)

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
