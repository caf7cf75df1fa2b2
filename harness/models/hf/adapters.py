"""A user's PEFT adapter: which it is, the base that it names, and the model with its layers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from harness.core.errors import HarnessError, one_line
from harness.models.checkpoint import ADAPTER, Checkpoint, resolve_checkpoint

KINDS = ("LORA", "IA3")
"""Those that are checked. Others, such as prompt tuning, act outside the layers, where the engine would miss them."""
WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")


def resolve_adapter(name: str, revision: str | None, cache_dir: Path) -> Checkpoint:
    adapter = resolve_checkpoint(name, revision, cache_dir, ADAPTER)
    check_kind(adapter.config, adapter.name)
    return adapter


def check_kind(config: Mapping[str, Any], name: str) -> None:
    kind = "activated LoRA" if config.get("alora_invocation_tokens") else config["peft_type"]
    if kind not in KINDS:
        raise HarnessError(
            f"the adapter {name} is of type {getattr(kind, 'value', kind)}, and only {' and '.join(KINDS)} run here; "
            "if it can be merged into its base, give the merged model"
        )


def resolve_base(adapter: Checkpoint, revision: str | None, cache_dir: Path) -> Checkpoint:
    """The one that the adapter was trained on."""
    if not (base := adapter.config.get("base_model_name_or_path")):
        raise HarnessError(f"the adapter {adapter.name} names no model; name its base with pretrained=…")
    try:
        revision = revision or (None if Path(base).is_dir() else adapter.config.get("revision"))
        return resolve_checkpoint(base, revision, cache_dir)
    except HarnessError as error:
        raise HarnessError(f"the adapter {adapter.name} was trained on {base}, but {error}") from error


def with_adapter(model: Any, adapter: Checkpoint, *, merged: bool) -> Any:
    """The model's own class, with the adapter in its layers. peft alone would only warn of weights that miss them."""
    from peft import PeftModel

    try:
        if not (weights := next(filter(None, map(adapter.file, WEIGHT_FILES)), None)):
            raise ValueError(f"it has no {WEIGHT_FILES[0]}")
        wrapped = PeftModel.from_pretrained(model, weights.parent, torch_device="cpu", strict_adapter_check="error")
    except (OSError, ValueError, TypeError, ImportError, RuntimeError, SafetensorError) as error:
        raise HarnessError(f"cannot put the adapter {adapter.name} on this base: {one_line(error):.400}") from error
    return (wrapped.merge_and_unload() if merged else wrapped.get_base_model()).eval().requires_grad_(False)
