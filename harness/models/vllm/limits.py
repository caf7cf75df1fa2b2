"""Sizes vLLM's engine for its inputs. As it starts, it sets memory aside for the largest that it allows."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from harness.core.errors import HarnessError
from harness.core.progress import log
from harness.models.vllm.process import EngineProcess, Job, VLLMOutput

CONTEXT_STEP = 4096
FITS_IN_MEMORY = re.compile(r"estimated maximum model length is (\d+)")


class Limits(NamedTuple):
    """Of one prompt with its reply."""

    tokens: int = 1
    images: int = 1
    videos: int = 0

    def covering(self, *others: "Limits") -> "Limits":
        return Limits(*map(max, zip(self, *others, strict=True)))


class SizedProcess:
    """An engine that starts with its first inputs, and again for any that outgrow it."""

    def __init__(self, start: Callable[[Limits], EngineProcess], longest: int, spare: int, *, fixed: bool) -> None:
        """Unless it is `fixed` at the `longest`, the context is `spare` tokens or more beyond what is needed."""
        self.start, self.spare, self.fixed = start, max(spare, CONTEXT_STEP), fixed
        self.context = longest
        """The longest that it can grow to."""
        self.limits = Limits()
        self.running: EngineProcess | None = None

    def fit(self, needed: Sequence[Limits]) -> None:
        """What no context can hold plays no part. Afterwards `context` may be less, if memory is short."""
        possible = [each for each in needed if each.tokens <= self.context]
        limits = self.limits.covering(*possible)
        if not possible or (self.running and limits == self.limits):
            return
        roomy = -(-(max(each.tokens for each in possible) + self.spare) // CONTEXT_STEP) * CONTEXT_STEP
        limits = limits._replace(tokens=self.context if self.fixed else min(max(roomy, limits.tokens), self.context))
        if self.running:
            log.info("vLLM starts again for a larger input, with a context of %s tokens", f"{limits.tokens:,}")
        self.close()
        try:
            self.running, self.limits = self.start(limits), limits
        except HarnessError as error:
            fits = FITS_IN_MEMORY.search(str(error))
            if self.fixed or not fits:
                raise
            self.context = int(fits[1])
            log.warning("vLLM's memory holds a context of %s tokens, so longer questions fail", f"{self.context:,}")
            self.limits = limits._replace(tokens=self.context)
            self.running = self.start(self.limits)

    def generate(self, jobs: Sequence[Job]) -> list[VLLMOutput]:
        """For jobs that `fit` has been told of."""
        return self.running.generate(jobs) if self.running else []

    def close(self) -> None:
        if self.running:
            self.running.close()
        self.running = None
