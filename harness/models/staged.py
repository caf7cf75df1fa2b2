"""Two backends on one checkpoint: one draws the samples, and the other does the rest."""

from collections.abc import Iterable, Iterator
from typing import Any

from harness.core.cost import subject
from harness.core.evidence import Need, Samples
from harness.core.media import Media
from harness.models.base import Backend, Outcome, Visit


class WithSampler(Backend):
    def __init__(self, main: Backend, sampler: Backend) -> None:
        self.main, self.sampler, self.name = main, sampler, main.name

    def settings(self) -> dict[str, Any]:
        return self.main.settings() | {"sampler": self.sampler.settings()["backend"]}

    def flags(self) -> dict[str, Any]:
        return self.main.flags() | {"sampler": self.sampler.settings()["backend"]}

    def stage(self, need: Need[Any]) -> Backend:
        return self.sampler if isinstance(self.source(subject(need)), Samples) else self.main.stage(need)

    def refusal(self, need: Need[Any]) -> str | None:
        return (self.sampler if self.stage(need) is self.sampler else self.main).refusal(need)

    def expect_fine_tuning(self) -> None:
        self.main.expect_fine_tuning()

    def box_frame(self, media: Media) -> tuple[int, int] | None:
        return self.main.box_frame(media)

    def collect(self, visits: Iterable[Visit]) -> Iterator[list[Outcome]]:
        raise TypeError("collect from each need's `stage`, so that the two never hold memory at once")
