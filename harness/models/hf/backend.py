"""The transformers backend, which gives every kind of evidence."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from harness.core.cost import subject
from harness.core.evidence import AttentionMap, Need
from harness.core.progress import log
from harness.core.tuning import Tuned
from harness.models.base import Backend, Outcome, Visit
from harness.models.chat import ChatArguments, ChatBackend
from harness.models.choice import ModelChoice
from harness.models.hardware import release_memory
from harness.models.tuning.backend import Tuner

if TYPE_CHECKING:
    from harness.models.hf.engine import Engine

SAMPLER_PREFIX = "vllm."


class HFArguments(ChatArguments):
    device_map: Literal["auto", "balanced", "balanced_low_0", "sequential"] | dict[str, int | str] | None = None
    """Spreads one model over several devices, in place of `--device`."""


class HFBackend(ChatBackend):
    kind = "hf"

    def __init__(self, choice: ModelChoice, cache_dir: Path) -> None:
        own = {key: value for key, value in choice.model_args.items() if not key.startswith(SAMPLER_PREFIX)}
        self.sampler_arguments: dict[str, Any] = {
            key.removeprefix(SAMPLER_PREFIX): value for key, value in choice.model_args.items() if key not in own
        }
        arguments = HFArguments.parse(own, "--model_args")
        super().__init__(arguments, choice, cache_dir)
        self.device_map = arguments.device_map or self.device
        self.tuner = Tuner(self, cache_dir)
        self.will_fine_tune = False

    def flags(self) -> dict[str, Any]:
        return super().flags() | {"sampler": "hf"}

    def refusal(self, need: Need[Any]) -> str | None:
        if isinstance(need, Tuned) and not self.family.fast:
            return (
                f"fine-tuning needs a family on the fast path, and {self.checkpoint.model_type} is on the general one"
            )
        if isinstance(need, AttentionMap) and self.family.token_layout is None:
            return f"where the image tokens of {self.checkpoint.model_type} lie is not known"
        return None

    def expect_fine_tuning(self) -> None:
        self.will_fine_tune = True

    def stage(self, need: Need[Any]) -> Backend:
        return self.tuner if isinstance(subject(need), Tuned) else self

    def collect(self, visits: Iterable[Visit]) -> Iterator[list[Outcome]]:
        from harness.models.hf.batching import Batcher
        from harness.models.word_distance import asks_for_distances, collect_distances

        engine = self.engine
        distances, visits = asks_for_distances(visits)
        if distances:
            return collect_distances(visits, engine.chat.encode, engine.model.get_input_embeddings())
        return Batcher(engine, self.batch_size, self.device).collect(visits)

    def close(self) -> None:
        if vars(self).pop("engine", None):
            release_memory()

    @cached_property
    def engine(self) -> "Engine":
        from harness.models.hf.loading import load_engine

        slow = "" if self.family.fast else f" on the slower general path, as its type is {self.checkpoint.model_type}"
        log.info("Loading %s%s", self.name, slow)
        return load_engine(self)
