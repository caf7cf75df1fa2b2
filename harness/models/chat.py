"""Turns pixels and a conversation into a checkpoint's inputs, and its tokens back into text."""

import copy
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

from harness.core.errors import HarnessError, QuestionError, one_line
from harness.core.media import Media
from harness.models.local import LocalBackend
from harness.models.sight import Sight

Turns = tuple[str, ...]
"""The user's and the assistant's texts in turn. The image comes before the first.
If the last is the assistant's, its reply goes on from there."""
Layout = tuple[str, ...]
"""The chat parts that stand for the media: one `video`, or an `image` each."""

TICKS_PER_SECOND = 1000


class Chat:
    """Every local backend renders and processes through this, so all see the same tokens and pixels."""

    def __init__(self, processor: Any, backend: LocalBackend, end_tokens: Sequence[int | None]) -> None:
        self.processor, self.family, self.limits = processor, backend.family, backend.arguments
        # The processor works in another thread, and a tokenizer cannot be shared between two.
        self.tokenizer = copy.deepcopy(processor.tokenizer)
        self.end_tokens = frozenset(token for token in (*end_tokens, self.tokenizer.eos_token_id) if token is not None)
        markers = {token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special}
        self._markers = re.compile("|".join(map(re.escape, sorted(markers))) or "(?!)")

    @classmethod
    def load(cls, backend: LocalBackend) -> Self:
        from transformers import AutoProcessor

        try:
            processor = AutoProcessor.from_pretrained(backend.checkpoint.location, **backend.loading_options())
            end_tokens = _end_tokens(backend)
        except (OSError, ValueError, ImportError) as error:
            raise backend.cannot_load(error) from error
        if not hasattr(processor, "image_processor") or not processor.chat_template:
            raise HarnessError(f"{backend.name} is no image-text chat model: it needs a processor with a chat template")
        return cls(processor, backend, end_tokens)

    def look(self, media: Media) -> Sight:
        sight = self.limits.look(media)
        if self.family.paired_frames and sight.times is not None and len(sight.times) == 1:
            return Sight(sight.images * 2, sight.times * 2)
        return sight

    def layout(self, sight: Sight) -> Layout:
        return ("video",) if sight.times and self.family.native_video else ("image",) * len(sight.images)

    def render(self, layout: Layout, turns: Turns) -> str:
        """The conversation up to where the assistant's next reply starts."""
        if len(turns) % 2 == 0:
            return self.render(layout, turns[:-1]) + self._gap + self._as_text(turns[-1])
        messages: list[dict[str, Any]] = [
            {
                "role": ("user", "assistant")[index % 2],
                "content": [{"type": "text", "text": self._as_text(text)}],
            }
            for index, text in enumerate(turns)
        ]
        messages[0]["content"][:0] = [{"type": part} for part in layout]
        return str(self.processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))

    def adds_start(self, text: str) -> bool:
        """Whether the tokenizer should add its own special tokens, as the template has not."""
        return self.tokenizer.bos_token is None or not text.startswith(self.tokenizer.bos_token)

    def processor_options(self, sight: Sight) -> dict[str, Any]:
        """Frames are already chosen and scaled, so they are neither sampled again nor tiled."""
        if self.layout(sight) == ("video",):
            return {
                "do_sample_frames": False,
                **({"cap_pixels_per_frame": False} if self.family.paired_frames else {}),
            }
        if not self.family.tiled:
            return {}
        return {"do_image_splitting": False} if sight.times else {"size": {"longest_edge": self.limits.longest_edge}}

    def process(self, name: str, sight: Sight, turns: Turns) -> dict[str, Any]:
        """The model's inputs for one conversation. `name` is the media's, for messages."""
        layout = self.layout(sight)
        text = self.render(layout, turns)
        media: dict[str, Any] = {"images": [sight.images]}
        if layout == ("video",):
            media = {"videos": [sight.stacked()], "video_metadata": [video_metadata(sight)]}
        options = {"add_special_tokens": self.adds_start(text), **self.processor_options(sight)}
        try:
            return dict(self.processor(text=[text], **media, **options, return_tensors="pt"))
        except ValueError as error:
            raise QuestionError(f"{name}: the model's processor refused it: {one_line(error)}") from error

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def spellings(self, option: str) -> list[tuple[int, ...]]:
        """An option counts with or without a leading space, since templates differ in who supplies it."""
        return list(dict.fromkeys(tuple(self.encode(text)) for text in (option, f" {option}")))

    def as_reply(self, text: str, most: int) -> tuple[int, ...]:
        """The tokens with which the model would say `text` and end its turn."""
        closed = self.encode(self.render(("image",), ("?", "!", "?")))
        end = next((token for token in reversed(closed) if token in self.end_tokens), min(self.end_tokens))
        return (*self.encode(self._gap + self._as_text(text)), end)[:most]

    @cached_property
    def _gap(self) -> str:
        """What a reply starts with: a space, unless the template ends in one."""
        return "" if self.render(("image",), ("?",))[-1].isspace() else " "

    def decode(self, tokens: Sequence[int], *, markers: bool = False) -> str:
        return str(
            self.tokenizer.decode(list(tokens), skip_special_tokens=not markers, clean_up_tokenization_spaces=False)
        )

    def reply_text(self, tokens: Sequence[int], until: Sequence[str]) -> str:
        text = self.decode([token for token in tokens if token not in self.end_tokens]).lstrip()
        for stop in until:
            text = text.partition(stop)[0]
        return text.rstrip()

    def _as_text(self, text: str) -> str:
        """A zero-width space keeps a typed `<image>` from being read as the special token."""
        return self._markers.sub(lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text)


def video_metadata(sight: Sight) -> dict[str, Any]:
    """Gives the processor each frame's time and their spacing. Without it, it assumes 24 frames a second."""
    ticks = [round(time * TICKS_PER_SECOND) for time in sight.times or ()]
    spacing = round((ticks[-1] - ticks[0]) / max(len(ticks) - 1, 1)) or TICKS_PER_SECOND
    return {
        "fps": TICKS_PER_SECOND,
        "frames_indices": ticks,
        "total_num_frames": len(ticks) * spacing,
        "duration": ticks[-1] / TICKS_PER_SECOND,
    }


def _end_tokens(backend: LocalBackend) -> list[int | None]:
    """All that is taken from a checkpoint's generation settings."""
    from transformers import AutoConfig, GenerationConfig

    location, options = backend.checkpoint.location, backend.loading_options()
    try:
        config = GenerationConfig.from_pretrained(location, revision=options["revision"])
    except OSError:  # the file is optional
        config = GenerationConfig.from_model_config(AutoConfig.from_pretrained(location, **options))
    ends: Any = config.eos_token_id
    return ends if isinstance(ends, list) else [ends]
