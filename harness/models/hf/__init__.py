"""The transformers backend, which gives every kind of evidence. Importing it does not import torch."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from harness.core.calls import CAPABILITIES
from harness.core.errors import HarnessError, QuestionError
from harness.core.files import shareable_path
from harness.core.media import Media
from harness.core.needs import Need
from harness.core.tuning import Adapter, FineTuneJob
from harness.models.base import Backend, Footprint, ModelConfig
from harness.models.chat import Chat, ChatArguments, ChatBackend
from harness.models.checkpoint import BYTES_OF, Checkpoint
from harness.models.families import not_fast_because
from harness.models.hardware import is_offloaded, release_memory
from harness.models.hf.adapters import resolve_adapter, resolve_base, with_adapter
from harness.models.requests import ImageRequests, Outcome

if TYPE_CHECKING:
    from harness.models.hf.encodings import Encodings
    from harness.models.hf.engine import Engine
    from harness.models.hf.lora import LoraModel

SAMPLER_PREFIX = "vllm."
SAMPLED_IMAGES = 4


class HFArguments(ChatArguments):
    device_map: Literal["auto", "balanced", "balanced_low_0", "sequential"] | dict[str, int | str] | None = None
    """Spreads one model over several devices, in place of `--device`."""
    peft: str | None = Field(None, min_length=1)
    peft_revision: str | None = None
    max_encodings_gib: float = Field(20, ge=0)
    """Of disk, for the images that fine-tuning keeps encoded."""


class HFBackend(ChatBackend):
    """A checkpoint run by transformers, with every kind of evidence."""

    kind = "hf"

    def __init__(self, config: ModelConfig, cache_dir: Path) -> None:
        own = {key: value for key, value in config.model_args.items() if not key.startswith(SAMPLER_PREFIX)}
        self.sampler_arguments: dict[str, Any] = {
            key.removeprefix(SAMPLER_PREFIX): value for key, value in config.model_args.items() if key not in own
        }
        arguments = HFArguments.parse(own, "--model_args")
        if arguments.peft_revision and not arguments.peft:
            raise HarnessError("peft_revision has no effect without peft")
        self.peft = resolve_adapter(arguments.peft, arguments.peft_revision, cache_dir) if arguments.peft else None
        super().__init__(arguments, config, cache_dir)
        self.not_in_vllm = "peft" if self.peft else None
        """What this model has, that vLLM would leave out."""
        self.device_map = arguments.device_map or self.device
        self.tuner = Tuner(self, cache_dir, int(arguments.max_encodings_gib * 2**30))
        self.will_fine_tune = False
        self.reasons, model_type = {}, self.checkpoint.model_type
        if cause := not_fast_because(self.checkpoint.config):
            reason = f"fine-tuning needs a family on the fast path, and {model_type} is on the general one"
            self.reasons["fine_tuning"] = reason
            self.loading_note = f" on the slower general path, as {cause}"
        elif cause := self.why_no_fine_tuning():
            self.reasons["fine_tuning"] = cause
        if self.family.token_layout is None:
            self.reasons["token_boxes"] = f"where the image tokens of {model_type} lie is not known"
        self.capabilities = CAPABILITIES.keys() - {"next_best", *self.reasons}

    def resolve(self, arguments: HFArguments, cache_dir: Path) -> tuple[str, Checkpoint]:
        if not self.peft:
            return super().resolve(arguments, cache_dir)
        if arguments.pretrained:
            _, base = super().resolve(arguments, cache_dir)
        else:
            base = resolve_base(self.peft, arguments.revision, cache_dir)
        return f"{base.name}+{self.peft.name.rpartition('/')[2]}", base

    def why_no_fine_tuning(self) -> str | None:
        method = self.checkpoint.quantization
        if method and self.peft:
            return "fine-tuning merges the peft adapter first, which would change quantised weights"
        if method not in (None, "bitsandbytes"):
            return f"fine-tuning takes weights that are plain or quantised with bitsandbytes, not with {method}"
        return None

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({"peft": self.peft.revision} if self.peft else {})

    def flags(self) -> dict[str, Any]:
        flags = super().flags()
        if self.peft:
            flags["model_args"]["peft"] = shareable_path(self.peft.source)
            flags["model_args"] |= {} if self.peft.local else {"peft_revision": self.peft.revision}
        return flags | {"sampler": "hf"}

    def gpu_memory(self) -> int | None:
        return super().gpu_memory() if self.device_map == self.device else None

    def expect_fine_tuning(self) -> None:
        self.will_fine_tune = True

    def plan_encodings(self, images: Sequence[Media], room: int) -> int:
        """From the lengths of a few of them."""
        if not self.will_fine_tune:
            return 0
        self.tuner.room = min(self.tuner.room, room)
        chat, lengths = Chat.load(self), []
        for media in images[:: -(-len(images) // SAMPLED_IMAGES)]:
            with suppress(QuestionError):  # its questions will fail with this cause
                lengths.append(chat.process(media.name, chat.preprocess(media), ("?",))["input_ids"].shape[1])
        depths = 1 + len(self.checkpoint.config.get("vision_config", {}).get("deepstack_visual_indexes", ()))
        each_token = depths * self.checkpoint.text_config.get("hidden_size", 0) * BYTES_OF[self.arguments.dtype]
        return min(self.tuner.room, round(len(images) * fmean(lengths or [0]) * each_token))

    def stage(self, need: Need[Any]) -> Backend:
        return self.tuner if "fine_tuning" in need.requires else self

    def load_engine(self) -> "Engine":
        from harness.models.hf.engine import Engine
        from harness.models.hf.fast import TreeRunner
        from harness.models.hf.plain import PlainRunner

        chat, model = Chat.load(self), self.load_model()
        tunes_here = self.will_fine_tune and not self.distributed and not is_offloaded(model)
        kept = self.tuner.encodings if tunes_here else None
        runner = TreeRunner(model, chat, kept) if self.family.fast else PlainRunner(model, chat)
        return Engine(chat, runner, model, self)

    def load_model(self, *, to_fine_tune: bool = False) -> Any:
        from transformers import GenerationConfig

        from harness.models.hf.cpu import reuse_tiles, speed_up

        model = self.load_base()
        if self.peft:
            model = with_adapter(model, self.peft, merged=to_fine_tune and not is_offloaded(model))
        model.generation_config = GenerationConfig()  # the checkpoint's sampling defaults are never inherited
        if self.checkpoint.quantization:  # its library has kernels of its own
            keep_4bit_layout(model)
        else:
            speed_up(model)
        if self.family.tiled:
            reuse_tiles(model)
        return model

    def load_base(self) -> Any:
        """Frozen, and the harness's own to change."""
        from transformers import AutoModelForImageTextToText
        from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

        from harness.models.runtime import load_weights

        method = self.checkpoint.quantization
        if method and not any(known.startswith(method) for known in AUTO_QUANTIZATION_CONFIG_MAPPING):
            raise self.cannot_load(ValueError("transformers does not know that method, and would ignore it"))
        return load_weights(self, AutoModelForImageTextToText, device_map=self.device_map)

    def cannot_load(self, error: Exception) -> HarnessError:
        if type(error).__name__ != "OutOfMemoryError":
            return super().cannot_load(error)
        advice = "free some, or add --model_args device_map=auto"
        return HarnessError(f"{self.name} does not fit in {self.device}'s memory; {advice}")


def keep_4bit_layout(model: Any) -> None:
    """On some CPUs bitsandbytes repacks 4-bit weights, which rounds their scales and fails on many shapes."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False


class Tuner(Backend):
    """The stage that holds adapters. It loads a model of its own, so no other evidence ever meets one."""

    def __init__(self, base: HFBackend, cache_dir: Path, room: int) -> None:
        self.base, self.name, self.cache_dir, self.room = base, base.name, cache_dir, room

    def identity(self) -> dict[str, Any]:
        return self.base.identity()

    def footprint(self) -> Footprint:
        return self.base.footprint()

    def plan_encodings(self, images: Sequence[Media], room: int) -> int:
        return self.base.plan_encodings(images, room)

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

        return Encodings(self.cache_dir, self.room)

    @cached_property
    def lora_model(self) -> "LoraModel":
        from harness.models.hf.lora import LoraModel

        return LoraModel(self.base.load_model(to_fine_tune=True), Chat.load(self.base), self.encodings)
