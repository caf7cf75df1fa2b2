"""The general path: transformers' own `generate` and eager pass, one conversation at a time.

It assumes nothing about a model's positions or masks, so it is exact, at the cost of encoding the image
for every conversation and of attention maps that are square.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import LogitsProcessorList

from harness.core.errors import HarnessError
from harness.core.media import Media
from harness.models.base import VisualInput
from harness.models.chat import Chat, Turns
from harness.models.decoding import Conversation, SequenceState
from harness.models.hf.capture import Recorder, block_outputs, image_token_ids, to_model
from harness.models.runtime import advance


@dataclass(eq=False)
class PlainImage:
    name: str
    visual: VisualInput
    tokens: int
    inputs: dict[Turns, dict[str, Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.tokens


class PlainRunner:
    def __init__(self, model: Any, chat: Chat) -> None:
        if model.config.is_encoder_decoder:
            raise HarnessError(f"{model.config.model_type} is an encoder-decoder model, which cannot run here")
        self.model, self.chat = model, chat
        self.text_config = model.config.get_text_config()

    def prepare(self, media: Media) -> PlainImage:
        visual = self.chat.preprocess(media)
        return PlainImage(media.name, visual, self.chat.process(media.name, visual, ("?",))["input_ids"].shape[1])

    def open(self, prepared: Sequence[PlainImage], *, image_states: bool) -> list[PlainImage]:
        return [replace(cached, inputs={}) for cached in prepared]

    def rewind(self, cached: PlainImage) -> None:
        cached.inputs.clear()

    def boxes(self, cached: PlainImage) -> None:
        return None

    def room(self, conversation: Conversation[PlainImage]) -> int:
        context = getattr(self.text_config, "max_position_embeddings", self.chat.tokenizer.model_max_length)
        return int(context - self._inputs(conversation)["input_ids"].shape[1])

    def write(self, sequences: Sequence[tuple[Conversation[PlainImage], SequenceState]]) -> None:
        by_conversation = defaultdict(list)
        for conversation, sequence in sequences:
            by_conversation[conversation].append(sequence)
        for conversation, own in by_conversation.items():
            self._generate(conversation, own)

    def score(self, replies: Sequence[tuple[Conversation[PlainImage], Sequence[int]]]) -> list[float]:
        scores, known = [], {}
        for conversation, tokens in replies:
            if (key := (conversation, tuple(tokens[:-1]))) not in known:
                logits = self.model(**self._inputs(conversation, tokens[:-1]), use_cache=False).logits
                known[key] = logits[0, -len(tokens) :].float().log_softmax(-1)
            scores.append(float(known[key][range(len(tokens)), list(tokens)].sum()))
        return scores

    def observe(self, replies: Sequence[tuple[Conversation[PlainImage], Sequence[int], Recorder]]) -> None:
        with self._eager():
            for conversation, tokens, recorder in replies:
                self._observe(conversation, tokens, recorder)

    def _generate(self, conversation: Conversation[PlainImage], sequences: Sequence[SequenceState]) -> None:
        """`generate` keeps the cache and positions. The sequences choose, and it is left one token to take."""
        end = min(self.chat.end_tokens)

        def force(_input_ids: Tensor, logits: Tensor) -> Tensor:
            rows = [row for row, sequence in enumerate(sequences) if not sequence.done]
            advance([sequences[row] for row in rows], logits, rows)
            forced = torch.full_like(logits, -torch.inf)
            forced[range(len(sequences)), [end if sequence.done else sequence.tokens[-1] for sequence in sequences]] = 0
            return forced

        self.model.generate(
            **self._inputs(conversation),
            do_sample=True,
            num_return_sequences=len(sequences),
            max_new_tokens=max(sequence.most_tokens for sequence in sequences),
            eos_token_id=end,
            pad_token_id=end,
            logits_processor=LogitsProcessorList([force]),
        )

    def _observe(self, conversation: Conversation[PlainImage], tokens: Sequence[int], recorder: Recorder) -> None:
        prompt = self._inputs(conversation)["input_ids"][0].cpu()
        is_image, rows = torch.isin(prompt, image_token_ids(self.model.config)), slice(len(prompt) - 1, None)
        if not is_image.any() and (recorder.wants_attention or recorder.wants_image_states):
            raise HarnessError("this model has no image tokens in its prompt; leave out the methods that read them")

        def show(layer: int, states: Tensor) -> None:
            recorder.see_states(layer, self.text_config.num_hidden_layers, states[rows])
            if recorder.wants_image_states:
                recorder.see_image_states(layer, states[: len(prompt)][is_image])

        with block_outputs(self._blocks(), show):
            inputs = self._inputs(conversation, tokens)
            output = self.model(**inputs, use_cache=False, output_attentions=recorder.wants_attention)
        if recorder.wants_attention and not output.attentions:
            raise HarnessError("this model does not return its attention; leave out the methods that read it")
        for weights in output.attentions or ():
            recorder.see_attention([weights[0, :, rows]].copy, is_image)
        if recorder.wants_logits:
            recorder.see_logits(output.logits[0, rows][:-1])

    def _inputs(self, conversation: Conversation[PlainImage], reply: Sequence[int] = ()) -> dict[str, Any]:
        """Other per-token inputs treat the reply as they do the prompt's last token, which is text."""
        cached, turns, reply = conversation.image, conversation.turns, [*conversation.reasoning, *reply]
        if turns not in cached.inputs:
            cached.inputs[turns] = self.chat.process(cached.name, cached.visual, turns)
        inputs = dict(cached.inputs[turns])
        ids = inputs["input_ids"]
        for name, value in inputs.items():
            if isinstance(value, Tensor) and value.shape[:2] == ids.shape:
                tail = value[:, -1:].repeat_interleave(len(reply), 1)
                inputs[name] = torch.cat([value, ids.new_tensor([reply]) if value is ids else tail], dim=1)
        return to_model(inputs, self.model)

    def _blocks(self) -> Sequence[nn.Module]:
        for module in self.model.get_decoder().modules():
            if isinstance(module, nn.ModuleList) and len(module) == self.text_config.num_hidden_layers:
                return list(module)
        raise HarnessError("this model's decoder blocks cannot be found; leave out the methods that read its states")

    @contextmanager
    def _eager(self) -> Iterator[None]:
        decoder, before = self.model.get_decoder(), self.text_config._attn_implementation
        decoder.set_attn_implementation("eager")
        try:
            yield
        finally:
            decoder.set_attn_implementation(before)
