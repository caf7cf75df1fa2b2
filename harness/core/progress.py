"""What a user sees on stderr while a step runs."""

import logging
import sys
from typing import NoReturn

from tqdm import tqdm

log = logging.getLogger("harness")


def progress_bar(description: str, total: int | None, unit: str, *, quiet: bool = False) -> "tqdm[NoReturn]":
    """A bar with the time remaining. It shows only once a step proves slow, and seldom redraws in a log."""
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=unit == "B",
        delay=1,
        mininterval=0.2 if sys.stderr.isatty() else 15,
        smoothing=0.1,
        dynamic_ncols=True,
        disable=quiet or not log.isEnabledFor(logging.INFO),
    )
