"""Gathers the documents of many requests into batches for one gate."""

from collections.abc import Sequence
from concurrent.futures import Future
from itertools import islice
from queue import Empty, SimpleQueue
from threading import Thread
from typing import NamedTuple

from harness.gate.apply import Gate
from harness.gate.decisions import Decision
from harness.gate.reader import DocumentJob

LINGER_SECONDS = 0.02
"""A batch waits so long for each further request."""
MOST_REQUESTS = 16


class _Waiting(NamedTuple):
    jobs: Sequence[DocumentJob]
    result: Future[list[Decision]]


class RequestBatcher:
    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self._queue: SimpleQueue[_Waiting | None] = SimpleQueue()
        self._thread = Thread(target=self._work, name="harness-gate", daemon=True)
        self._thread.start()

    def submit(self, jobs: Sequence[DocumentJob]) -> Future[list[Decision]]:
        """A request that is cancelled before its batch starts costs nothing."""
        self._queue.put(waiting := _Waiting(jobs, Future()))
        return waiting.result

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join()

    def _work(self) -> None:
        while batch := self._gather():
            self._decide([each for each in batch if each.result.set_running_or_notify_cancel()])
            del batch  # or its documents would stay until the next request

    def _gather(self) -> list[_Waiting]:
        """Empty once it is closed."""
        batch: list[_Waiting] = []
        while len(batch) < MOST_REQUESTS:
            try:
                waiting = self._queue.get(timeout=LINGER_SECONDS if batch else None)
            except Empty:
                break
            if waiting is None:
                self._queue.put(None)
                break
            batch.append(waiting)
        return batch

    def _decide(self, batch: Sequence[_Waiting]) -> None:
        """All are answered together, so that their clients come back together. After a fault, each is tried alone."""
        try:
            decided = iter(list(self.gate.decide(job for each in batch for job in each.jobs)))
        except Exception as error:
            for each in batch:
                self._decide([each]) if len(batch) > 1 else each.result.set_exception(error)
            return
        for each in batch:
            each.result.set_result([decision for own in islice(decided, len(each.jobs)) for decision in own])
