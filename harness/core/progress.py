"""What a user sees on stderr while a step runs: a bar on a terminal, and plain lines in a job's log."""

import logging
import math
import sys
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from tqdm import tqdm

log = logging.getLogger("harness")

FIRST_LINE, NEXT_LINE = 15.0, 30.0
"""Seconds until a step's first line in a log, and from one line to the next."""

Item = TypeVar("Item")

if TYPE_CHECKING:
    Bar = tqdm[NoReturn]
else:
    Bar = tqdm


def progress_bar(description: str, total: int | None, unit: str, *, quiet: bool = False) -> Bar:
    """Progress with the time remaining. It shows only once a step proves slow."""
    disable = quiet or not log.isEnabledFor(logging.INFO)
    if not disable and not sys.stderr.isatty():
        return _Lines(description, total, unit)
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=unit == "B",
        delay=1,
        mininterval=0.2,
        smoothing=0.1,
        dynamic_ncols=True,
        disable=disable,
    )


def counted(items: Collection[Item], description: str, unit: str) -> Iterator[Item]:
    """The items, with progress through them."""
    with progress_bar(description, len(items), unit) as bar:
        for item in items:
            yield item
            bar.update()


@contextmanager
def heartbeat(description: str) -> Iterator[None]:
    """Keeps a log from falling silent in work that no step counts, such as a library's."""
    start, stop = time.monotonic(), Event()

    def write() -> None:
        if time.monotonic() - _Lines.last_written > NEXT_LINE:
            log.info("%s: still working after %s", description, tqdm.format_interval(time.monotonic() - start))

    if not sys.stderr.isatty():
        _repeat(write, NEXT_LINE, stop)
    try:
        yield
    finally:
        stop.set()


class _Lines(Bar):
    """A thread writes the lines, so they go on while one unit of work takes long, as when a model loads."""

    last_written = -math.inf

    def __init__(self, description: str, total: int | None, unit: str) -> None:
        self._stop, self._shown = Event(), False
        super().__init__(desc=description, total=total, unit=unit, mininterval=math.inf, gui=True, disable=False)
        step = weakref.ref(self)  # one that is dropped unclosed must still end
        _repeat(lambda: None if (own := step()) is None else own.display(), FIRST_LINE, self._stop)

    def display(self, *_: Any, **__: Any) -> None:
        elapsed, under_way = self.format_dict["elapsed"], not self._stop.is_set()
        amount = tqdm.format_sizeof if self.unit == "B" else "{:,}".format
        count = amount(self.n) + (f" of {amount(self.total)}" if self.total else "")
        units = {"B": "bytes"}.get(self.unit, f"{self.unit}s")
        line = f"{self.desc}: {count} {units} in {tqdm.format_interval(elapsed)}"
        if under_way and self.total and 0 < self.n < self.total:
            line += f", about {tqdm.format_interval(elapsed * (self.total / self.n - 1))} left"
        log.info("%s", line + (f" ({self.postfix})" if under_way and self.postfix else ""))
        self._shown, _Lines.last_written = True, time.monotonic()

    def clear(self, *_: Any, **__: Any) -> None:
        """A line needs no clearing."""

    def close(self) -> None:
        if not self._stop.is_set():
            self._stop.set()
            if self._shown:
                self.display()
        super().close()


def _repeat(write: Callable[[], object], first: float, stop: Event) -> None:
    def run() -> None:
        wait = first
        while not stop.wait(wait):
            write()
            wait = NEXT_LINE

    Thread(target=run, name="harness-progress", daemon=True).start()
