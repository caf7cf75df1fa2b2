"""A backend that runs another on several workers."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from harness.core.errors import require_extra
from harness.evidence.distributed.pool import check_device
from harness.models import Backend, ImageRequests, ModelConfig, Outcome


class OnRay(Backend):
    def __init__(self, inner: Backend, choice: ModelConfig, cache_dir: Path) -> None:
        require_extra("ray", "--workers or --ray_address", "ray")
        check_device(inner)
        self.inner, self.choice, self.cache_dir, self.name = inner, choice, cache_dir, inner.name
        self._running = ExitStack()

    def collect(self, visits: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        from harness.evidence.distributed.driver import collect

        return self._running.enter_context(closing(collect(self.inner, list(visits), self.choice, self.cache_dir)))

    def close(self) -> None:
        self._running.close()
