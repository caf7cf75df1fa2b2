"""The contract of a backend."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray
from pydantic import Field

from harness.core.calls import CAPABILITIES, Call, Generate, Reply
from harness.core.errors import QuestionError
from harness.core.example import Prompt
from harness.core.hashing import code_hash
from harness.core.media import Media
from harness.core.needs import Need
from harness.core.schema import Settings
from harness.core.tuning import Adapter, FineTuneJob
from harness.models.choice import ModelConfig
from harness.models.requests import ImageRequests, Outcome, Request, RequestState, cannot_make
from harness.models.sight import SightLimits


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

    def __init__(self, config: ModelConfig, cache_dir: Path) -> None:
        self.config = config
        self.name: str = str(config.model_args.get("pretrained", self.kind))

    def settings(self) -> dict[str, Any]:
        """All that can change the evidence, with what matters to video alone under `video`.

        It is part of every store key and result, so it holds no secret.
        """
        raise NotImplementedError(f"the backend {self.kind} must define `settings`")

    def identity(self) -> dict[str, Any]:
        code = code_hash(type(self))
        return {"backend": self.kind, **self.settings(), **({"code": code} if code else {})}

    def flags(self) -> dict[str, Any]:
        """The run settings that select this very model again. By default, the `model_args` that `settings` shows."""
        shown = self.settings()
        return {"model": self.kind, "model_args": {k: v for k, v in self.config.model_args.items() if k in shown}}

    def generate(self, prompt: Prompt, temperature: float, seed: int) -> Reply:
        """Temperature 0 is greedy. Raise `QuestionError` to fail this question alone."""
        raise NotImplementedError(f"the backend {self.kind} must define `generate` or `collect`")

    def answer(self, request: Request, call: Call) -> Any:
        if not isinstance(call, Generate):
            raise cannot_make(call)
        return self.generate(request.prompt.asking(call.question), call.temperature, request.sample_seed(call.sample))

    def collect(self, images: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        """One outcome per request, in batches as they finish."""
        for request in (request for image in images for request in image.requests):
            state = RequestState(request, self.capabilities, None)
            while calls := state.pending():
                start = time.perf_counter()
                try:
                    state.supply(calls[0], self.answer(request, calls[0]), time.perf_counter() - start)
                except QuestionError as error:
                    state.fail(error)
            yield [state.timed(self.hardware())]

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
        limits = SightLimits(longest_edge=self.settings().get("longest_edge"))
        return [prompt.text, limits.look(prompt.media).stacked()]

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
