"""Feeds the engine batches that fit in memory, and prepares the next while it works."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Literal

import torch

from harness.core.errors import HarnessError, QuestionError
from harness.core.progress import log
from harness.models.hardware import release_memory
from harness.models.hf.engine import Engine, Prepared
from harness.models.requests import ImageRequests, Outcome

AUTO_ON_CPU = 8
AUTO_ON_GPU = 16
AUTO_TOKENS = 32_768  # bounds the pixels that wait in the host's memory
GROW_AFTER = 8


class Batcher:
    def __init__(self, engine: Engine, size: int | Literal["auto"], device: str) -> None:
        self.engine, self.auto = engine, size == "auto"
        self.size = size if isinstance(size, int) else AUTO_ON_CPU if device == "cpu" else AUTO_ON_GPU
        self.largest, self.fitted = self.size, 0

    def collect(self, visits: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        remaining = iter(visits)
        with ThreadPoolExecutor(max_workers=1) as loader:
            upcoming = loader.submit(self._prepare, remaining)
            while any(prepared := upcoming.result()):
                upcoming = loader.submit(self._prepare, remaining)
                batch, failed = prepared
                if failed:
                    yield failed
                yield from self._work_through(batch)

    def _prepare(self, visits: Iterator[ImageRequests]) -> tuple[Prepared, list[Outcome]]:
        batch: Prepared = []
        failed: list[Outcome] = []
        for visit in islice(visits, self.size):
            try:
                batch.append((visit, self.engine.prepare(visit)))
            except QuestionError as error:
                failed += visit.failed(error)
            if self.auto and sum(len(prepared) for _, prepared in batch) >= AUTO_TOKENS:
                break
        return batch, failed

    def _work_through(self, queue: Prepared) -> Iterator[list[Outcome]]:
        """Out of memory halves the images in a batch, and then the questions of one image."""
        while queue:
            batch, queue = queue[: self.size], queue[self.size :]
            unfinished = yield from self._attempt(batch)
            self.fitted = 0 if unfinished else self.fitted + 1
            if not unfinished:
                if self.fitted % GROW_AFTER == 0:  # one outsize input says little about the others
                    self.size = min(2 * self.size, self.largest)
                continue
            if not self.auto:
                raise HarnessError(f"out of memory at --batch_size {self.size}; use --batch_size auto")
            if len(batch) > 1:
                self.size = len(batch) // 2
                log.warning("Out of memory; going on with batches of %d", self.size)
                queue = unfinished + queue
                continue
            [(visit, prepared)] = unfinished
            yield from self._alone(visit, prepared)

    def _alone(self, visit: ImageRequests, prepared: object) -> Iterator[list[Outcome]]:
        """An image whose requests, together, have run out of memory with nothing else in the batch."""
        if len(visit.requests) == 1:
            cause = f"{visit.media.name}: out of memory even alone; lower longest_edge or max_video_pixels"
            yield [Outcome(visit.requests[0], error=cause)]
            return
        middle = len(visit.requests) // 2
        for half in (visit.requests[:middle], visit.requests[middle:]):
            for rest, _ in (yield from self._attempt([(ImageRequests(visit.media, half), prepared)])):
                yield from self._alone(rest, prepared)

    def _attempt(self, batch: Prepared) -> Generator[list[Outcome], None, Prepared]:
        """Returns what was left when memory ran out."""
        finished: set[int] = set()
        try:
            for outcomes in self.engine.work(batch):
                finished.update(id(outcome.request) for outcome in outcomes)
                yield outcomes
        except (RuntimeError, MemoryError) as error:
            if not out_of_memory(error):
                raise
        else:
            return []
        release_memory()  # out here, since the traceback holds the batch's tensors
        left = [([each for each in visit.requests if id(each) not in finished], visit, own) for visit, own in batch]
        return [(ImageRequests(visit.media, requests), own) for requests, visit, own in left if requests]


def out_of_memory(error: Exception) -> bool:
    """The CPU and MPS allocators raise a plain `RuntimeError`."""
    said = any(words in str(error) for words in ("can't allocate memory", "out of memory", "ALLOC_FAILED"))
    return said or isinstance(error, torch.OutOfMemoryError | MemoryError)
