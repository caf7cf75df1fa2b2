"""Backends: the only code that touches a model."""

from pathlib import Path

from harness.core.errors import HarnessError, unknown_name
from harness.models.base import Backend, Outcome, Request, Visit
from harness.models.choice import ModelChoice
from harness.models.hf.backend import HFBackend

__all__ = ["Backend", "ModelChoice", "Outcome", "Request", "Visit", "find_backend"]

BACKENDS = {"hf": HFBackend}


def find_backend(choice: ModelChoice, cache_dir: Path) -> Backend:
    """The backend that the user chose, checked and pinned to its revision, but not loaded."""
    if choice.model in BACKENDS:
        return BACKENDS[choice.model](choice, cache_dir)
    if "/" not in choice.model and not Path(choice.model).is_dir():
        raise unknown_name("backend", choice.model, BACKENDS)
    if "pretrained" in choice.model_args:
        raise HarnessError("--model and --model_args pretrained=… both name a checkpoint; keep one")
    arguments = {**choice.model_args, "pretrained": choice.model}
    return HFBackend(choice.model_copy(update={"model_args": arguments}), cache_dir)
