"""The model that wears one adapter at a time, and what it says under it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from torch import Tensor, nn

from harness.core.calls import Reply
from harness.core.example import Prompt
from harness.core.media import Media
from harness.core.progress import progress_bar
from harness.core.tuning import Tuned
from harness.models.chat import Chat
from harness.models.hf.attention import IMPLEMENTATION
from harness.models.hf.encodings import Encodings, encode
from harness.models.hf.hooks import image_token_ids
from harness.models.hf.prefix import Prefix
from harness.models.tuning.packing import Packed


class Reading(NamedTuple):
    options: Tensor
    """[2]: their log-probabilities."""
    reply: Tensor
    """The log-probability of each of the reply's tokens where the options continue it, and otherwise empty."""


class Student:
    def __init__(self, model: Any, chat: Chat, encodings: Encodings) -> None:
        self.model, self.chat, self.encodings = model, chat, encodings
        model.set_attn_implementation({"text_config": IMPLEMENTATION})

    @contextmanager
    def adapted(self, need: Tuned) -> Iterator[Any]:
        """With the need's adapter, or else a new one, which changes nothing until it is trained."""
        config = LoraConfig(r=need.recipe.rank, lora_alpha=2 * need.recipe.rank, target_modules=self._targets())
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(need.recipe.seed)
            wrapped = get_peft_model(self.model, config)
        try:
            if need.adapter:
                weights = {name: torch.tensor(array) for name, array in need.adapter.weights.items()}
                set_peft_model_state_dict(wrapped, weights)
            yield wrapped.eval()
        finally:
            wrapped.unload().eval()

    @torch.no_grad()
    def encode(self, images: Iterable[Media]) -> None:
        """Those that this run has not encoded yet."""
        new = [media for media in dict.fromkeys(images) if media not in self.encodings]
        with progress_bar("Encoding images", len(new), "image") if len(new) > 1 else nullcontext() as bar:
            for media in new:
                prefix = Prefix.of(media, self.chat, image_token_ids(self.model.config))
                self.encodings.add(prefix, encode(self.model, prefix))
                if bar is not None:
                    bar.update()

    def read(self, need: Tuned, asked: Sequence[tuple[Prompt, Reply]]) -> list[Reading]:
        """The prompts share one image."""
        self.encode([media := asked[0][0].media])
        packed = Packed(self.encodings.read(media, self.model), two_way_images=self.chat.family.two_way_images)
        places = [self._add(packed, need, prompt, reply) for prompt, reply in asked]
        logprobs = packed.run(self.model)

        def total(spellings: list[slice]) -> Tensor:
            return torch.stack([logprobs[place].sum() for place in spellings]).logsumexp(0)

        return [Reading(torch.stack([*map(total, options)]), logprobs[reply]) for reply, options in places]

    def _add(self, packed: Packed, need: Tuned, prompt: Prompt, reply: Reply) -> tuple[slice, list[list[slice]]]:
        chat = self.chat
        if need.prompt is None:
            turns, said = prompt.turns(), [token for token in reply.tokens if token not in chat.end_tokens]
            reasoning = list(reply.reasoning)
            options = [[tuple(chat.encode(f" {option}"))] for option in need.options]
        else:
            turns, said = (prompt.text, reply.text, need.prompt), []
            reasoning = chat.encode(chat.closing)  # the adapter learns to give its verdict at once
            options = [chat.spellings(option) for option in need.options]
        context = packed.encoding.prefix.suffix(chat, turns) + reasoning
        return packed.add(context, said), [[packed.add([*context, *said], each) for each in own] for own in options]

    def _targets(self) -> list[str]:
        blocks = set(self.model.get_decoder().layers.modules())
        return [
            name for name, module in self.model.named_modules() if module in blocks and isinstance(module, nn.Linear)
        ]
