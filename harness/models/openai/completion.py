"""The body of a chat request, and what is read from the completion. The `openai` client lets any shape through."""

import builtins
import io
import math
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from PIL import Image
from pydantic import AliasPath, BaseModel, Field, ValidationError

from harness.core.calls import Features, Reply
from harness.core.errors import QuestionError
from harness.core.example import Decoding
from harness.core.text import UNFINISHED, answer_start
from harness.models.openai.arguments import OpenAIArguments

Json = dict[str, Any]

STANDARD = {"top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
EXTENSIONS = {
    "top_k": 0,
    "min_p": 0,
    "repetition_penalty": 1,  # vLLM's spelling; the rest are llama.cpp's. Each ignores the other's.
    "repeat_penalty": 1,
    "typical_p": 1,
    "dry_multiplier": 0,
    "xtc_probability": 0,
    "mirostat": 0,
}
MOST_STOPS = 4
"""OpenAI and vLLM refuse more."""
SEEDS = 2**31
"""Some servers hold a seed in 32 bits, and llama.cpp takes the largest of those to mean a random one."""
FLOOR = -9999
"""Servers write this, or less, for a log-probability that they do not know."""
MAX_STEPS = 16
ROUNDING = 1e-7
"""Below this, what the listed probabilities leave over is float32 noise."""
OUT_OF_TOKENS = "raise max_reasoning_tokens, or lower reasoning_effort, in --model_args"


@dataclass
class ReasoningState:
    """What is known so far of how the served model reasons."""

    reasons: bool
    opened: bool | None = None
    """Whether its template opens reasoning that the server leaves in the text, where only its end is marked."""
    switchable: bool = True
    """Whether the server takes `chat_template_kwargs`."""


def image_part(image: Image.Image) -> Json:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=3, icc_profile=None)
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"}}


def messages(images: Sequence[Json], question: str, *later_turns: str) -> list[Json]:
    """The images come before the question, as they do for a local model."""
    later = [{"role": ("assistant", "user")[index % 2], "content": text} for index, text in enumerate(later_turns)]
    return [{"role": "user", "content": [*images, {"type": "text", "text": question}]}, *later]


def sampling(arguments: OpenAIArguments, decoding: Decoding, temperature: float = 0, seed: int = 0) -> Json:
    """Every field that a server would otherwise fill in from the checkpoint or from its own defaults."""
    fields: Json = {
        **STANDARD,
        "temperature": temperature,
        "seed": seed % SEEDS,
        "max_completion_tokens": decoding.max_new_tokens,
    }
    if decoding.until:
        fields["stop"] = decoding.until[:MOST_STOPS]
    if not arguments.hosted:
        fields |= {**EXTENSIONS, "max_tokens": decoding.max_new_tokens}
    return {name: value for name, value in fields.items() if name not in arguments.omit}


def with_room_to_reason(fields: Json, tokens: int) -> Json:
    """A server counts reasoning against the limit, and would stop within it."""
    limits = {name: fields[name] + tokens for name in ("max_tokens", "max_completion_tokens") if name in fields}
    return {name: value for name, value in fields.items() if name != "stop"} | limits


class Token(BaseModel):
    token: str
    logprob: float | None
    bytes: list[int] | None = None

    @property
    def known(self) -> float | None:
        """Rounding can leave a certain token's just above 0."""
        return min(self.logprob, 0.0) if self.logprob is not None and FLOOR < self.logprob < 0.01 else None


class Step(Token):
    """A chosen token, with the likeliest tokens in its place."""

    top_logprobs: list[Token] | None = None

    @property
    def piece(self) -> builtins.bytes:
        return bytes(byte % 256 for byte in self.bytes) if self.bytes else self.token.encode()


class Logprobs(BaseModel):
    content: list[Step] | None = None


class Message(BaseModel):
    content: str | None = None
    reasoning: object = None
    reasoning_content: object = None

    @property
    def thought(self) -> str:
        """The reasoning that the server has set apart, under either name."""
        return next((text.strip() for text in (self.reasoning, self.reasoning_content) if isinstance(text, str)), "")


class Choice(BaseModel):
    message: Message
    finish_reason: str | None = None
    logprobs: Logprobs | None = None
    reasoning_tokens: int | None = None
    """From the completion's usage, which is all that OpenAI shows of reasoning."""
    tokens: int | None = None
    fingerprint: object = None

    @property
    def steps(self) -> list[Step]:
        return (self.logprobs and self.logprobs.content) or []

    @property
    def truncated(self) -> bool:
        return self.finish_reason == "length"

    @property
    def shows_reasoning(self) -> bool:
        marked = any(answer_start(text) != 0 for text in (self.message.content or "", self._spelling))
        return marked or bool(self.message.thought or self.reasoning_tokens)

    @cached_property
    def _spelling(self) -> str:
        return b"".join(step.piece for step in self.steps).decode(errors="surrogateescape")

    def after_reasoning(self, *, opened: bool) -> "Choice":
        """The answer's text and tokens alone, for a request that had room to reason."""
        content = self.message.content or ""
        start = answer_start(content, opened=opened)
        no_answer = not content[start:].strip()
        if start is None or (no_answer if self.shows_reasoning else self.truncated):
            raise QuestionError(f"{UNFINISHED}; {OUT_OF_TOKENS}" if self.truncated else UNFINISHED)
        steps = self.steps[self._steps_before(content[start:].strip()) :] if self.shows_reasoning else self.steps
        return Choice(
            message=Message(content=content[start:]), finish_reason=self.finish_reason, logprobs=Logprobs(content=steps)
        )

    def _steps_before(self, answer: str) -> int:
        """Some servers list the reasoning's tokens too. Where its marks are unknown, the answer is looked for."""
        spelling, thought = self._spelling, self.message.thought
        start = answer_start(spelling) or 0
        if self.steps and not start:
            start = (
                spelling.find(answer, spelling.find(thought) + len(thought)) if thought and thought in spelling else -1
            )
            if start < 0:
                start = 0 if spelling.lstrip().startswith(answer) else spelling.rfind(answer)
            if start < 0:
                raise QuestionError("the server's tokens do not spell its reply, so its reasoning cannot be left out")
        before = len(spelling[:start].encode(errors="surrogateescape"))
        return sum(length <= before for length in accumulate(len(step.piece) for step in self.steps))

    def reply(self, until: Sequence[str]) -> Reply:
        """Cut at the first stop string, in case the server was not sent it or ran past it."""
        if not self.message.content and self.truncated:
            raise QuestionError(
                "the model used up max_new_tokens before it wrote any text; raise it in --gen_kwargs, "
                "or add thinking=true to --model_args if the model reasons"
            )
        text = whole = (self.message.content or "").lstrip()
        for stop in until:
            text = text.partition(stop)[0]
        steps = self.steps if text == whole else _through_stop(self.steps, until)
        logprobs = tuple(logprob for step in steps if (logprob := step.known) is not None)
        if len(logprobs) < len(steps):
            raise QuestionError("the server gave no valid log-probability for one of the reply's tokens")
        return Reply(text.rstrip(), (), logprobs or None, None, truncated=self.truncated and text == whole)


class ChatCompletion(BaseModel):
    choices: list[Choice] | None = None
    fingerprint: object = Field(None, validation_alias="system_fingerprint")
    tokens: int | None = Field(None, validation_alias=AliasPath("usage", "completion_tokens"))
    reasoning_tokens: int | None = Field(
        None, validation_alias=AliasPath("usage", "completion_tokens_details", "reasoning_tokens")
    )


def read_choice(body: bytes) -> Choice:
    """No cause quotes the body, which may hold the question or its answer."""
    try:
        completion = ChatCompletion.model_validate_json(body)
    except ValidationError as error:
        kind = "malformed JSON" if error.errors()[0]["type"] == "json_invalid" else "not a chat completion"
        raise QuestionError(f"the server's reply is {kind}") from None
    if not completion.choices:
        raise QuestionError("the server's reply has no choices")
    choice = completion.choices[0].model_copy(update=completion.model_dump(exclude={"choices"}))
    if choice.finish_reason == "content_filter":
        raise QuestionError("the server's content filter withheld the reply")
    if choice.message.content is None and not choice.truncated and not choice.shows_reasoning:
        raise QuestionError("the server's reply has null content")
    if choice.finish_reason not in ("stop", "eos", "length"):
        raise QuestionError("the server broke off the reply: its finish reason is neither stop nor length")
    return choice


def _through_stop(steps: list[Step], until: Sequence[str]) -> list[Step]:
    """The tokens up to the one that completes a stop string."""
    pieces = [step.piece for step in steps]
    written = b"".join(pieces)
    start = len(written) - len(written.lstrip())
    stops = [stop.encode() for stop in until]
    ends = [at + len(stop) for stop in stops if (at := written.find(stop, start)) >= 0]
    if steps and not ends:
        raise QuestionError("the server's tokens do not spell its reply, so they cannot be cut at the stop string")
    return steps[: 1 + sum(length < min(ends) for length in accumulate(map(len, pieces)))]


def steps_needed(options: Sequence[str]) -> int:
    """Enough for a space and then the longest option, a character at a time."""
    return min(1 + max(map(len, options)), MAX_STEPS)


@dataclass(frozen=True)
class ListedOptions:
    seen: list[float | None]
    """Each option's log-probability, where it was listed."""
    cutoff: float
    """The log-probability at which the lists end. Every listed token is at least this likely."""

    @property
    def blind(self) -> bool:
        return all(logprob is None for logprob in self.seen)

    def logprobs(self) -> Features:
        """Unlisted options get equal shares of the cutoff, so they tie, and below every listed one."""
        unseen = self.cutoff - math.log(self.seen.count(None) + 1)
        return np.array([unseen if logprob is None else logprob for logprob in self.seen], np.float32)


def find_options(options: Sequence[str], steps: Sequence[Step]) -> ListedOptions:
    """Follows the greedy reply for as long as it may still become an option, as a lone space may become " 5"."""
    spellings = [(option, f" {option}") for option in options]
    found: list[list[float]] = [[] for _ in options]
    text, so_far, cutoff = "", 0.0, 0.0
    for step in steps:
        listed = [(top.token, logprob) for top in step.top_logprobs or () if (logprob := top.known) is not None]
        for ways, logprobs in zip(spellings, found, strict=True):
            logprobs.extend(so_far + logprob for token, logprob in listed if text + token in ways and token)
        cutoff = min(cutoff, so_far + _end_of_list([logprob for _, logprob in listed]))
        text += step.token
        if step.known is None or not any(way.startswith(text) and way != text for ways in spellings for way in ways):
            break
        so_far += step.known
    return ListedOptions([float(np.logaddexp.reduce(logprobs)) if logprobs else None for logprobs in found], cutoff)


def _end_of_list(logprobs: Sequence[float]) -> float:
    """An unlisted token is no likelier than the last listed one, or than all that the list leaves over."""
    return min([*logprobs, math.log(max(1 - math.fsum(map(math.exp, logprobs)), ROUNDING))])
