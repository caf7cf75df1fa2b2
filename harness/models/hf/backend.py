"""The transformers backend, which gives every kind of evidence."""

import gc
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from harness.core.progress import log
from harness.models.base import Outcome, Visit
from harness.models.choice import ModelChoice
from harness.models.local import CheckpointArguments, LocalBackend

if TYPE_CHECKING:
    from harness.models.hf.engine import Engine

SAMPLER_PREFIX = "vllm."


class HFArguments(CheckpointArguments):
    device_map: Literal["auto", "balanced", "balanced_low_0", "sequential"] | dict[str, int | str] | None = None
    """Spreads one model over several devices, in place of `--device`."""


class HFBackend(LocalBackend):
    kind = "hf"

    def __init__(self, choice: ModelChoice, cache_dir: Path) -> None:
        own = {key: value for key, value in choice.model_args.items() if not key.startswith(SAMPLER_PREFIX)}
        self.sampler_arguments: dict[str, Any] = {
            key.removeprefix(SAMPLER_PREFIX): value for key, value in choice.model_args.items() if key not in own
        }
        arguments = HFArguments.parse(own, "--model_args")
        super().__init__(arguments, choice, cache_dir)
        self.device_map = arguments.device_map or self.device

    def flags(self) -> dict[str, Any]:
        return super().flags() | {"sampler": "hf"}

    def collect(self, visits: Iterable[Visit]) -> Iterator[list[Outcome]]:
        from harness.models.hf.batching import Batcher

        return Batcher(self.engine, self.batch_size, self.device).collect(visits)

    def close(self) -> None:
        if vars(self).pop("engine", None):
            import torch

            gc.collect()
            torch.cuda.empty_cache()

    @cached_property
    def engine(self) -> "Engine":
        from harness.models.hf.loading import load_engine

        slow = "" if self.family.fast else f" on the slower general path, as its type is {self.checkpoint.model_type}"
        log.info("Loading %s%s", self.name, slow)
        return load_engine(self)
