"""A backend that runs another on several workers, and otherwise stands for it."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from harness.core.cost import subject
from harness.core.errors import require_extra
from harness.core.evidence import GREEDY, Need
from harness.core.media import Media
from harness.core.tuning import Tuned
from harness.evidence.distributed.pool import check_device
from harness.models import Backend, ModelChoice, Outcome, Visit


class OnRay(Backend):
    def __init__(self, inner: Backend, choice: ModelChoice, cache_dir: Path) -> None:
        require_extra("ray", "--workers or --ray_address", "ray")
        check_device(inner.stage(GREEDY))
        self.inner, self.choice, self.cache_dir, self.name = inner, choice, cache_dir, inner.name
        self.reads_words, self.continues_replies = inner.reads_words, inner.continues_replies
        self._stages = {inner: self}
        self._running = ExitStack()

    def settings(self) -> dict[str, Any]:
        return self.inner.settings()

    def flags(self) -> dict[str, Any]:
        return self.inner.flags()

    def refusal(self, need: Need[Any]) -> str | None:
        if isinstance(need, Tuned) and self.choice.ray_address is not None:
            return "fine-tuning runs on one machine; run it on one of the cluster's, without --ray_address"
        return self.inner.refusal(need)

    def source(self, need: Need[Any]) -> Need[Any]:
        return self.inner.source(need)

    def box_frame(self, media: Media) -> tuple[int, int] | None:
        return self.inner.box_frame(media)

    def stage(self, need: Need[Any]) -> Backend:
        stage = self.inner.stage(need)
        if isinstance(subject(need), Tuned):
            return stage
        if stage not in self._stages:
            self._stages[stage] = OnRay(stage, self.choice, self.cache_dir)
        return self._stages[stage]

    def collect(self, visits: Iterable[Visit]) -> Iterator[list[Outcome]]:
        from harness.evidence.distributed.driver import collect

        return self._running.enter_context(closing(collect(self.inner, list(visits), self.choice, self.cache_dir)))

    def close(self) -> None:
        self._running.close()
