"""UDOP encodes the question, the words and the pixels together, and writes its answer."""

from typing import Any

import torch
from torch import Tensor
from transformers import UdopForConditionalGeneration, UdopProcessor

from harness.core.errors import QuestionError
from harness.models.documents.generation import Encoded, Generation
from harness.models.documents.reader import Reader
from harness.models.documents.wording import BOX_SCALE
from harness.models.requests import Request

TASK = "Question answering. "


class Udop(Reader):
    architecture, processor_class = UdopForConditionalGeneration, UdopProcessor

    def read(self, page: Tensor, request: Request) -> Generation:
        prompt, limit = request.prompt, self.backend.own["max_input_tokens"]
        text = self.wording.lay_out(TASK + prompt.bare_question, self.words(prompt))
        if (length := text["input_ids"].shape[1]) > limit:
            raise QuestionError(
                f"{prompt.media.name}: the question and words are {length:,} tokens, over the limit of {limit:,}; "
                "raise --model_args max_input_tokens"
            )
        start = (self.model.config.pad_token_id,)  # as in T5
        encoded = self._encode(page, text)
        return Generation(self.model, self.model.decoder.block, self.wording, encoded, start, prompt.decoding)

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
