"""Loads a checkpoint's weights, and builds the engine on them."""

from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoModelForImageTextToText, GenerationConfig

from harness.core.errors import HarnessError
from harness.models.chat import Chat
from harness.models.hf.backend import HFBackend
from harness.models.hf.cpu import speed_up
from harness.models.hf.engine import Engine
from harness.models.hf.plain_runner import PlainRunner
from harness.models.hf.tiles import reuse_tiles
from harness.models.hf.tree_runner import TreeRunner


def load_engine(backend: HFBackend) -> Engine:
    chat, model = Chat.load(backend), load_model(backend)
    model.generation_config = GenerationConfig()  # the checkpoint's sampling defaults are never inherited
    kept = backend.tuner.encodings if backend.will_fine_tune else None
    return Engine(
        chat,
        TreeRunner(model, chat, kept) if backend.family.fast else PlainRunner(model, chat),
        model,
        backend.capabilities,
    )


def load_model(backend: HFBackend) -> Any:
    """Frozen, and ready to answer."""
    transformers.logging.disable_progress_bar()
    try:
        loaded: Any = AutoModelForImageTextToText.from_pretrained(
            backend.checkpoint.location,
            **backend.loading_options(),
            dtype=getattr(torch, backend.arguments.dtype),
            device_map=backend.device_map,
            output_loading_info=True,
        )
    except torch.OutOfMemoryError as error:
        raise HarnessError(
            f"{backend.name} does not fit in {backend.device}'s memory; free some, or add --model_args device_map=auto"
        ) from error
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        raise backend.cannot_load(error) from error
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise HarnessError(f"{backend.name} lacks the weights {missing[0]}, which would be left random")
    speed_up(model.eval().requires_grad_(False))
    if backend.family.tiled:
        reuse_tiles(model)
    return model
