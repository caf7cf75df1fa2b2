"""The contract of a kind of evidence. A need says how its value is made; the harness keys, stores and costs it.

A `Capture` reads the model's pass, a `Variant` asks again, and a `Computed` needs no model.
"""

import functools
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from harness.core.calls import Call, Captured, Features, Generate, LayerAttention, LayerStates, Read, Reply
from harness.core.errors import HarnessError, QuestionError
from harness.core.example import Example, Prompt
from harness.core.guards import PASS_HOOKS, check_class, guard_hooks
from harness.core.hashing import code_hash, digest
from harness.core.synthetic import SyntheticQuestion

if TYPE_CHECKING:
    from torch import Tensor

Value = TypeVar("Value")
Value_co = TypeVar("Value_co", covariant=True)

Tensors = dict[str, NDArray[Any]]
Earlier = Mapping["Need[Any]", Any]
"""The values of a need's `after`, for one question."""
Steps = Generator[Sequence[Call], list[Any], Value]
"""Yields calls, is sent their results, and returns a value. The calls of many questions are batched."""


class Context(NamedTuple):
    prompt: Prompt
    earlier: Earlier
    capabilities: Collection[str]
    """Those of the backend."""


class ModelShape(NamedTuple):
    layers: int
    heads: int
    width: int
    tokens: int = 6
    """Of a usual answer."""


@dataclass(frozen=True)
class Need(Generic[Value_co]):
    """A kind of evidence with its settings, which are its fields. Equal needs share their stored values."""

    kind: ClassVar[str]
    """Its name in keys and messages: by default the class's."""
    version: ClassVar[int] = 1
    """Raise it when the same inputs would now give another value. A plugin's code is hashed as well."""
    about_answer: ClassVar[bool] = False
    """Whether the value describes the greedy reply."""
    seeded: ClassVar[bool] = False
    stored: ClassVar[bool] = True
    per_image: ClassVar[bool] = False
    """Whether the question plays no part."""
    per_question: ClassVar[bool] = False
    """Whether its settings differ from one question to the next."""
    shares_pass: ClassVar[bool] = False
    """Whether it is read from the one pass over the answer, so that its cost does not add to others'."""
    train_only: ClassVar[bool] = False
    """Whether it is made from gold answers, so that only the train split holds it."""
    reads_video: ClassVar[bool] = True
    """If not, the methods that need it are left out on a task that has videos."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.kind = vars(cls).get("kind", cls.__name__)
        if cls.__module__.partition(".")[0] != "harness":
            guard_hooks(cls)

    def __new__(cls, *_: Any, **__: Any) -> Self:
        check_class(cls)  # type: ignore[arg-type]
        return super().__new__(cls)

    def __post_init__(self) -> None:
        try:
            hash(self)
        except TypeError as error:
            raise HarnessError(f"a setting of {self.kind} cannot be hashed ({error}); use tuples") from error

    @property
    def requires(self) -> set[str]:
        """The capabilities that a backend must have."""
        return {"generate"}

    @property
    def after(self) -> Sequence["Need[Any]"]:
        """The evidence that it is made from."""
        return ()

    @property
    def parts(self) -> Sequence["Need[Any]"]:
        """All that is collected for it, on this question or a changed one."""
        return [*self.after, GREEDY] if self.about_answer else self.after

    @property
    def reads_again(self) -> bool:
        """Whether a model must read another image for it, or another model this one. `--methods fast` never does."""
        return any(part.reads_again for part in self.parts)

    @property
    def serves_video(self) -> bool:
        """Whether it `reads_video`, and so does all that it is made from."""
        return self.reads_video and all(part.serves_video for part in self.parts)

    def tool_version(self) -> str | None:
        """Of any library or weights that make the value. With another version, it is made again."""
        return None

    def estimated_size(self, model: ModelShape) -> int:
        """The numbers in one value, if they are many, so that a run can say what disk it needs."""
        return 0

    def identity(self) -> dict[str, object]:
        made_by = {"code": code_hash(type(self)), "tool": self.tool_version()}
        try:
            digest(settings := self.settings())
        except (TypeError, ValueError) as error:
            raise HarnessError(f"the settings of {self.kind} must be JSON values or needs ({error})") from error
        known = {name: value for name, value in made_by.items() if value is not None}
        return settings | {"kind": self.kind, "version": self.version} | known

    def settings(self) -> dict[str, Any]:
        return asdict(self) | {name: need.identity() for name, need in vars(self).items() if isinstance(need, Need)}

    def served_as(self, capabilities: Collection[str]) -> "Need[Any]":
        """What is collected for it, where another kind has the same values."""
        return self

    def collect(self, context: Context) -> Steps[Value_co]:
        raise HarnessError(f"{self.kind} does not say how it is made; subclass Capture, Variant or Computed")

    def synthetic(self, question: SyntheticQuestion) -> Value_co:
        """A plausible value, for `harness check-method`."""
        raise HarnessError(f"{self.kind} cannot make up a value; define `synthetic`")

    def encode(self, value: Any) -> Tensors:
        """A value is an array, a `Reply`, a tuple of replies, or JSON. Floats in an array are kept as float32."""
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return {"features": value.astype(np.float32, copy=False) if value.dtype.kind == "f" else value}
        if isinstance(value, Reply):
            return {"reply": encode_replies([value])}
        if isinstance(value, tuple) and all(isinstance(each, Reply) for each in value):
            return {"replies": encode_replies(value)}
        try:
            return {"record": encode_json(value)}
        except (TypeError, ValueError) as error:
            raise HarnessError(
                f"{self.kind} must give an array of numbers, replies or JSON values ({error})"
            ) from error

    def decode(self, tensors: Tensors) -> Any:
        match tensors:
            case {"features": features}:
                return features
            case {"reply": text}:
                return Reply(**decode_replies(text)[0])
            case {"replies": text}:
                return tuple(Reply(**own) for own in decode_replies(text))
        return decode_json(tensors["record"])


@dataclass(frozen=True)
class Greedy(Need[Reply]):
    """The answer that all methods judge. Every method gets it without asking."""

    kind = "greedy"

    def collect(self, context: Context) -> Steps[Reply]:
        replies: list[Reply] = yield [Generate()]
        return replies[0]

    def synthetic(self, question: SyntheticQuestion) -> Reply:
        return question.reply


GREEDY = Greedy()


@dataclass(frozen=True)
class Capture(Need[Features]):
    """Reads the model's pass over its answer. Define the hooks that you need; all captures share one pass.

    A hook runs on the model's device, and should return no more than is worth keeping.
    """

    about_answer = shares_pass = True

    @property
    def top(self) -> int | None:
        """With a number, `logits` sees only that many of the likeliest tokens, in order, which a server can give."""
        return None

    @property
    def requires(self) -> set[str]:
        used = {hook for hook in PASS_HOOKS if getattr(type(self), hook) is not getattr(Capture, hook)}
        return {"top_logprobs" if hook == "logits" and self.top else hook for hook in used} or {"states"}

    def states(self, layer: LayerStates) -> "Tensor | None":
        """Called for each layer in turn. `None` keeps nothing of it."""
        return None

    def image_states(self, kept: "Tensor", image: "Tensor") -> "Tensor":
        """Replaces what `states` kept of a layer, given its [image tokens, width] in the model's own dtype."""
        return kept

    def attention(self, layer: LayerAttention) -> "Tensor | None":
        """As `states`."""
        return None

    def logits(self, logprobs: "Tensor") -> "Tensor":
        """Given [tokens, vocabulary] for a stretch of the answer's tokens, returns a row for each."""
        return logprobs

    def finish(self, captured: Captured) -> Features:
        """The value. By default it is what the one hook returned."""
        used = [part for part in (captured.states, captured.attention, captured.logits) if part.size]
        if len(used) != 1:
            raise HarnessError(f"{len(used)} hooks of {self.kind} kept something; have one, or define `finish`")
        return used[0]

    def collect(self, context: Context) -> Steps[Features]:
        [reply] = yield [Generate()]
        [captured] = yield [Read(reply, self)]
        return self.finish(captured)

    def synthetic(self, question: SyntheticQuestion) -> Features:
        return self.finish(question.captured(self))


@dataclass(frozen=True)
class Computed(Need[Value_co], ABC):
    """Any function of the prompt and of the evidence in `after`, such as OCR."""

    @property
    def requires(self) -> set[str]:
        return set()

    @abstractmethod
    def compute(self, prompt: Prompt, earlier: Earlier) -> Value_co:
        """`prompt.image()` gives the pixels. With `per_image`, the prompt has no text.

        Raise `QuestionError` to fail one question.
        """

    def collect(self, context: Context) -> Steps[Value_co]:
        yield ()
        return self.compute(self._shown(context.prompt), context.earlier)

    def synthetic(self, question: SyntheticQuestion) -> Value_co:
        prompt, earlier = self._shown(question.prompt), {need: question.value(need) for need in self.after}
        known = question.source.computed if self.per_image else {}
        if (self, prompt) not in known:
            known[self, prompt] = self.compute(prompt, earlier)
        return known[self, prompt]  # type: ignore[no-any-return]

    def _shown(self, prompt: Prompt) -> Prompt:
        return _blinded(Prompt(prompt.media, "") if self.per_image else prompt)


@dataclass(frozen=True, kw_only=True)
class Variant(Need[Value_co]):
    """Another need, on a changed image or prompt, or from another model."""

    need: Need[Any] = GREEDY
    model: str | None = None
    model_args: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """These two are as the flags of the same names. With no `model`, `model_args` change those of the run's."""

    def image(self, image: Image.Image, earlier: Earlier) -> Image.Image:
        """Changes the full-size image, after any perturbation."""
        return image

    def prompt(self, prompt: Prompt, earlier: Earlier) -> Prompt:
        """Changes the text or the decoding, but not the image."""
        return prompt

    @property
    def requires(self) -> set[str]:
        return set()

    @property
    def parts(self) -> Sequence[Need[Any]]:
        return [*self.after, self.need]

    @property
    def reads_again(self) -> bool:
        return bool(self.model or self.model_args) or type(self).image is not Variant.image or super().reads_again

    def encode(self, value: Any) -> Tensors:
        return self.need.encode(value)

    def decode(self, tensors: Tensors) -> Any:
        return self.need.decode(tensors)

    def changed(self, prompt: Prompt, earlier: Earlier, earlier_keys: Sequence[str] = ()) -> Prompt:
        """What `need` is asked. Questions whose image is changed in the same way still share it."""
        asked = self.prompt(shown := _blinded(prompt), earlier)
        if asked.media != shown.media:
            raise HarnessError(f"{self.kind}.prompt cannot change the image; define `image` for that")
        prompt = replace(asked, media=prompt.media)
        if type(self).image is Variant.image:
            return prompt
        key = digest(self.identity() | dict.fromkeys(("need", "model", "model_args")), earlier_keys)
        return replace(prompt, media=prompt.media.with_edit(_Edit(key, functools.partial(self._edit, earlier))))

    def _edit(self, earlier: Earlier, image: Image.Image, frame: int) -> Image.Image:
        changed = self.image(image.copy(), earlier)
        if 0 in changed.size:
            raise QuestionError(f"{self.kind} made an image with no pixels")
        return changed.convert("RGB")

    def synthetic(self, question: SyntheticQuestion) -> Value_co:
        earlier = {need: question.value(need) for need in self.after}
        changed = self.changed(question.prompt, earlier, [str(question.random.random()) for _ in earlier])
        changed.image()  # so that a bug in `image` shows
        return question.asked_again(changed).value(self.need)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _Edit:
    """A change to an image that shows nothing of its settings."""

    key: str
    change: Callable[[Image.Image, int], Image.Image] = field(compare=False, repr=False)

    def identity(self) -> dict[str, object]:
        return {"variant": self.key}

    def apply(self, image: Image.Image, frame: int) -> Image.Image:
        return self.change(image, frame)


def _blinded(prompt: Prompt) -> Prompt:
    """For hooks. A dataset's words are often the source of its gold answers, and an occlusion holds the gold region."""
    edits = tuple(_Edit(digest(edit.identity()), edit.apply) for edit in prompt.media.edits)
    return replace(prompt, words=(), media=replace(prompt.media, edits=edits))


class TrainSplit(Protocol):
    """The questions that a method is trained on, with their gold answers."""

    @property
    def examples(self) -> Sequence[Example]: ...

    def values(self, need: Need[Value]) -> list[Value]: ...

    def collect(self, needs: Sequence[Need[Value] | None]) -> list[Value]:
        """Given a need for each question, its value. `None` gives `None`."""

    def judge(self, answers: Sequence[tuple[Example, str]]) -> NDArray[np.float64]: ...


@dataclass(frozen=True)
class Supervised(Need[Value_co], ABC):
    """Made from gold answers, so only the train split holds it."""

    stored = False
    train_only = True

    def prefetch(self, example: Example) -> Sequence[Need[Any]]:
        """Evidence that `from_labels` will collect, and that is cheaper while the model has the image at hand."""
        return ()

    @abstractmethod
    def from_labels(self, train: TrainSplit) -> list[Value_co]:
        """A value for each question, which depends on no other question."""


def with_dependencies(needs: Iterable[Need[Any]]) -> list[Need[Any]]:
    """The needs, and all that they are made from, each once."""
    found = dict.fromkeys(needs)
    for need in (queue := list(found)):
        _check_parts(need)
        for earlier in (*need.after, *([GREEDY] if need.about_answer else [])):
            if earlier not in found:
                found[earlier] = None
                queue.append(earlier)
    return queue


@functools.lru_cache(maxsize=1024)
def _check_parts(need: Need[Any], *users: Need[Any]) -> None:
    """`users` are the needs that led to it."""
    if not isinstance(need, Need):
        raise HarnessError(f"{need!r} is not a need; write an instance, such as `TokenLogprobs()`")
    if need in users:
        cycle = " → ".join(each.kind for each in (*users[users.index(need) :], need))
        raise HarnessError(f"{need.kind} is made from itself: {cycle}")
    if not isinstance(need.after, Sequence):
        raise HarnessError(f"{need.kind}.after must be a tuple of needs, such as `(AttentionMap(),)`")
    for part in need.parts:
        _check_parts(part, *users, need)
        if part.train_only or "fine_tuning" in part.requires:
            raise HarnessError(f"{need.kind} cannot be made from {part.kind}, which only some splits hold")
        if need.per_image and not part.per_image:
            raise HarnessError(f"{need.kind} is per_image, but is made from {part.kind}, which is about a question")


def replies_in(value: Any) -> Sequence[Reply]:
    several = value if isinstance(value, tuple) else (value,)
    return several if all(isinstance(each, Reply) for each in several) else ()


def with_answers(value: Any, extract: Callable[[str], str]) -> Any:
    """The value, with the answer extracted from any reply in it."""
    read = tuple(replace(reply, extracted=extract(reply.text)) for reply in replies_in(value))
    return read[0] if isinstance(value, Reply) else read or value


def encode_json(value: object) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(value, allow_nan=False, default=_plain).encode(), np.uint8)


def decode_json(text: NDArray[Any]) -> Any:
    return json.loads(text.tobytes())


def encode_replies(replies: Sequence[Reply]) -> NDArray[np.uint8]:
    """`reasoning` is left out where there is none."""
    names = [each.name for each in fields(Reply)]
    return encode_json(
        [{name: getattr(reply, name) for name in names if name != "reasoning" or reply.reasoning} for reply in replies]
    )


def decode_replies(text: NDArray[Any]) -> list[dict[str, Any]]:
    return [
        {name: tuple(value) if isinstance(value, list) else value for name, value in reply.items()}
        for reply in decode_json(text)
    ]


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"it gave a {type(value).__name__}")
