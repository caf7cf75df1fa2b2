"""The flags that choose a model and say how to run it."""

from typing import Any

from pydantic import PositiveInt

from harness.core.schema import Settings


class ModelChoice(Settings):
    model: str = "hf"
    """A backend, or a checkpoint for the `hf` backend."""
    model_args: dict[str, Any] = {}
    device: str | None = None
    batch_size: PositiveInt = 4
    """Images that are decoded together."""
