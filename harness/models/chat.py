"""Turns pixels and a conversation into a checkpoint's inputs, and its tokens back into text."""

import copy
import math
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from harness.core.calls import Reply
from harness.core.errors import HarnessError, QuestionError, one_line
from harness.core.example import Decoding
from harness.core.media import Media
from harness.core.reasoning import MARKS, THINKING_SWITCH, UNFINISHED, answer_start, may_open_reasoning
from harness.models.base import ReasoningArguments
from harness.models.choice import ModelConfig
from harness.models.local import CheckpointArguments, LocalBackend
from harness.models.requests import OVERFLOW
from harness.models.sight import Sight

Turns = tuple[str, ...]
"""The user's and the assistant's texts in turn. The image comes before the first.
If the last is the assistant's, its reply goes on from there."""
Layout = tuple[str, ...]
"""The chat parts that stand for the media: one `video`, or an `image` each."""

TICKS_PER_SECOND = 1000
FIRST_TOKEN = Decoding(max_new_tokens=1)
"""Enough to pass a follow-up's reasoning, or to see that it has none."""


class ChatArguments(CheckpointArguments, ReasoningArguments):
    pass


class ChatBackend(LocalBackend):
    """A checkpoint that is asked through its chat template."""

    def __init__(self, arguments: ChatArguments, choice: ModelConfig, cache_dir: Path) -> None:
        super().__init__(arguments, choice, cache_dir)
        self.reasoning = ReasoningArguments(**arguments.model_dump(include=set(ReasoningArguments.model_fields)))

    def settings(self) -> dict[str, Any]:
        """Reasoning's budget is no part of them: it decides whether there is a reply, and never which."""
        return super().settings() | ({"thinking": self.reasoning.thinking} if self._template_thinks else {})

    def flags(self) -> dict[str, Any]:
        flags = super().flags()
        return flags | {"model_args": flags["model_args"] | self.reasoning.model_dump(exclude_defaults=True)}

    @cached_property
    def _template_thinks(self) -> bool:
        """Whether the template opens reasoning, or is switched from what it would do by itself."""
        try:
            template = self.checkpoint.chat_template()
        except (OSError, ValueError) as error:
            raise self.cannot_load(error) from error
        if not any(word in template for word in (THINKING_SWITCH, *MARKS)):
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
        self._markers = re.compile("|".join(map(re.escape, sorted(markers))) or "(?!)")
        self.reasoning = backend.reasoning if isinstance(backend, ChatBackend) else ReasoningArguments()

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
        mark = next((closing for opening, closing in MARKS.items() if prompt.rstrip().endswith(opening)), "")
        return f"\n{mark}\n\n" if mark and prompt.endswith("\n") else mark

    def _apply_template(self, layout: Layout, turns: Turns, **variables: bool) -> str:
        messages: list[dict[str, Any]] = [
            {
                "role": ("user", "assistant")[index % 2],
                "content": [{"type": "text", "text": self._as_text(text)}],
            }
            for index, text in enumerate(turns)
        ]
        messages[0]["content"][:0] = [{"type": part} for part in layout]
        return str(
            self.processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **variables)
        )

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

    def _as_text(self, text: str) -> str:
        """A zero-width space keeps a typed `<image>` from being read as the special token."""
        return self._markers.sub(lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text)


class Reasoning:
    """Follows a reply, token by token, to where its answer starts."""

    def __init__(self, chat: Chat, turns: Turns, room: int) -> None:
        """`room` is what the model's context has to spare beside the prompt and the answer."""
        self.chat = chat
        self.budget = max(min(chat.reasoning.max_reasoning_tokens, room), 0)
        self.opened = bool(chat.closing) and len(turns) % 2 == 1
        self.unfinished = self.opened
        self.length = 0
        """In tokens."""
        self.overlap = ""
        """The end of the closing mark, where one token holds both that and the start of the answer."""
        self._text, self._count, self._passed = "", 0, False

    @property
    def may_open(self) -> bool:
        return self._count <= self.budget and may_open_reasoning(self._text)

    def follow(self, token: int) -> None:
        if self._passed:
            return
        before = len(self._text)
        self._text += self.chat.decode([token], markers=True)
        self._count += 1
        start = answer_start(self._text, opened=self.opened)
        self.unfinished = start is None
        if start is None or 0 < start == len(self._text):
            self.length = self._count
        elif start:
            self.length, self.overlap, self._passed = self._count - 1, self._text[before:start].strip(), True

    def failure(self) -> str | None:
        if not self.unfinished and self.length <= self.budget:
            return None
        if self.length <= self.budget:
            return f"{UNFINISHED}: the model ended its turn there"
        if self.budget < self.chat.reasoning.max_reasoning_tokens:
            return f"{UNFINISHED} before the model's context was full; lower longest_edge or max_new_tokens"
        return f"{UNFINISHED} within {self.budget:,} tokens; raise max_reasoning_tokens in --model_args"


class Draft:
    """A reply being written. Temperature 0 is greedy. Its limit and stop strings apply after any `reasoning`."""

    def __init__(
        self, chat: Chat, decoding: Decoding, temperature: float = 0, seed: int = 0, reasoning: Reasoning | None = None
    ) -> None:
        self.chat, self.decoding, self.temperature, self.reasoning = chat, decoding, temperature, reasoning
        self.random = np.random.default_rng(seed)
        self.most_tokens = decoding.max_new_tokens + (reasoning.budget if reasoning else 0)
        self.tokens: list[int] = []
        self.logprobs: list[float] = []
        self.entropies: list[float] = []
        self.done = self._truncated = False
        self._start = 0
        self._end: int | None = None

    def add(self, token: int, logprob: float, entropy: float = 0) -> None:
        """An answer may be over and yet go on for a few tokens, while they might still spell an opening mark."""
        self.tokens.append(token)
        self.logprobs.append(logprob)
        self.entropies.append(entropy)
        if reasoning := self.reasoning:
            reasoning.follow(token)
            if reasoning.length != self._start:
                self._start, self._end = reasoning.length, None
        ended = token in self.chat.end_tokens or not math.isfinite(logprob)
        if self._end is None:
            stopped = ended or self._met_stop_text()
            if stopped or len(self.tokens) - self._start >= self.decoding.max_new_tokens:
                self._end, self._truncated = len(self.tokens), not stopped
        over = self._end is not None and not (reasoning and reasoning.may_open)
        self.done = ended or over or (reasoning is not None and reasoning.length > reasoning.budget)

    def error(self) -> QuestionError | None:
        if not all(map(math.isfinite, self.logprobs)):
            return QuestionError(OVERFLOW)
        cause = self.reasoning.failure() if self.reasoning else None
        return QuestionError(cause) if cause else None

    def reply(self) -> Reply:
        answer = slice(self._start, self._end)
        text = self._text(self.tokens[answer])
        for stop in self.decoding.until:
            text = text.partition(stop)[0]
        return Reply(
            text.rstrip(),
            tuple(self.tokens[answer]),
            tuple(self.logprobs[answer]),
            tuple(self.entropies[answer]),
            truncated=self._truncated,
            reasoning=tuple(self.tokens[: self._start]),
        )

    def before_answer(self) -> tuple[int, ...]:
        """The tokens after which another answer can stand in for this one."""
        overlap = self.chat.encode(self.reasoning.overlap) if self.reasoning else []
        return (*self.tokens[: self._start], *overlap)

    def _met_stop_text(self) -> bool:
        text = self._text(self.tokens[self._start :]) if self.decoding.until else ""
        return any(stop in text for stop in self.decoding.until)

    def _text(self, tokens: Sequence[int]) -> str:
        text = self.chat.decode([token for token in tokens if token not in self.chat.end_tokens]).lstrip()
        return text.removeprefix(self.reasoning.overlap if self.reasoning else "").lstrip()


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
