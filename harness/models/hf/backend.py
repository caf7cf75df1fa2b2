"""The transformers backend, which gives every kind of evidence."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from harness.core.calls import CAPABILITIES
from harness.core.needs import Need
from harness.core.progress import log
from harness.models.base import Backend
from harness.models.chat import ChatArguments, ChatBackend
from harness.models.choice import ModelConfig
from harness.models.hardware import release_memory
from harness.models.requests import ImageRequests, Outcome
from harness.models.tuning.backend import Tuner

if TYPE_CHECKING:
    from harness.models.hf.engine import Engine

SAMPLER_PREFIX = "vllm."


class HFArguments(ChatArguments):
    device_map: Literal["auto", "balanced", "balanced_low_0", "sequential"] | dict[str, int | str] | None = None
    """Spreads one model over several devices, in place of `--device`."""


class HFBackend(ChatBackend):
    """A checkpoint run by transformers, with every kind of evidence."""

    kind = "hf"

    def __init__(self, choice: ModelConfig, cache_dir: Path) -> None:
        own = {key: value for key, value in choice.model_args.items() if not key.startswith(SAMPLER_PREFIX)}
        self.sampler_arguments: dict[str, Any] = {
            key.removeprefix(SAMPLER_PREFIX): value for key, value in choice.model_args.items() if key not in own
        }
        arguments = HFArguments.parse(own, "--model_args")
        super().__init__(arguments, choice, cache_dir)
        self.device_map = arguments.device_map or self.device
        self.tuner = Tuner(self, cache_dir)
        self.will_fine_tune = False
        self.reasons, model_type = {}, self.checkpoint.model_type
        if not self.family.fast:
            reason = f"fine-tuning needs a family on the fast path, and {model_type} is on the general one"
            self.reasons["fine_tuning"] = reason
        if self.family.token_layout is None:
            self.reasons["token_boxes"] = f"where the image tokens of {model_type} lie is not known"
        self.capabilities = CAPABILITIES.keys() - {"next_best", *self.reasons}

    def flags(self) -> dict[str, Any]:
        return super().flags() | {"sampler": "hf"}

    def expect_fine_tuning(self) -> None:
        self.will_fine_tune = True

    def stage(self, need: Need[Any]) -> Backend:
        return self.tuner if "fine_tuning" in need.requires else self

    def collect(self, visits: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        from harness.models.hf.batching import Batcher

        return Batcher(self.engine, self.batch_size, self.device).collect(visits)

    def load(self) -> None:
        _ = self.engine

    def close(self) -> None:
        if vars(self).pop("engine", None):
            release_memory()

    @cached_property
    def engine(self) -> "Engine":
        from harness.models.hf.loading import load_engine

        slow = "" if self.family.fast else f" on the slower general path, as its type is {self.checkpoint.model_type}"
        log.info("Loading %s%s", self.name, slow)
        return load_engine(self)
