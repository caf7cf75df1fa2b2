"""What every backend is asked, and what it gives back."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from harness.core.evidence import Need, Reply
from harness.core.example import Prompt
from harness.core.hashing import derive_seed
from harness.core.media import Media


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


class Backend(Protocol):
    """A model that is not loaded until `collect` is called."""

    @property
    def name(self) -> str: ...

    def settings(self) -> dict[str, Any]:
        """All that can change the evidence. It is part of every store key and result."""

    def arguments(self) -> dict[str, Any]:
        """The `--model_args` that select this very model again."""

    def collect(self, visits: Iterable[Visit]) -> Iterator[list[Outcome]]:
        """One outcome per request, in batches as they finish."""
