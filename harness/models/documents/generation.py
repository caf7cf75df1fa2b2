"""Replies that a decoder writes, token by token, from an encoder's view of the page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache, EncoderDecoderCache

from harness.core.calls import Features, Hooks, Reply
from harness.core.example import Decoding
from harness.models.chat import Draft
from harness.models.documents.reading import Reading, Tokens
from harness.models.documents.wording import Wording
from harness.models.hf.hooks import block_outputs
from harness.models.hf.recorder import Recorder
from harness.models.hf.sampling import advance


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
class Generation(Reading):
    model: Any
    blocks: Sequence[nn.Module]
    """The decoder's."""
    wording: Wording
    encoded: Encoded
    prompt: Tokens
    """What the decoder is given before the reply."""
    decoding: Decoding

    def reply(self, temperature: float = 0, seed: int = 0) -> Reply:
        draft, cache = Draft(self.wording, self.decoding, temperature, seed), self._new_cache()
        while not draft.done:
            advance([draft], self._step(draft.tokens[-1:] or self.prompt, cache).logits[:, -1], [0])
        return draft.reply()

    def force(self, text: str) -> Tokens:
        return self.wording.as_reply(text, self.decoding.max_new_tokens)

    def observe(self, tokens: Tokens, captures: Sequence[Hooks]) -> Recorder:
        """The recorder's prompt is the encoder's positions, then the decoder's prompt."""
        recorder, first = Recorder(captures, self.encoded.boxes), len(self.prompt) - 1
        with block_outputs(self.blocks, lambda n, states: recorder.see_states(n, len(self.blocks), states[first:])):
            output = self._step(self.prompt + tokens, self._new_cache(), output_attentions=recorder.wants_attention)
        if recorder.wants_attention:
            on_page = nn.functional.pad(self.encoded.on_page, (0, len(self.prompt)))
            for across, within in zip(output.cross_attentions, output.decoder_attentions, strict=True):
                recorder.see_attention([torch.cat([across, within], dim=-1)[0, :, first:]].copy, on_page)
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
