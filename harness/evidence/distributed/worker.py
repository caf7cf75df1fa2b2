"""One copy of the model, in an actor of Ray Data's pool."""

from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from socket import gethostname
from typing import Any

import ray

from harness.core.errors import HarnessError
from harness.core.files import default_cache_dir
from harness.core.media import InMemory
from harness.evidence.distributed.messages import Begin, Borrow, Message, Report
from harness.evidence.distributed.shard import with_media
from harness.models import Backend, Outcome
from harness.models.checkpoint import Checkpoint, resolve_checkpoint

SAME_EVERYWHERE = ("abstention-harness", "transformers")


@dataclass(frozen=True)
class Assignment:
    """Made on the driver, whose word on the model goes into every store key and result."""

    backend: Backend
    cache_dir: Path
    versions: dict[str, str] = field(default_factory=lambda: {name: version(name) for name in SAME_EVERYWHERE})

    def check_this_machine(self) -> None:
        for name, wanted in self.versions.items():
            if version(name) != wanted:
                raise HarnessError(f"{name} is {version(name)} there and {wanted} here; install the same version")
        checkpoint: Checkpoint | None = getattr(self.backend, "checkpoint", None)
        if checkpoint and checkpoint.local and self._revision_here(checkpoint.location) != checkpoint.revision:
            raise HarnessError(
                f"{checkpoint.location} is missing there or holds other files; "
                "copy the folder to that path on every machine, or name a model on the Hub"
            )

    def _revision_here(self, folder: str) -> str | None:
        cache_dir = self.cache_dir if self.cache_dir.is_dir() else default_cache_dir()
        return resolve_checkpoint(folder, None, cache_dir).revision if Path(folder).is_dir() else None


class Worker:
    """Its rows are only the shards' numbers.

    Images and outcomes go through the relay. Ray Data cannot read from the driver bit by bit, and when it retries a
    task it drops as many outputs as it has had, though a retry here does not repeat them.
    """

    def __init__(self, assignment: Assignment, relay: Any) -> None:
        self.assignment, self.backend, self.relay = assignment, assignment.backend, relay
        self.loaded = False

    def __call__(self, rows: dict[str, Any]) -> dict[str, Any]:
        try:
            for shard in rows["item"]:
                self._work_through(int(shard))
        except HarnessError as error:
            self._say(HarnessError(f"the worker on {gethostname()}: {error}"))
        return rows

    def __del__(self) -> None:
        self.backend.close()

    def _work_through(self, shard: int) -> None:
        self._say(Begin(shard))
        if not self.loaded:  # before any image is borrowed, so that none is blamed for a death in loading
            self.assignment.check_this_machine()
            self.backend.load()
            self.loaded = True
        while visits := self._say(Borrow(shard)):
            for outcomes in self.backend.collect(visits):
                self._say(Report(shard, list(map(_without_bytes, outcomes))))

    def _say(self, message: Message) -> Any:
        return ray.get(self.relay.say.remote(message))


def _without_bytes(outcome: Outcome) -> Outcome:
    media = replace(outcome.request.prompt.media, source=InMemory(b""))
    return replace(outcome, request=with_media(outcome.request, media))
