"""Turns pixels and a conversation into a checkpoint's inputs, and its tokens back into text."""

import copy
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from harness.core.errors import HarnessError, QuestionError, one_line
from harness.core.example import Prompt
from harness.core.media import Media
from harness.core.text import REASONING_MARKS, THINKING_SWITCH
from harness.models.base import ModelConfig, ReasoningArguments, SystemArguments, VisualInput
from harness.models.checkpoint import CheckpointArguments, LocalBackend

Turns = tuple[str, ...]
"""The user's and the assistant's texts in turn. The image comes before the first.
If the last is the assistant's, its reply goes on from there."""
Layout = tuple[str, ...]
"""The chat parts that stand for the media: one `video`, or an `image` each."""

TICKS_PER_SECOND = 1000
TRIAL_PROMPT = "HarnessSystemPrompt"


class ChatArguments(CheckpointArguments, ReasoningArguments, SystemArguments):
    pass


class ChatBackend(LocalBackend):
    """A checkpoint that is asked through its chat template."""

    continues_replies = True

    def __init__(self, arguments: ChatArguments, config: ModelConfig, cache_dir: Path) -> None:
        super().__init__(arguments, config, cache_dir)
        self.reasoning = ReasoningArguments(**arguments.model_dump(include=set(ReasoningArguments.model_fields)))
        self.system = SystemArguments(system_prompt=arguments.system_prompt)

    def settings(self) -> dict[str, Any]:
        """Reasoning's budget is no part of them: it decides whether there is a reply, and never which."""
        thinking = {"thinking": self.reasoning.thinking} if self._template_thinks else {}
        return super().settings() | thinking | self.system.system_settings()

    def flags(self) -> dict[str, Any]:
        flags, own = super().flags(), self.reasoning.model_dump(exclude_defaults=True)
        return flags | {"model_args": flags["model_args"] | own | self.system.model_dump(exclude_defaults=True)}

    def prepared(self, prompt: Prompt) -> list[str | NDArray[Any]]:
        chat = Chat.load(self)
        inputs = chat.process(prompt.media.name, chat.preprocess(prompt.media), prompt.turns())
        return [inputs[name].numpy() for name in ("input_ids", "pixel_values") if name in inputs]

    @cached_property
    def _template_thinks(self) -> bool:
        """Whether the template opens reasoning, or is switched from what it would do by itself."""
        try:
            template = self.checkpoint.chat_template()
        except (OSError, ValueError) as error:
            raise self.cannot_load(error) from error
        if not any(word in template for word in (THINKING_SWITCH, *REASONING_MARKS)):
            return False
        chat = Chat.load(self)
        return self.reasoning.thinking or bool(chat.closing) or chat.is_switched()


class Chat:
    """Every local backend renders and processes through this, so all see the same tokens and pixels."""

    def __init__(self, processor: Any, backend: LocalBackend, end_tokens: Sequence[int | None]) -> None:
        self.processor, self.family, self.limits = processor, backend.family, backend.arguments
        # The processor works in another thread, and a tokenizer cannot be shared between two.
        self.tokenizer = copy.deepcopy(processor.tokenizer)
        self.end_tokens = frozenset(token for token in (*end_tokens, self.tokenizer.eos_token_id) if token is not None)
        markers = {token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special}
        self._spellings: dict[int, str] = {}
        self._markers = re.compile("|".join(map(re.escape, sorted(markers))) or "(?!)")
        self.reasoning = backend.reasoning if isinstance(backend, ChatBackend) else ReasoningArguments()
        self._system: list[dict[str, Any]] = []
        if isinstance(backend, ChatBackend) and backend.system.system_prompt is not None:
            self._take_system_prompt(self._as_text(backend.system.system_prompt), backend.name)

    def _take_system_prompt(self, text: str, name: str) -> None:
        """Some templates take it as a list of parts, some as text, and some drop it without a word."""
        from jinja2 import TemplateError

        for form in (lambda said: [{"type": "text", "text": said}], str):
            self._system = [{"role": "system", "content": form(TRIAL_PROMPT)}]
            with suppress(TemplateError, TypeError):
                shown = self.render(("image",), ("?",))
                if TRIAL_PROMPT in shown and "[{'type'" not in shown:
                    self._system = [{"role": "system", "content": form(text)}]
                    return
        raise HarnessError(f"the chat template of {name} has no place for a system_prompt; leave it out")

    @classmethod
    def load(cls, backend: LocalBackend) -> Self:
        from transformers import AutoProcessor

        processor = backend.load_part(AutoProcessor)
        if not hasattr(processor, "image_processor") or not processor.chat_template:
            raise HarnessError(f"{backend.name} is no image-text chat model: it needs a processor with a chat template")
        return cls(processor, backend, _end_tokens(backend))

    def preprocess(self, media: Media) -> VisualInput:
        visual = self.limits.preprocess_for(self.processor.image_processor, media)
        if self.family.paired_frames and visual.times is not None and len(visual.times) == 1:
            return VisualInput(visual.images * 2, visual.times * 2)
        return visual

    def layout(self, visual: VisualInput) -> Layout:
        return ("video",) if visual.times and self.family.native_video else ("image",) * len(visual.images)

    def render(self, layout: Layout, turns: Turns) -> str:
        """The conversation up to where the assistant's next reply starts. A reply that is begun skips reasoning."""
        if len(turns) % 2 == 0:
            return self.render(layout, turns[:-1]) + self.closing + self._gap + self._as_text(turns[-1])
        if THINKING_SWITCH in str(self.processor.chat_template):
            return self._apply_template(layout, turns, enable_thinking=self.reasoning.thinking)
        return self._apply_template(layout, turns)

    def is_switched(self) -> bool:
        """Whether the `thinking` argument changes what the template writes."""
        layout, conversations = ("image",), [("?",), ("?", "!", "?")]
        return any(self.render(layout, turns) != self._apply_template(layout, turns) for turns in conversations)

    @cached_property
    def closing(self) -> str:
        """The text that ends the reasoning which the template opens. It is empty if the template opens none."""
        prompt = self.render(("image",), ("?",))
        mark = next((closing for opening, closing in REASONING_MARKS.items() if prompt.rstrip().endswith(opening)), "")
        return f"\n{mark}\n\n" if mark and prompt.endswith("\n") else mark

    def _apply_template(self, layout: Layout, turns: Turns, **variables: bool) -> str:
        messages: list[dict[str, Any]] = [
            {"role": ("user", "assistant")[index % 2], "content": [{"type": "text", "text": self._as_text(text)}]}
            for index, text in enumerate(turns)
        ]
        messages[0]["content"][:0] = [{"type": part} for part in layout]
        messages[:0] = self._system
        return str(
            self.processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **variables)
        )

    def adds_start(self, text: str) -> bool:
        """Whether the tokenizer should add its own special tokens, as the template has not."""
        return self.tokenizer.bos_token is None or not text.startswith(self.tokenizer.bos_token)

    def processor_options(self, visual: VisualInput) -> dict[str, Any]:
        """Frames are already chosen and scaled, so they are neither sampled again nor tiled."""
        if self.layout(visual) == ("video",):
            return {"do_sample_frames": False} | ({"cap_pixels_per_frame": False} if self.family.paired_frames else {})
        if not self.family.tiled:
            return self.limits.area_options(self.processor.image_processor)
        if visual.times:
            return {"do_image_splitting": False}
        if visual.small and self.limits.tile_small_images is False:
            return {"size": dict(self.processor.image_processor.max_image_size)}
        return {"size": {"longest_edge": self.limits.longest_edge}}

    def process(self, name: str, visual: VisualInput, turns: Turns) -> dict[str, Any]:
        """The model's inputs for one conversation. `name` is the media's, for messages."""
        layout = self.layout(visual)
        text = self.render(layout, turns)
        media: dict[str, Any] = {"images": [visual.images]}
        if layout == ("video",):
            media = {"videos": [visual.stacked()], "video_metadata": [video_metadata(visual)]}
        options = {"add_special_tokens": self.adds_start(text), **self.processor_options(visual)}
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

    def spelling(self, token: int) -> str:
        if token not in self._spellings:
            self._spellings[token] = self.decode([token], markers=True)
        return self._spellings[token]

    def _as_text(self, text: str) -> str:
        """A zero-width space keeps a typed `<image>` from being read as the special token."""
        return self._markers.sub(lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text)


def video_metadata(visual: VisualInput) -> dict[str, Any]:
    """Gives the processor each frame's time and their spacing. Without it, it assumes 24 frames a second."""
    ticks = [round(time * TICKS_PER_SECOND) for time in visual.times or ()]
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

    try:
        config = backend.checkpoint.generation_config()
    except OSError:  # the file is optional
        config = GenerationConfig.from_model_config(backend.load_part(AutoConfig))
    except ValueError as error:
        raise backend.cannot_load(error) from error
    ends: Any = config.eos_token_id
    return ends if isinstance(ends, list) else [ends]
