"""Runs a backend on several Ray actors. Only the driver, the user's own process, reads images and gets outcomes."""

import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import chain, islice
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, QuestionError, require_extra
from harness.core.media import InMemory, Media
from harness.core.progress import log
from harness.evidence.cluster import Actors, ActorsProcess, check_device, pack, plan_pool, unpack
from harness.models import Backend, ImageRequests, ModelConfig, Outcome, Request

SHARD_IMAGES = 64
FETCH_BYTES = 256 << 20
LOAD_ATTEMPTS = 3
ATTEMPTS_ALONE = 2
SAME_EVERYWHERE = ("abstention-harness", "transformers")

Batch = list[tuple[Any, ...]]  # outcomes, each with its request's place in the fetch instead of the request


class OnRay(Backend):
    """Each worker has one call under way at most, so nothing piles up. They keep their model until `close`."""

    def __init__(self, inner: Backend, config: ModelConfig, cache_dir: Path) -> None:
        require_extra("ray", "--workers or --ray_address", "ray")
        check_device(inner)
        self.inner, self.config, self.cache_dir, self.name = inner, config, cache_dir, inner.name
        self._actors: Any = None
        self._slots: list[Slot] = []

    def load(self) -> None:
        """On one worker. The others start when there are images for them."""
        self._connect()
        self._grow(1)
        list(self._run(iter([Shard([])])))

    def collect(self, images: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        images = iter(images)
        if first := list(islice(images, 1)):
            self._connect()
            first += islice(images, self._pool.workers - 1)
            self._grow(len(first))
            yield from self._run(make_shards(chain(first, images), self._pool.workers, self.config.batch_size))

    def close(self) -> None:
        if self._actors:
            self._actors.close()
        self._actors, self._slots = None, []

    def _connect(self) -> None:
        if self._actors:
            return
        connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        self._actors = Actors() if connected else ActorsProcess()
        try:
            if connected:
                log.info("Using the Ray connection that this process already has")
            elif self.config.ray_address in (None, "local"):
                self._actors.start_local()
            else:
                self._actors.join(self.config.ray_address)
            self._pool = plan_pool(self.inner, self.config.workers, self._actors.machines())
        except BaseException:
            self.close()
            raise

    def _grow(self, workers: int) -> None:
        pool, new = self._pool, range(len(self._slots), workers)
        if not new:
            return
        log.info("Starting %d worker(s) on Ray, each with %d GPU(s) and %d CPU(s)", len(new), pool.gpus, pool.cpus)
        kind, each = ("GPU", pool.gpus) if pool.gpus else ("CPU", pool.cpus)
        if (free := self._actors.free(kind)) < len(new) * each:
            log.warning("Only %d %s(s) are free now; the other workers start when there is room", free, kind)
        for index in new:
            self._slots.append(Slot(index))
            self._actors.start(index, pool)

    def _run(self, shards: Iterator["Shard"]) -> Iterator[list[Outcome]]:
        for slot in self._slots:  # of a `collect` that was not read to its end
            slot.shard = None
        queue = deque(islice(shards, 1))
        while queue or any(slot.shard for slot in self._slots):
            if idle := [slot for slot in self._slots if not slot.calling and (slot.shard or queue)]:
                slot = max(idle, key=lambda slot: slot.loaded)
                slot.shard = slot.shard or queue.popleft()
                queue.extend(() if queue else islice(shards, 1))
                outcomes = self._send(slot, slot.shard)
            else:
                outcomes = self._receive(queue)
            if outcomes:
                yield outcomes

    def _send(self, slot: "Slot", shard: "Shard") -> list[Outcome]:
        """Gives an idle worker its next call. Returns the failures that were met on the way."""
        if not slot.loaded:  # before any image is fetched, so that none is blamed for a death in loading
            versions = {name: version(name) for name in SAME_EVERYWHERE}
            self._call(slot, "load", self.inner, self.cache_dir.resolve(), versions)
            return []
        images, failed = shard.fetch()
        if images:
            self._call(slot, "collect", images)
        else:
            slot.shard = None
        return failed

    def _receive(self, queue: deque["Shard"]) -> list[Outcome]:
        if not (answer := self._actors.wait()):
            return []
        slot: Slot = self._slots[answer[0]]
        result = answer[1]
        called, slot.calling = slot.calling, None
        if isinstance(result, ChildProcessError):
            queue.extendleft([slot.shard] if slot.shard else [])
            self._slots[slot.index] = slot.after_death(called, result)
            self._actors.start(slot.index, self._pool)
        elif isinstance(result, Exception):
            raise result
        elif called == "load":
            slot.loaded = True
        elif result and slot.shard:
            self._call(slot, "next_batch")
            return slot.shard.ack(unpack(result))
        return []

    def _call(self, slot: "Slot", method: str, *arguments: object) -> None:
        slot.calling = method
        self._actors.call(slot.index, method, *map(pack, arguments))


@dataclass
class Slot:
    """The driver's record of a worker."""

    index: int
    failed_loads: int = 0
    calling: str | None = "ready"
    loaded: bool = False
    shard: "Shard | None" = None

    def after_death(self, called: str | None, cause: ChildProcessError) -> "Slot":
        """That of the worker which takes its place."""
        failed_loads = 0 if self.loaded else self.failed_loads + 1
        if failed_loads < LOAD_ATTEMPTS:
            return Slot(self.index, failed_loads)
        if called == "load":
            raise HarnessError(
                f"a worker died {LOAD_ATTEMPTS} times while it loaded the model, perhaps for lack of memory; "
                "try fewer --workers"
            )
        raise HarnessError(f"Ray could not start a worker ({cause}); check that every machine has this environment")


class Shard:
    """Images for one worker at a time: which are unanswered, which are out, and which kill workers."""

    def __init__(self, images: Sequence[ImageRequests]) -> None:
        self._waiting = {image.media: dict.fromkeys(image.requests) for image in images}
        self._fetched: list[Request] = []
        self._deaths: Counter[Media] = Counter()

    def fetch(self) -> tuple[list[ImageRequests], list[Outcome]]:
        """The next images with their bytes, none when all are done, and the failures that were met on the way."""
        failed = self._count_deaths()
        images: list[ImageRequests] = []
        files: dict[str, InMemory] = {}
        for media, requests in list(self._waiting.items()):
            try:
                source = files[media.sha256] = files.get(media.sha256) or InMemory(media.read_bytes())
            except QuestionError as error:
                failed += self._give_up(media, str(error))
                continue
            sent = replace(media, source=source)
            copies = [replace(request, prompt=replace(request.prompt, media=sent)) for request in requests]
            images.append(ImageRequests(sent, copies))
            # Suspects are always first in line, so each goes alone.
            if self._deaths[media] or sum(len(file.content) for file in files.values()) >= FETCH_BYTES:
                break
        self._fetched = [request for image in images for request in self._waiting[image.media]]
        return images, failed

    def ack(self, batch: Batch) -> list[Outcome]:
        """The outcomes that are new, each with the driver's own request."""
        new = []
        for place, *fields in batch:
            request = self._fetched[place]
            if request in (waiting := self._waiting.get(request.prompt.media, {})):
                new.append(Outcome(request, *fields))
                del waiting[request]
                if not waiting:
                    del self._waiting[request.prompt.media]
        return new

    def _count_deaths(self) -> list[Outcome]:
        """What is unanswered at the next fetch went down with its worker."""
        fetched = dict.fromkeys(request.prompt.media for request in self._fetched)
        if not (lost := [media for media in fetched if media in self._waiting]):
            return []
        self._deaths.update(lost)
        if self._deaths[lost[0]] <= ATTEMPTS_ALONE:
            log.warning("A worker died; its %d unfinished input(s) are tried again, one at a time", len(lost))
            return []
        [media] = lost
        cause = f"{media.name}: its worker died on it alone, {ATTEMPTS_ALONE} times (a crash, or out of memory)"
        return self._give_up(media, cause)

    def _give_up(self, media: Media, cause: str) -> list[Outcome]:
        return [Outcome(request, error=cause) for request in self._waiting.pop(media)]


def make_shards(images: Iterable[ImageRequests], workers: int, batch_size: int | str) -> Iterator[Shard]:
    """Near-equal runs of images, made one for each worker at a time."""
    most = max(SHARD_IMAGES, batch_size) if isinstance(batch_size, int) else SHARD_IMAGES
    images = iter(images)
    while some := list(islice(images, workers * most)):
        count = min(workers, len(some))
        yield from (
            Shard(some[index * len(some) // count : (index + 1) * len(some) // count]) for index in range(count)
        )
