"""Says what a run will need in memory and disk before any model loads, and stops it if that is plainly not there."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError
from harness.core.example import Prompt
from harness.core.needs import ModelShape, Need, Variant
from harness.core.progress import log
from harness.models import Backend
from harness.models.base import Footprint

WORKING_BYTES, WORKING_SHARE = 2 << 30, 0.15
"""The allowance beside the weights, for activations and caches: so much, and this share of the weights."""
BLOCK = 4096
"""An entry takes whole blocks of the disk."""
SURE_SHARE = 0.5
"""The evidence is only an estimate, so a run stops where not even this much of it fits."""
NO_MODEL = Footprint(0, 0, on_gpu=False, available=None)


def check_resources(
    models: Mapping[Backend, Footprint], missing: Mapping[Prompt, Sequence[Need[Any]]], store: Path
) -> str:
    """It returns what it has logged. Models hold memory one at a time, and those of one name share their files."""
    largest = max(models.values(), key=lambda each: each.weights or 0, default=NO_MODEL)
    download = sum({model.name: each.download for model, each in models.items()}.values())
    to_store = _evidence_bytes(missing, max(models.values(), key=lambda each: each.width, default=NO_MODEL))
    hub = _hub_cache() if download else store
    beside = download if _existing(hub).stat().st_dev == _existing(store).stat().st_dev else 0
    images, spare = list(dict.fromkeys(prompt.media for prompt in missing)), _free(store) - beside - to_store
    encodings = max((model.plan_encodings(images, max(spare // 2, 0)) for model in models), default=0)
    disk = {"weights to download": download, "evidence": to_store, "fine-tuning's encoded images": encodings}
    parts = [_memory(largest)] if models else []
    parts += [f"{size_text(size)} of disk for {use}" for use, size in disk.items() if size]
    if parts:
        log.info("This run needs about: %s", "; ".join(parts))
    for model, each in models.items():
        _check_memory(model.name, each)
    _check_disk(hub, download, download, "the weights need", "set HF_HOME")
    _check_disk(store, beside + SURE_SHARE * to_store, beside + to_store, "the run needs", "choose another --cache_dir")
    return "; ".join(parts)


def size_text(size: float) -> str:
    for unit, power in (("GiB", 30), ("MiB", 20)):
        if size >= 2**power:
            return f"{size / 2**power:,.1f} {unit}"
    return f"{size / 2**10:.0f} KiB"


def _with_allowance(weights: int) -> float:
    return weights * (1 + WORKING_SHARE) + WORKING_BYTES


def _memory(model: Footprint) -> str:
    place = "GPU memory" if model.on_gpu else "memory"
    if model.weights is None:
        return f"{size_text(WORKING_BYTES)} of {place} beside the weights, whose size is not known"
    weights = f"{size_text(model.weights)} of it for weights" if model.weights else "beside the loaded weights"
    return f"{size_text(_with_allowance(model.weights))} of {place}, {weights}"


def _check_memory(name: str, model: Footprint) -> None:
    if model.available is None or model.weights is None:
        return
    if model.weights > model.available:
        raise HarnessError(
            f"the weights of {name} take {size_text(model.weights)}, and it can have {size_text(model.available)} of "
            "GPU memory; free some, name a smaller or quantised checkpoint, or spread it with device_map=auto "
            "(tensor_parallel_size in vLLM)"
        )
    if _with_allowance(model.weights) > model.available:
        log.warning("%s can have only %s of GPU memory, so large images may fail", name, size_text(model.available))


def _check_disk(folder: Path, least: float, likely: float, subject: str, remedy: str) -> None:
    if (free := _free(folder)) < least:
        raise HarnessError(
            f"cannot write in {folder}: {subject} about {size_text(likely)}, and {size_text(free)} are free; "
            f"free some space, or {remedy}"
        )
    if free < likely:
        log.warning("Only %s are free in %s, so the disk may fill; the run would then resume", size_text(free), folder)


def _evidence_bytes(missing: Mapping[Prompt, Sequence[Need[Any]]], model: Footprint) -> int:
    entries = {(each.media if need.per_image else each, need) for each, needs in missing.items() for need in needs}
    return sum(count * _entry_bytes(need, model) for need, count in Counter(need for _, need in entries).items())


def _entry_bytes(need: Need[Any], model: Footprint) -> int:
    """A variant's value is also stored under the changed question."""
    if isinstance(need, Variant):
        return 2 * _entry_bytes(need.need, model)
    return (4 * need.estimated_size(ModelShape(model.layers, model.heads, model.width)) // BLOCK + 1) * BLOCK


def _hub_cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def _existing(folder: Path) -> Path:
    return next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())


def _free(folder: Path) -> int:
    return shutil.disk_usage(_existing(folder)).free
