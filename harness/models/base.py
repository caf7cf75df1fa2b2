"""What every backend is asked, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from harness.core.candidates import Alternatives, Candidate
from harness.core.evidence import GREEDY, Need, Reply, Samples
from harness.core.example import Prompt
from harness.core.hashing import derive_seed
from harness.core.media import Media
from harness.core.schema import Settings
from harness.core.tuning import Adapter, Course
from harness.models.sight import SightLimits

OVERFLOW = "the model's numbers overflowed; try dtype=bfloat16 or dtype=float32"


class ReasoningArguments(Settings):
    """The `--model_args` of every model that may reason before it answers."""

    thinking: bool = False
    """It has an effect only where the template or the server has such a switch."""
    max_reasoning_tokens: int = Field(4096, ge=1, le=131_072)


@dataclass(frozen=True)
class Request:
    """The evidence that one question still lacks."""

    prompt: Prompt
    needs: tuple[Need[Any], ...]
    reply: Reply | None = None
    """The greedy reply where it is known already. Otherwise `needs` asks for it."""
    seed: int = 0

    def sample_seed(self, index: int) -> int:
        """Depends on the question and the sample alone, never on their place in a batch."""
        return derive_seed(self.seed, self.prompt.media.identity(), self.prompt.text, index)


@dataclass(frozen=True)
class Visit:
    """All the requests about one image, so that it is encoded once."""

    media: Media
    requests: Sequence[Request]


@dataclass
class Outcome:
    """A value for each of a request's needs, or the reason why there is none."""

    request: Request
    values: dict[Need[Any], Any] = field(default_factory=dict)
    error: str | None = None

    @property
    def reply(self) -> Reply:
        """The greedy reply, which came with the request or has been written since."""
        reply: Reply = self.request.reply or self.values[GREEDY]
        return reply

    def check_numbers(self) -> None:
        if not all(map(_finite, self.values.values())):
            self.error = OVERFLOW


def _finite(value: Any) -> bool:
    match value:
        case tuple():
            return all(map(_finite, value))
        case Candidate():
            return _finite(value.logprobs) and _finite(value.state)
    return bool(np.isfinite((value.logprobs or ()) if isinstance(value, Reply) else value).all())


class Backend(ABC):
    """A model that is not loaded until `collect` is called. Until then it can be sent to another process."""

    name: str
    reads_words = False
    """Whether it is given the OCR words and the bare question, which store keys then cover."""
    has_model = True
    """A bundle has none, and can only repeat what it holds."""
    continues_replies = True
    """Whether a prompt may have an `opening`."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """All that can change the evidence, with what matters to video alone under `video`.

        It is part of every store key and result, so it holds no secret.
        """

    @abstractmethod
    def flags(self) -> dict[str, Any]:
        """The run settings, such as `model` and `model_args`, that select this very model again."""

    @abstractmethod
    def collect(self, visits: Iterable[Visit]) -> Iterator[list[Outcome]]:
        """One outcome per request, in batches as they finish."""

    def prepared(self, prompt: Prompt) -> list[str | NDArray[Any]]:
        """The text, tokens and pixels that the model would be given for an image. No weights are loaded."""
        limits = SightLimits(longest_edge=self.settings().get("longest_edge"))
        return [prompt.text, limits.look(prompt.media).stacked()]

    def refusal(self, need: Need[Any]) -> str | None:
        """Why it cannot give this kind of evidence, if it cannot."""
        return None

    def source(self, need: Need[Any]) -> Need[Any]:
        """What is collected for this need, where another kind has the same values."""
        return Samples(need.count) if isinstance(need, Alternatives) else need

    def expect_fine_tuning(self) -> None:  # noqa: B027
        """A hint before `collect`, so that the images that it encodes can be kept."""

    def fine_tune(self, course: Course, folder: Path) -> Adapter:
        """Only the stage of a `Tuned` need does this. It goes on from any checkpoints in `folder`."""
        raise TypeError(f"{type(self).__name__} does not fine-tune")

    def box_frame(self, media: Media) -> tuple[int, int] | None:
        """The width and height in whose pixels the model writes boxes, unless it writes thousandths."""
        return None

    def stage(self, need: Need[Any]) -> "Backend":
        """The backend that collects this need. Stages run one at a time, each closed before the next."""
        return self

    def close(self) -> None:  # noqa: B027
        """Give back the model's memory. A later `collect` loads it again."""
