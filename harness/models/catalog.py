"""From the user's flags to a backend."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, unknown_name
from harness.core.progress import log
from harness.models.base import Backend
from harness.models.chat import ChatArguments
from harness.models.checkpoint import resolve_checkpoint
from harness.models.choice import ModelChoice
from harness.models.documents.backend import DOCUMENT_BACKENDS
from harness.models.hf.backend import HFBackend
from harness.models.local import CheckpointArguments
from harness.models.openai.backend import OpenAIBackend
from harness.models.staged import WithSampler
from harness.models.vllm.backend import VLLMBackend


def find_backend(choice: ModelChoice, cache_dir: Path) -> Backend:
    """The backend that the user chose, checked and pinned to its revision, but not loaded."""
    if choice.model not in BACKENDS:
        choice = _as_checkpoint(choice)
    if choice.model == "hf":
        choice = _by_model_type(choice, cache_dir)
    own_sampler = choice.model if choice.model in ("vllm", "openai") else "hf"
    if choice.sampler not in (None, own_sampler) and choice.model != "hf":
        raise HarnessError(f"--model {choice.model} draws its own samples; leave out --sampler")
    return BACKENDS[choice.model](choice, cache_dir)


def check_foreign_flags(flags: Mapping[str, Any], where: str) -> None:
    """Flags from someone else's file may choose a model, but never run its code or name a server."""
    arguments = flags.get("model_args")
    sound = flags.keys() <= {"model", "model_args", "sampler"} and isinstance(arguments, dict)
    if not sound or any(str(key).endswith(("trust_remote_code", "base_url")) for key in flags["model_args"]):
        raise HarnessError(f"{where} holds model flags that harness never writes; do not use it")


def _as_checkpoint(choice: ModelChoice) -> ModelChoice:
    if "/" not in choice.model and not Path(choice.model).is_dir():
        raise unknown_name("backend", choice.model, BACKENDS)
    if "pretrained" in choice.model_args:
        raise HarnessError("--model and --model_args pretrained=… both name a checkpoint; keep one")
    return choice.model_copy(update={"model": "hf", "model_args": {**choice.model_args, "pretrained": choice.model}})


def _by_model_type(choice: ModelChoice, cache_dir: Path) -> ModelChoice:
    """A document model goes to its own backend. The revision is pinned, so that the Hub is asked only once."""
    known = {key: value for key, value in choice.model_args.items() if key in CheckpointArguments.model_fields}
    named = CheckpointArguments.parse(known, "--model_args")
    if not named.pretrained:
        return choice
    checkpoint = resolve_checkpoint(named.pretrained, named.revision, cache_dir)
    kind = next((each.kind for each in DOCUMENT_BACKENDS if each.model_type == checkpoint.model_type), choice.model)
    arguments = {**choice.model_args, "revision": checkpoint.hub_revision}
    return choice.model_copy(update={"model": kind, "model_args": arguments})


def _transformers(choice: ModelChoice, cache_dir: Path) -> Backend:
    main = HFBackend(choice, cache_dir)
    if (choice.sampler or _default_sampler(main)) == "hf":
        if main.sampler_arguments:
            raise HarnessError(f"vllm.{min(main.sampler_arguments)} has no effect without --sampler vllm")
        return main
    same_model = main.arguments.model_dump(include=set(ChatArguments.model_fields))
    arguments = {**same_model, "pretrained": main.checkpoint.source, **main.sampler_arguments}
    return WithSampler(main, VLLMBackend(choice.model_copy(update={"model_args": arguments}), cache_dir))


def _default_sampler(main: HFBackend) -> str:
    if not main.device.startswith("cuda") or find_spec("vllm") is None:
        return "hf"
    if not main.family.fast:
        log.info("transformers draws the samples: vLLM has not been checked on this family; see --sampler")
        return "hf"
    if main.device_map != main.device and "tensor_parallel_size" not in main.sampler_arguments:
        log.info("transformers draws the samples: with device_map, vLLM needs vllm.tensor_parallel_size")
        return "hf"
    return "vllm"


BACKENDS: dict[str, Callable[[ModelChoice, Path], Backend]] = {
    "hf": _transformers,
    "vllm": VLLMBackend,
    "openai": OpenAIBackend,
    **{backend.kind: backend for backend in DOCUMENT_BACKENDS},
}
