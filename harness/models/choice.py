"""The flags that choose a model and say how to run it."""

from typing import Any, Literal

from pydantic import PositiveInt

from harness.core.schema import Settings


class ModelConfig(Settings):
    model: str = "hf"
    """A backend, or a checkpoint for the `hf` backend."""
    model_args: dict[str, Any] = {}
    device: str | None = None
    batch_size: PositiveInt | Literal["auto"] = "auto"
    """Images that are decoded together."""
    sampler: Literal["vllm", "hf"] | None = None
    workers: PositiveInt | None = None
    ray_address: str | None = None

    @property
    def distributed(self) -> bool:
        return self.workers is not None or self.ray_address is not None
