"""The contract of a backend, and the arguments that all backends take."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, PositiveInt

from harness.core.calls import CAPABILITIES, Call, Generate, Reply
from harness.core.errors import HarnessError, QuestionError
from harness.core.example import Prompt
from harness.core.hashing import code_hash
from harness.core.media import SMALL_IMAGE, Media, load_image
from harness.core.needs import Need
from harness.core.schema import Settings
from harness.core.tuning import Adapter, FineTuneJob
from harness.core.video import load_frames
from harness.models.requests import ImageRequests, Outcome, Request, RequestState, cannot_make


class ModelConfig(Settings):
    model: str = "hf"
    """A backend, or a checkpoint for the `hf` backend."""
    model_args: dict[str, Any] = {}
    device: str | None = None
    batch_size: PositiveInt | Literal["auto"] = "auto"
    """Images that are decoded together."""
    sampler: Literal["vllm", "hf"] | None = None
    workers: PositiveInt | None = None
    ray_address: str | None = None

    @property
    def distributed(self) -> bool:
        return self.workers is not None or self.ray_address is not None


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
    max_frames: int = Field(32, ge=1, le=1024)
    max_video_pixels: int = Field(8_000_000, ge=1024)
    """Over all the frames together."""
    boxes: Literal["auto", "thousandths", "pixels"] = "auto"
    """The scale on which the model writes boxes. It changes how replies are scored, not the replies."""

    def preprocess(self, media: Media) -> VisualInput:
        if not media.video:
            image = load_image(media)
            return VisualInput([self._shrink(image)], small=media.small and max(image.size) <= SMALL_IMAGE)
        frames = load_frames(media, self.max_frames, self.max_video_pixels)
        images = [self._shrink(media.edited(image, index)) for index, image in enumerate(frames.images)]
        return VisualInput(images, frames.times)

    def image_settings(self) -> dict[str, Any]:
        video = {"max_frames": self.max_frames, "max_video_pixels": self.max_video_pixels}
        return {"longest_edge": self.longest_edge, "video": video}

    def _shrink(self, image: Image.Image) -> Image.Image:
        if self.longest_edge is None or max(image.size) <= self.longest_edge:
            return image
        width, height = (max(1, round(side * self.longest_edge / max(image.size))) for side in image.size)
        return image.resize((width, height), Image.Resampling.LANCZOS)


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
        return "this machine"

    def prepared(self, prompt: Prompt) -> list[str | NDArray[Any]]:
        """The text, tokens and pixels that the model would be given for an image. No weights are loaded."""
        limits = ImageConfig(longest_edge=self.settings().get("longest_edge"))
        return [prompt.text, limits.preprocess(prompt.media).stacked()]

    def box_frame(self, media: Media) -> tuple[int, int] | None:
        """The width and height in whose pixels the model writes boxes, unless it writes thousandths."""
        return None

    def expect_fine_tuning(self) -> None:
        """A hint before `collect`, so that the images that it encodes can be kept."""

    def fine_tune(self, job: FineTuneJob, folder: Path) -> Adapter:
        """Only the stage of a `Tuned` need does this. It goes on from any checkpoints in `folder`."""
        raise TypeError(f"{type(self).__name__} does not fine-tune")

    def load(self) -> None:
        """Do now what the first question would, so that its time is not taken for the question's."""

    def close(self) -> None:
        """Give back the model's memory. A later `collect` loads it again."""
