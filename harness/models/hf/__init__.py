"""The transformers backend, which gives every kind of evidence. Its other modules import torch."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from harness.core.calls import CAPABILITIES
from harness.core.errors import HarnessError
from harness.core.needs import Need
from harness.core.tuning import Adapter, FineTuneJob
from harness.models.base import Backend, ModelConfig
from harness.models.chat import Chat, ChatArguments, ChatBackend
from harness.models.hardware import release_memory
from harness.models.requests import ImageRequests, Outcome

if TYPE_CHECKING:
    from harness.models.hf.encodings import Encodings
    from harness.models.hf.engine import Engine
    from harness.models.hf.lora import LoraModel

SAMPLER_PREFIX = "vllm."


class HFArguments(ChatArguments):
    device_map: Literal["auto", "balanced", "balanced_low_0", "sequential"] | dict[str, int | str] | None = None
    """Spreads one model over several devices, in place of `--device`."""


class HFBackend(ChatBackend):
    """A checkpoint run by transformers, with every kind of evidence."""

    kind = "hf"

    def __init__(self, config: ModelConfig, cache_dir: Path) -> None:
        own = {key: value for key, value in config.model_args.items() if not key.startswith(SAMPLER_PREFIX)}
        self.sampler_arguments: dict[str, Any] = {
            key.removeprefix(SAMPLER_PREFIX): value for key, value in config.model_args.items() if key not in own
        }
        arguments = HFArguments.parse(own, "--model_args")
        super().__init__(arguments, config, cache_dir)
        self.device_map = arguments.device_map or self.device
        self.tuner = Tuner(self, cache_dir)
        self.will_fine_tune = False
        self.reasons, model_type = {}, self.checkpoint.model_type
        if not self.family.fast:
            reason = f"fine-tuning needs a family on the fast path, and {model_type} is on the general one"
            self.reasons["fine_tuning"] = reason
            self.loading_note = f" on the slower general path, as its type is {model_type}"
        if self.family.token_layout is None:
            self.reasons["token_boxes"] = f"where the image tokens of {model_type} lie is not known"
        self.capabilities = CAPABILITIES.keys() - {"next_best", *self.reasons}

    def flags(self) -> dict[str, Any]:
        return super().flags() | {"sampler": "hf"}

    def expect_fine_tuning(self) -> None:
        self.will_fine_tune = True

    def stage(self, need: Need[Any]) -> Backend:
        return self.tuner if "fine_tuning" in need.requires else self

    def load_engine(self) -> "Engine":
        from harness.models.hf.engine import Engine
        from harness.models.hf.fast import TreeRunner
        from harness.models.hf.plain import PlainRunner

        chat, model = Chat.load(self), self.load_model()
        kept = self.tuner.encodings if self.will_fine_tune else None
        runner = TreeRunner(model, chat, kept) if self.family.fast else PlainRunner(model, chat)
        return Engine(chat, runner, model, self)

    def load_model(self) -> Any:
        from transformers import AutoModelForImageTextToText, GenerationConfig

        from harness.models.hf.cpu import reuse_tiles, speed_up
        from harness.models.runtime import load_weights

        model = load_weights(self, AutoModelForImageTextToText, device_map=self.device_map)
        model.generation_config = GenerationConfig()  # the checkpoint's sampling defaults are never inherited
        speed_up(model)
        if self.family.tiled:
            reuse_tiles(model)
        return model

    def cannot_load(self, error: Exception) -> HarnessError:
        if type(error).__name__ != "OutOfMemoryError":
            return super().cannot_load(error)
        advice = "free some, or add --model_args device_map=auto"
        return HarnessError(f"{self.name} does not fit in {self.device}'s memory; {advice}")


class Tuner(Backend):
    """The stage that holds adapters. It loads a model of its own, so no other evidence ever meets one."""

    def __init__(self, base: HFBackend, cache_dir: Path) -> None:
        self.base, self.name, self.cache_dir = base, base.name, cache_dir

    def identity(self) -> dict[str, Any]:
        return self.base.identity()

    def fine_tune(self, job: FineTuneJob, folder: Path) -> Adapter:
        return self.lora_model.fine_tune(job, folder)

    def collect(self, images: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        return self.lora_model.collect(images)

    def close(self) -> None:
        if "encodings" in vars(self):
            vars(self).pop("encodings").close()
        if vars(self).pop("lora_model", None):
            release_memory()

    @cached_property
    def encodings(self) -> "Encodings":
        from harness.models.hf.encodings import Encodings

        return Encodings(self.cache_dir)

    @cached_property
    def lora_model(self) -> "LoraModel":
        from harness.models.hf.lora import LoraModel

        return LoraModel(self.base.load_model(), Chat.load(self.base), self.encodings)
