"""A model that the caller has loaded: its key, and a copy of it that shares the weights."""

import copy
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import AutoImageProcessor, GenerationConfig, PreTrainedModel, ProcessorMixin

from harness.core.errors import HarnessError
from harness.core.hashing import digest
from harness.core.progress import progress_bar
from harness.models.base import LOADED, LoadedModel, ModelConfig
from harness.models.checkpoint import BYTES_OF, Checkpoint
from harness.models.hardware import is_offloaded
from harness.models.hf import HFArguments, HFBackend
from harness.models.hf.adapters import check_kind

FOR_LOADING = ("revision", "device_map", "peft", "peft_revision")
LIBRARIES = ("transformers", "peft", "accelerate")
"""Their hooks change no value."""
ADAPTER_STATE = ("scaling", "_active_adapter", "_disable_adapters", "merged_adapters")
IDLE_SETTINGS = {"_name_or_path", "transformers_version", "architectures", "dtype", "use_cache"}
"""Of a configuration. Saving or training the model sets them, and they change no evidence."""


@dataclass(frozen=True)
class LoadedCheckpoint(Checkpoint):
    """It has no files, and its revision is a digest of the model and the processor."""

    model: Any = field(default=None, compare=False, repr=False)
    processor: Any = field(default=None, compare=False, repr=False)

    @property
    def hub_revision(self) -> None:
        return None

    @property
    def source(self) -> str:
        return LOADED

    def chat_template(self) -> str:
        return str(self.processor.chat_template or "")

    def generation_config(self) -> Any:
        return getattr(self.model, "generation_config", None) or GenerationConfig.from_model_config(self.model.config)

    def weight_bytes(self) -> tuple[int, int]:
        return 0, 0


class LoadedBackend(HFBackend):
    def __init__(self, config: ModelConfig, cache_dir: Path) -> None:
        given: LoadedModel = config.model_args["pretrained"]
        self.model, self.processor = _unwrapped(given.model), given.processor
        if not isinstance(self.processor, ProcessorMixin):
            raise HarnessError(f"processor= takes what AutoProcessor loads, not a {type(self.processor).__name__}")
        _check_code(self.model)
        super().__init__(_as_loaded(config, self.model), cache_dir)
        self.not_in_vllm = "a loaded model"

    def resolve(self, arguments: HFArguments, cache_dir: Path) -> tuple[str, Checkpoint]:
        origin = self.model.config.name_or_path or self.model.config.model_type
        local = origin.startswith((".", "/", "~")) or Path(origin).is_dir()
        name, config = f"{Path(origin).name if local else origin}+loaded", _settings(self.model.config)
        parts = {"model": self.model, "processor": self.processor}
        revision = digest(_weights_digest(self.load_base()), _modules(self.model), config, _processing(**parts))
        return name, LoadedCheckpoint(name, LOADED, f"sha256:{revision[:40]}", False, config, **parts)

    def why_no_fine_tuning(self) -> str | None:
        if any(isinstance(module, BaseTunerLayer) for module in self.model.modules()):
            return "fine-tuning needs a loaded model without adapter layers; merge them, or name the adapter with peft="
        return super().why_no_fine_tuning()

    def load_part(self, part: Any, **options: Any) -> Any:
        """A copy, since calling a tokenizer changes its padding and truncation."""
        return copy.deepcopy(self.processor.image_processor if part is AutoImageProcessor else self.processor)

    def load_base(self) -> Any:
        return _sharing_copy(self.model).eval()


def _sharing_copy(model: Any) -> Any:
    """New modules, configurations and frozen parameters over the same memory. Nothing done to it reaches the caller.

    bitsandbytes keeps state on its parameters, and changes it as it runs or is saved.
    """
    weights = list(model.parameters())
    memo = {id(weight): _frozen(weight) for weight in weights}
    with _SharingTensors():
        twin = copy.deepcopy(model, memo)
        for weight in weights:
            vars(memo[id(weight)]).update(copy.deepcopy(vars(weight), memo))
    if vars(twin).pop("_original_forward", None):  # a trainer's mixed precision
        del twin.forward
    return twin


def _frozen(weight: Tensor) -> Tensor:
    kind = type(weight) if issubclass(type(weight), nn.Parameter) else nn.Parameter
    return nn.Parameter.__new__(kind, weight.data, requires_grad=False)


class _SharingTensors(TorchFunctionMode):
    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if function is Tensor.__deepcopy__ else function(*args, **(kwargs or {}))


def _unwrapped(model: Any) -> Any:
    """Without the wrappers of `torch.compile` and peft, whose layers stay."""
    model = getattr(model, "_orig_mod", model)
    for name, config in getattr(model, "peft_config", {}).items():
        check_kind(config.to_dict(), name)
    model = model.get_base_model() if isinstance(model, PeftModel) else model
    if not isinstance(model, PreTrainedModel) or not model.can_generate() or model.config.is_encoder_decoder:
        raise HarnessError(f"model= takes a chat model of AutoModelForImageTextToText, not a {type(model).__name__}")
    if is_offloaded(model):
        raise HarnessError("some of the model's weights are offloaded, so its key cannot cover them; give its name")
    return model


def _check_code(model: Any) -> None:
    """A hook could change the evidence and leave the key as it is."""
    for name, module in model.named_modules():
        hooks = chain(module._forward_hooks.values(), module._forward_pre_hooks.values())
        foreign = any(str(getattr(hook, "__module__", "")).partition(".")[0] not in LIBRARIES for hook in hooks)
        replaced = "forward" in vars(module) and not vars(module).keys() & {"_old_forward", "_original_forward"}
        if foreign or replaced:
            raise HarnessError(
                f"{name or 'the model'} has a hook or a replaced `forward`, which the evidence's key cannot cover; "
                "remove it"
            )


def _as_loaded(config: ModelConfig, model: Any) -> ModelConfig:
    """With the model's own dtype and device, once nothing is seen to ask for others."""
    if config.distributed:
        raise HarnessError("a loaded model stays in this process; leave out workers and ray_address")
    if idle := [name for name in FOR_LOADING if config.model_args.get(name) is not None]:
        raise HarnessError(f"{idle[0]} has no effect on a model that is loaded; leave it out")
    dtype, device = str(model.dtype).removeprefix("torch."), str(model.device)
    if dtype not in BYTES_OF or config.model_args.get("dtype", "auto") not in ("auto", dtype):
        raise HarnessError(f"the loaded model is in {dtype}, not in {config.model_args.get('dtype') or 'float32'}")
    if config.device not in (None, device, model.device.type):
        raise HarnessError(f"the loaded model is on {device}, not on {config.device}; move it, or leave out device")
    arguments = config.model_args | {"pretrained": LOADED, "dtype": dtype}
    return config.model_copy(update={"model_args": arguments, "device": device})


def _weights_digest(model: Any) -> str:
    """With the buffers that are not saved, such as the rotary frequencies."""
    tensors = dict(model.named_buffers()) | model.state_dict()
    content = hashlib.sha256()
    with progress_bar("Hashing the weights", len(tensors), "tensor") as bar:
        for name, tensor in sorted(tensors.items()):
            for part in _plain_parts(tensor):
                content.update(f"{name} {part.dtype} {list(part.shape)}".encode())
                content.update(part.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
            bar.update()
    return content.hexdigest()


def _plain_parts(tensor: Any) -> Iterator[Tensor]:
    """A quantised tensor is made of several."""
    if hasattr(tensor, "__tensor_flatten__"):
        for name in tensor.__tensor_flatten__()[0]:
            yield from _plain_parts(getattr(tensor, name))
    elif isinstance(tensor, Tensor):
        yield tensor


def _modules(model: Any) -> list[str]:
    """Their classes, and which adapters act and how strongly."""
    return [
        f"{name} {type(module).__name__} {[vars(module).get(state) for state in ADAPTER_STATE]}"
        for name, module in model.named_modules()
    ]


def _settings(config: Any) -> dict[str, Any]:
    def kept(values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name not in IDLE_SETTINGS}

    settings: dict[str, Any] = json.loads(config.to_json_string(use_diff=False), object_hook=kept, parse_constant=str)
    return settings


def _processing(model: Any, processor: Any) -> list[Any]:
    """All that turns a question into the model's input, and ends its reply."""
    tokenizer = processor.tokenizer
    rules = json.loads(tokenizer.backend_tokenizer.to_str()) if tokenizer.is_fast else tokenizer.get_vocab()
    return [
        type(processor).__name__,
        processor.to_json_string(),
        processor.chat_template,
        rules | {"padding": None, "truncation": None},
        {name: str(token) for name, token in tokenizer.special_tokens_map.items()},
        getattr(getattr(model, "generation_config", None), "eos_token_id", None),
    ]
