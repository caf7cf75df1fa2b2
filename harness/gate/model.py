"""The very model that a gate was certified with, or an error that says what differs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError
from harness.gate.record import Model
from harness.models import Backend, ModelChoice, find_backend
from harness.models.catalog import BACKENDS, check_foreign_flags


def same_backend(model: Model, given: Mapping[str, Any], cache_dir: Path) -> Backend:
    """`given` may say where the model now is, and how to run it."""
    choice = ModelChoice.parse(given, "gate")
    if choice.distributed or choice.sampler:
        raise HarnessError("a gate runs one model in one process; leave out --workers, --ray_address and --sampler")
    check_foreign_flags(flags := dict(model.flags), "the gate")
    arguments = dict(flags["model_args"])
    named = dict(choice.model_args)
    if choice.model not in BACKENDS:
        named["pretrained"] = choice.model
    elif "model" in given:
        flags["model"] = choice.model
    if named.get("pretrained", arguments.get("pretrained")) != arguments.get("pretrained"):
        arguments.pop("revision", None)  # it is the other checkpoint's
    running = {"device": choice.device, "batch_size": choice.batch_size, "model_args": arguments | named}
    backend = find_backend(ModelChoice.parse(flags | running, "the gate's model"), cache_dir)
    found = backend.settings()
    for key in sorted(found.keys() | model.settings.keys()):
        if key != "video" and found.get(key) != model.settings.get(key):
            raise HarnessError(
                f"the gate was certified on {model.name} with {key}={model.settings.get(key)}, and this is "
                f"{backend.name} with {key}={found.get(key)}; use the same model and settings, or fit the gate again"
            )
    return backend
