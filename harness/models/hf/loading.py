"""Loads a checkpoint's weights and processor, and builds the engine on them."""

from typing import TYPE_CHECKING, Any

import torch
import transformers
from transformers import AutoModelForImageTextToText, AutoProcessor

from harness.core.errors import HarnessError, one_line
from harness.models.hf.chat import Chat
from harness.models.hf.cpu import speed_up_decoding
from harness.models.hf.engine import Engine
from harness.models.hf.tree_runner import TreeRunner

if TYPE_CHECKING:
    from harness.models.hf.backend import HFBackend


def load_engine(backend: "HFBackend") -> Engine:
    transformers.logging.disable_progress_bar()
    try:
        processor, model = _load_processor(backend), _load_model(backend)
    except (OSError, ValueError, ImportError) as error:
        raise HarnessError(f"cannot load {backend.name}: {one_line(error):.400}") from error
    speed_up_decoding(model)
    chat = Chat(processor, model.generation_config.eos_token_id, backend.longest_edge)
    return Engine(chat, TreeRunner(model, chat, backend.family))


def _load_processor(backend: "HFBackend") -> Any:
    checkpoint = backend.checkpoint
    processor = AutoProcessor.from_pretrained(checkpoint.location, revision=checkpoint.hub_revision)
    if backend.family.tiled:
        processor.image_processor.size["longest_edge"] = backend.longest_edge
    return processor


def _load_model(backend: "HFBackend") -> Any:
    loaded: Any = AutoModelForImageTextToText.from_pretrained(
        backend.checkpoint.location,
        revision=backend.checkpoint.hub_revision,
        dtype=getattr(torch, backend.dtype),
        device_map=backend.device,
        output_loading_info=True,
    )
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise HarnessError(f"{backend.name} lacks the weights {missing[0]}, which would be left random")
    return model.eval().requires_grad_(False)
