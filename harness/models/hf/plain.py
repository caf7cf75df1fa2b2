"""The general path: transformers' own cache, `generate` and eager attention, one conversation at a time.

It knows nothing of a model's positions or masks. The prompt is read once up to the end of the image, and each
conversation goes on from a copy of that cache, so attention maps have a row for its own tokens only.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import pad
from transformers import LogitsProcessorList

from harness.core.errors import HarnessError, one_line, out_of_memory
from harness.core.example import Decoding
from harness.core.media import Media
from harness.core.progress import log
from harness.models.base import VisualInput
from harness.models.chat import Chat, Turns
from harness.models.decoding import Conversation, SequenceState
from harness.models.families import attention_layers
from harness.models.hf.capture import Recorder, block_outputs, image_token_ids, to_model
from harness.models.runtime import advance

TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.25, torch.float16: 0.05}
"""Of a reply's log-probability, between one pass and a pass that goes on from the cache."""


@dataclass(eq=False)
class Opening:
    """A prompt up to its last image token. Conversations share it unless their template puts text first."""

    inputs: dict[str, Any]
    cache: Any = None
    image_states: list[Tensor] = field(default_factory=list)

    def __len__(self) -> int:
        return int(self.inputs["input_ids"].shape[1])


@dataclass(eq=False)
class PlainImage:
    name: str
    visual: VisualInput
    tokens: int
    keeps_states: bool = False
    openings: list[Opening] = field(default_factory=list)
    prompts: dict[Turns, tuple[Opening | None, dict[str, Any]]] = field(default_factory=dict)
    """With an opening, the inputs are the tokens alone."""

    def __len__(self) -> int:
        return self.tokens


class PlainRunner:
    most_images = 1  # a model may keep the last image's positions as its own state

    def __init__(self, model: Any, chat: Chat) -> None:
        if model.config.is_encoder_decoder:
            raise HarnessError(f"{model.config.model_type} is an encoder-decoder model, which cannot run here")
        self.model, self.chat, self.image_tokens = model, chat, image_token_ids(model.config)
        self.text_config = model.config.get_text_config()
        self.shares = True
        if cause := self._cannot_share():
            self.shares = False
            log.warning("This model reads its image again for each conversation, with more memory, as %s", cause)

    def prepare(self, media: Media) -> PlainImage:
        visual = self.chat.preprocess(media)
        return PlainImage(media.name, visual, self.chat.process(media.name, visual, ("?",))["input_ids"].shape[1])

    def open(self, prepared: Sequence[PlainImage], *, image_states: bool) -> list[PlainImage]:
        return [replace(cached, keeps_states=image_states, openings=[], prompts={}) for cached in prepared]

    def rewind(self, cached: PlainImage) -> None:
        cached.prompts.clear()
        del cached.openings[:-1]

    def boxes(self, cached: PlainImage) -> None:
        return None

    def room(self, conversation: Conversation[PlainImage]) -> int:
        context = getattr(self.text_config, "max_position_embeddings", self.chat.tokenizer.model_max_length)
        return int(context - self._prompt(conversation)[1]["input_ids"].shape[1] - len(conversation.reasoning))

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
                logits = self.model(**self._unread(conversation, tokens[:-1])).logits
                known[key] = logits[0, -len(tokens) :].float().log_softmax(-1)
            scores.append(float(known[key][range(len(tokens)), list(tokens)].sum()))
        return scores

    def observe(self, replies: Sequence[tuple[Conversation[PlainImage], Sequence[int], Recorder]]) -> None:
        for conversation, tokens, recorder in replies:
            self._observe(conversation, tokens, recorder)

    @torch.inference_mode()
    def _cannot_share(self) -> str | None:
        """Tries on a made-up image whether going on from the cache gives what one pass does."""
        pixels = np.random.default_rng(0).integers(0, 256, (96, 224, 3), np.uint8)
        asked, whole = (
            Conversation(PlainImage("a trial image", VisualInput([Image.fromarray(pixels)]), 0), ("What is this?",))
            for _ in range(2)
        )
        sequences = [SequenceState(self.chat, Decoding(max_new_tokens=2)) for _ in range(2)]
        try:
            self._generate(asked, sequences)
            shared = [math.fsum(sequences[1].logprobs), *self.score([(asked, tokens := sequences[1].tokens)])]
        except Exception as error:  # the model may be anyone's code
            if out_of_memory(error):
                raise
            return f"it cannot go on from its cache ({one_line(error):.200})"
        self.shares = False
        [expected], self.shares = self.score([(whole, tokens)]), True
        same = np.allclose(shared, expected, rtol=0, atol=TOLERANCE[self.model.dtype])
        return None if same else "it answers differently when it goes on from its cache"

    def _generate(self, conversation: Conversation[PlainImage], sequences: Sequence[SequenceState]) -> None:
        """`generate` keeps the cache and positions. The sequences choose, and it is left one token to take."""
        end, inputs = min(self.chat.end_tokens), self._inputs(conversation)
        if "cache" in inputs:
            inputs["cache"].reorder_cache(torch.zeros(len(sequences), dtype=torch.long))

        def force(_input_ids: Tensor, logits: Tensor) -> Tensor:
            rows = [row for row, sequence in enumerate(sequences) if not sequence.done]
            advance([sequences[row] for row in rows], logits, rows)
            forced = torch.full_like(logits, -torch.inf)
            forced[range(len(sequences)), [end if sequence.done else sequence.tokens[-1] for sequence in sequences]] = 0
            return forced

        self.model.generate(
            **{"attention_mask": torch.ones_like(inputs["input_ids"])} | inputs,
            do_sample=True,
            num_return_sequences=len(sequences),
            max_new_tokens=max(sequence.most_tokens for sequence in sequences),
            eos_token_id=end,
            pad_token_id=end,
            logits_processor=LogitsProcessorList([force]),
        )

    def _observe(self, conversation: Conversation[PlainImage], tokens: Sequence[int], recorder: Recorder) -> None:
        (opening, prompt), inputs = self._prompt(conversation), self._unread(conversation, tokens)
        is_image = pad(torch.isin(prompt["input_ids"][0], self.image_tokens), (0, len(conversation.reasoning)))
        if not is_image.any() and (recorder.wants_attention or recorder.wants_image_states):
            raise HarnessError("this model has no image tokens in its prompt; leave out the methods that read them")
        layers, rows = self.text_config.num_hidden_layers, slice(-len(tokens) - 1, None)

        def show(layer: int, states: Tensor) -> None:
            recorder.see_states(layer, layers, states[rows])
            if recorder.wants_image_states:
                own = opening.image_states[layer] if opening else states[: len(is_image)][is_image]
                recorder.see_image_states(layer, own)

        with self._eager(), block_outputs(self._blocks(), show):
            output = self.model(**inputs, output_attentions=recorder.wants_attention)
        for layer, weights in self._attention(output) if recorder.wants_attention else ():
            own = weights[0, :, rows]  # a sliding layer's cache has the latest keys only
            own = pad(own, (len(is_image) + len(tokens) - own.shape[2], 0))
            recorder.see_attention(layer, layers, [own].copy, is_image)
        if recorder.wants_logits:
            recorder.see_logits(output.logits[0, rows][:-1])

    def _attention(self, output: Any) -> Iterator[tuple[int, Tensor]]:
        """With each map, its block's place in the model."""
        maps = [each for each in output.attentions or () if each is not None]
        places = attention_layers(self.text_config.to_dict()) or range(self.text_config.num_hidden_layers)
        if len(maps) != len(places):
            raise HarnessError("this model does not return each layer's attention; leave out the methods that read it")
        return zip(places, maps, strict=True)

    def _prompt(self, conversation: Conversation[PlainImage]) -> tuple[Opening | None, dict[str, Any]]:
        cached, turns = conversation.image, conversation.turns
        if turns not in cached.prompts:
            inputs = self.chat.process(cached.name, cached.visual, turns)
            opening = self._opening(cached, inputs) if self.shares else None
            cached.prompts[turns] = opening, {"input_ids": inputs["input_ids"]} if opening else inputs
        return cached.prompts[turns]

    def _opening(self, cached: PlainImage, inputs: dict[str, Any]) -> Opening:
        ids = inputs["input_ids"]
        if not len(places := torch.isin(ids[0], self.image_tokens).nonzero()):
            raise HarnessError("its prompt has no image tokens")
        length = int(places.max()) + 1
        cut = {name: value[:, :length] if _is_per_token(value, ids) else value for name, value in inputs.items()}
        for opening in cached.openings:
            if all(np.array_equal(value, opening.inputs[name]) for name, value in cut.items()):
                return opening
        cached.openings.append(Opening(cut))
        return cached.openings[-1]

    def _read(self, opening: Opening, *, keep_states: bool) -> Any:
        """A copy of its cache."""
        if opening.cache is None:
            is_image, states = torch.isin(opening.inputs["input_ids"][0], self.image_tokens), []
            with block_outputs(self._blocks() if keep_states else (), lambda _, own: states.append(own[is_image])):
                output = self.model.base_model(**to_model(opening.inputs, self.model), use_cache=True)
            opening.cache, opening.image_states = output.cache, states
        return copy.deepcopy(opening.cache)

    def _inputs(self, conversation: Conversation[PlainImage], reply: Sequence[int] = ()) -> dict[str, Any]:
        """Other per-token inputs treat the reply as they do the prompt's last token, which is text."""
        (opening, prompt), reply = self._prompt(conversation), [*conversation.reasoning, *reply]
        inputs, ids = dict(prompt), prompt["input_ids"]
        for name, value in prompt.items():
            if _is_per_token(value, ids):
                tail = value[:, -1:].repeat_interleave(len(reply), 1)
                inputs[name] = torch.cat([value, ids.new_tensor([reply]) if value is ids else tail], dim=1)
        if opening:
            inputs["cache"] = self._read(opening, keep_states=conversation.image.keeps_states)
        return to_model(inputs, self.model)

    def _unread(self, conversation: Conversation[PlainImage], reply: Sequence[int]) -> dict[str, Any]:
        """The inputs of one forward pass, over what the cache does not hold."""
        inputs, (opening, _) = self._inputs(conversation, reply), self._prompt(conversation)
        return inputs | ({"input_ids": inputs["input_ids"][:, len(opening) :]} if opening else {"use_cache": False})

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


def _is_per_token(value: Any, ids: Tensor) -> bool:
    return isinstance(value, Tensor) and value.shape[:2] == ids.shape
