"""The contract of a backend, and the arguments that all backends take."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, PositiveInt, model_validator

from harness.core.calls import CAPABILITIES, Call, Generate, Reply
from harness.core.errors import HarnessError, QuestionError
from harness.core.example import Prompt
from harness.core.hashing import code_hash, digest
from harness.core.media import SMALL_IMAGE, Media, load_image
from harness.core.needs import Need
from harness.core.result import UNNAMED_HARDWARE
from harness.core.schema import Settings
from harness.core.tuning import Adapter, FineTuneJob
from harness.core.video import load_frames
from harness.models.requests import ImageRequests, Outcome, Request, RequestState, cannot_make

VARIANTS = "variants"
"""Among a backend's `reasons`: why it cannot be asked a changed question."""
LOADED = "(loaded)"
"""What flags have as `pretrained` for a model that was given as an object."""


class LoadedModel:
    """A caller's model and processor, in the place of a checkpoint's name."""

    def __init__(self, model: Any, processor: Any) -> None:
        self.model, self.processor = model, processor

    def __str__(self) -> str:
        return LOADED


class ModelConfig(Settings):
    model: str = "hf"
    """A backend, or a checkpoint for the `hf` backend. In Python also a loaded model, beside its `processor`."""
    model_args: dict[str, Any] = {}
    device: str | None = None
    batch_size: PositiveInt | Literal["auto"] = "auto"
    """Images that are decoded together."""
    sampler: Literal["vllm", "hf"] | None = None
    workers: PositiveInt | None = None
    ray_address: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _take_loaded(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        loaded, arguments = hasattr(values.get("model"), "state_dict"), values.get("model_args", {})
        if loaded != (values.get("processor") is not None):
            raise ValueError("a loaded model and its processor go together: model=model, processor=processor")
        rest = {name: value for name, value in values.items() if name != "processor"}
        if not loaded or not isinstance(arguments, Mapping):
            return rest
        if "pretrained" in arguments:
            raise ValueError("model and pretrained both name the model; keep one")
        given = LoadedModel(values["model"], values["processor"])
        return rest | {"model": "hf", "model_args": {**arguments, "pretrained": given}}

    @property
    def distributed(self) -> bool:
        return self.workers is not None or self.ray_address is not None


@dataclass(frozen=True)
class Footprint:
    """What a model will take, in bytes, as far as that can be told before it loads."""

    weights: int | None
    """In memory, where their size is known."""
    download: int
    on_gpu: bool
    available: int | None
    """The GPU memory that must hold the weights, if any must and it can be seen from here."""
    layers: int = 0
    heads: int = 0
    width: int = 0


@dataclass(frozen=True)
class VisualInput:
    images: list[Image.Image]
    times: list[float] | None = None
    """For a video, each frame's second."""
    small: bool = False
    """Whether it is a small image, both in its file and after any edits."""

    def stacked(self) -> NDArray[np.uint8]:
        return np.stack([np.asarray(image) for image in self.images])


class ImageConfig(Settings):
    """The `--model_args` that every backend takes."""

    longest_edge: int | None = Field(None, ge=16)
    max_pixels: int | None = Field(None, ge=256)
    min_pixels: int | None = Field(None, ge=1, le=1 << 25)
    """Bounds on the area of an image or frame."""
    max_frames: int = Field(32, ge=1, le=1024)
    max_video_pixels: int = Field(8_000_000, ge=1024)
    """Over all the frames together."""
    boxes: Literal["auto", "thousandths", "pixels"] = "auto"
    """The scale on which the model writes boxes. It changes how replies are scored, not the replies."""

    @model_validator(mode="after")
    def _check_pixels(self) -> Self:
        if self.min_pixels and self.min_pixels > (self.max_pixels or math.inf):
            raise ValueError("min_pixels is over max_pixels")
        return self

    def preprocess(self, media: Media) -> VisualInput:
        if not media.video:
            image = load_image(media)
            return VisualInput([self._scaled(image)], small=media.small and max(image.size) <= SMALL_IMAGE)
        frames = load_frames(media, self.max_frames, self.max_video_pixels)
        images = [self._scaled(media.edited(image, index)) for index, image in enumerate(frames.images)]
        return VisualInput(images, frames.times)

    def image_settings(self) -> dict[str, Any]:
        video = {"max_frames": self.max_frames, "max_video_pixels": self.max_video_pixels}
        area = self.model_dump(include={"max_pixels", "min_pixels"}, exclude_none=True)
        return {"longest_edge": self.longest_edge, "video": video, **area}

    def _scaled(self, image: Image.Image) -> Image.Image:
        """The upper bounds win over `min_pixels`."""
        size = list(image.size)
        if self.min_pixels and (area := math.prod(size)) < self.min_pixels:
            size = [math.ceil(side * math.sqrt(self.min_pixels / area)) for side in size]
        if self.longest_edge and max(size) > self.longest_edge:
            size = [max(1, round(side * self.longest_edge / max(size))) for side in size]
        if self.max_pixels and (area := math.prod(size)) > self.max_pixels:
            size = [max(1, int(side * math.sqrt(self.max_pixels / area))) for side in size]
        return image if size == list(image.size) else image.resize((size[0], size[1]), Image.Resampling.LANCZOS)


class SystemArguments(Settings):
    """The `--model_args` of every model that chats."""

    system_prompt: str | None = None

    def system_settings(self) -> dict[str, Any]:
        """A digest, since the titles of tables show settings. The flags have the text."""
        return {} if self.system_prompt is None else {"system_prompt": digest(self.system_prompt)[:16]}


class ReasoningArguments(Settings):
    """The `--model_args` of every model that may reason before it answers."""

    thinking: bool = False
    """It has an effect only where the template or the server has such a switch."""
    max_reasoning_tokens: int = Field(4096, ge=1, le=131_072)


class Backend:
    """A model that is not loaded until it is asked. Until then it can be sent to another process.

    The simplest has a `kind`, `settings` and `generate`. One that takes batches overrides `collect`.
    """

    kind: ClassVar[str]
    """What `--model` calls it."""
    capabilities: Collection[str] = frozenset({"generate"})
    """Evidence that requires any other is refused."""
    reasons: Mapping[str, str] = {}
    """Why it lacks a capability, where there is more to say than that it does."""
    reads_words = False
    """Whether it is given the OCR words and the bare question, which store keys then cover."""
    continues_replies = False
    """Whether a prompt may have an `opening`."""
    config = ModelConfig()

    def __init__(self, config: ModelConfig, cache_dir: Path) -> None:
        self.config = config
        self.name: str = str(config.model_args.get("pretrained", self.kind))

    def settings(self) -> dict[str, Any]:
        """All that can change the evidence, with what matters to them alone under `video` and `small_images`.

        It is part of every store key and result, so it holds no secret.
        """
        raise NotImplementedError

    def identity(self) -> dict[str, Any]:
        code = code_hash(type(self))
        return {"backend": self.kind, **self.settings(), **({"code": code} if code else {})}

    def flags(self) -> dict[str, Any]:
        """The run settings that select this very model again. By default, the `model_args` that `settings` shows."""
        shown = self.settings()
        return {"model": self.kind, "model_args": {k: v for k, v in self.config.model_args.items() if k in shown}}

    def settled_arguments(self) -> dict[str, Any]:
        """The `model_args` whose defaults depend on the machine or on other arguments, as they came out."""
        return {}

    def generate(self, prompt: Prompt, temperature: float, seed: int) -> Reply:
        """Temperature 0 is greedy. Raise `QuestionError` to fail this question alone."""
        raise NotImplementedError

    def answer(self, request: Request, call: Call) -> Any:
        if not isinstance(call, Generate):
            raise cannot_make(call)
        reply = self.generate(request.prompt.asking(call.question), call.temperature, request.sample_seed(call.sample))
        if not isinstance(reply, Reply) or not isinstance(reply.text, str):
            raise HarnessError(f"`generate` of the backend {self.kind} must return a harness.Reply that holds text")
        return reply

    def collect(self, images: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        """One outcome per request, in batches as they finish."""
        for request in (request for image in images for request in image.requests):
            state = RequestState(request, self.capabilities, None)
            try:
                for call in state.in_turn(self.hardware()):
                    state.supply(call, self.answer(request, call))
            except QuestionError as error:
                state.fail(error)
            yield [state.outcome]

    def refusal(self, need: Need[Any]) -> str | None:
        """Why it cannot give this kind of evidence, if it cannot."""
        for lacking in sorted(need.requires.difference(self.capabilities)):
            what = CAPABILITIES.get(lacking, lacking)
            return self.reasons.get(lacking, f"--model {self.kind} cannot give {what}; use --model hf")
        return None

    def stage(self, need: Need[Any]) -> "Backend":
        """The backend that collects this need. Stages hold memory one at a time."""
        return self

    def hardware(self) -> str:
        """What its costs are measured on."""
        return UNNAMED_HARDWARE

    def prepared(self, prompt: Prompt) -> list[str | NDArray[Any]]:
        """The text, tokens and pixels that the model would be given for an image. No weights are loaded."""
        limits = ImageConfig(longest_edge=self.settings().get("longest_edge"))
        return [prompt.text, limits.preprocess(prompt.media).stacked()]

    def box_frame(self, media: Media) -> tuple[int, int] | None:
        """The width and height in whose pixels the model writes boxes, unless it writes thousandths."""
        return None

    def footprint(self) -> Footprint | None:
        """For a model that this run would load."""
        return None

    def expect_fine_tuning(self) -> None:
        """A hint before `collect`, so that the images that it encodes can be kept."""

    def plan_encodings(self, images: Sequence[Media], room: int) -> int:
        """About how many bytes of these images it will keep for fine-tuning. It then keeps at most `room`."""
        return 0

    def fine_tune(self, job: FineTuneJob, folder: Path) -> Adapter:
        """Only the stage of a `Tuned` need does this. It goes on from any checkpoints in `folder`."""
        raise TypeError(f"{type(self).__name__} does not fine-tune")

    def load(self) -> None:
        """Do now what the first question would, so that its time is not taken for the question's."""

    def close(self) -> None:
        """Give back the model's memory. A later `collect` loads it again."""
