"""The vLLM backend, which gives all the evidence that needs no look inside the model."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveInt

from harness.core.errors import HarnessError, require_extra
from harness.core.progress import log
from harness.models.chat import Chat, ChatArguments, ChatBackend
from harness.models.choice import ModelConfig
from harness.models.requests import ImageRequests, Outcome
from harness.models.vllm.engine import Engine
from harness.models.vllm.process import USE_TRANSFORMERS, EngineProcess
from harness.models.vllm.questioning import VLLM_CAPABILITIES

AUTO_ON_CPU = 4
AUTO_ON_GPU = 32
CPU_CACHE_BYTES = 2 << 30
LONGEST_CONTEXT_THAT_FITS = -1
VIDEO_MODEL_TYPES = frozenset({"qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe"})


class VLLMArguments(ChatArguments):
    tensor_parallel_size: PositiveInt = 1
    gpu_memory_utilization: float = Field(0.9, gt=0, le=1)
    max_model_len: PositiveInt | None = None
    enforce_eager: bool = False


class VLLMBackend(ChatBackend):
    """A checkpoint run by vLLM, which shows nothing of the model's insides."""

    kind = "vllm"
    capabilities = VLLM_CAPABILITIES
    reasons = {"any_temperature": f"vLLM samples only at temperatures from 0.01 to 2; {USE_TRANSFORMERS}"}

    def __init__(self, choice: ModelConfig, cache_dir: Path) -> None:
        arguments = VLLMArguments.parse(choice.model_args, "--model_args for vLLM")
        if choice.device and choice.device.partition(":")[0] not in ("cuda", "cpu"):
            raise HarnessError(f"vLLM cannot run on --device {choice.device}; {USE_TRANSFORMERS}")
        if choice.ray_address is None:
            require_extra("vllm", "the vLLM backend", "vllm")
        super().__init__(arguments, choice, cache_dir)
        self.tuning = arguments.model_dump(exclude=set(ChatArguments.model_fields))
        self.on_cpu = self.device.startswith("cpu")
        self.takes_video = self.checkpoint.model_type in VIDEO_MODEL_TYPES

    def collect(self, visits: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        auto = AUTO_ON_CPU if self.on_cpu else AUTO_ON_GPU
        return self.engine.collect(visits, auto if self.batch_size == "auto" else self.batch_size)

    def load(self) -> None:
        _ = self.engine

    def close(self) -> None:
        if engine := vars(self).pop("engine", None):
            engine.process.close()

    @cached_property
    def engine(self) -> Engine:
        log.info("Loading %s in vLLM", self.name)
        return Engine(Chat.load(self), EngineProcess(self.engine_options(), self.device), takes_video=self.takes_video)

    def engine_options(self) -> dict[str, Any]:
        """The arguments of `vllm.LLM`."""
        images = 1 if self.family.native_video else self.arguments.max_frames
        options = {
            "model": self.checkpoint.location,
            **self.loading_options(),
            **self.tuning,
            "max_model_len": self.tuning["max_model_len"] or LONGEST_CONTEXT_THAT_FITS,
            "dtype": self.arguments.dtype,
            "generation_config": "vllm",  # the checkpoint's sampling defaults are never inherited
            "logprobs_mode": "raw_logprobs",
            "limit_mm_per_prompt": {"image": images, "video": int(self.takes_video)},
            "use_tqdm_on_load": False,
        }
        if self.on_cpu:  # where it would take nine tenths of the memory, and crash on many prompts in chunks
            options |= {
                "kv_cache_memory_bytes": CPU_CACHE_BYTES,
                "enable_chunked_prefill": False,
                "enforce_eager": True,
            }
        return options
