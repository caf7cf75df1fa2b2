"""From the user's flags to a backend."""

import inspect
import sys
import traceback
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness.core.candidates import SAMPLER
from harness.core.errors import HarnessError, unknown_name
from harness.core.hashing import digest
from harness.core.media import Media
from harness.core.needs import Need
from harness.core.progress import log
from harness.core.registry import named_subclasses, plugin_modules
from harness.models.base import Backend, LoadedModel, ModelConfig
from harness.models.chat import ChatArguments
from harness.models.checkpoint import CheckpointArguments, resolve_checkpoint
from harness.models.documents import DOCUMENT_BACKENDS
from harness.models.hf import HFBackend
from harness.models.openai import OpenAIBackend
from harness.models.requests import ImageRequests, Outcome
from harness.models.vllm import VLLMBackend

SHORTEST_SECRET = 4
TAKEN_BY = {"peft": ("hf",), "system_prompt": ("hf", "vllm", "openai")}
"""The built-in backends that take each of these `--model_args`."""


def find_backends(include_path: Iterable[Path | str] = ()) -> dict[str, type[Backend]]:
    """Every built-in, installed and included backend, by the name that `--model` takes."""
    built_in = [sys.modules[each.__module__] for each in (HFBackend, VLLMBackend, OpenAIBackend, *DOCUMENT_BACKENDS)]
    return named_subclasses(Backend, "backend", [*built_in, *plugin_modules(include_path)], "kind")


def find_backend(config: ModelConfig, cache_dir: Path, include_path: Iterable[Path | str] = ()) -> Backend:
    """The backend that the user chose, checked and pinned to its revision, but not loaded."""
    known = find_backends(include_path)
    if config.model not in known:
        config = _as_checkpoint(config, known)
    if config.model == "hf" and isinstance(config.model_args.get("pretrained"), LoadedModel):
        from harness.models.hf.loaded import LoadedBackend

        return _with_sampler(LoadedBackend(config, cache_dir), config, cache_dir)
    if config.model == "hf":
        config = _by_model_type(config, cache_dir)
    if config.model == "hf":
        return _with_sampler(HFBackend(config, cache_dir), config, cache_dir)
    if config.sampler not in (None, config.model if config.model in ("vllm", "openai") else "hf"):
        raise HarnessError(f"--model {config.model} draws its own samples; leave out --sampler")
    return _checked(known[config.model], config, cache_dir)


def collect_from(backend: Backend, images: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
    """Its `collect`. A plugin's errors are one line each, without the `model_args` that it does not show."""
    if not _is_plugin(type(backend)):
        yield from backend.collect(images)
        return
    secrets = _secrets(backend.config, shown=backend.flags()["model_args"])
    with _plugin_errors(backend.kind, secrets):
        for outcomes in backend.collect(images):
            yield [replace(each, error=each.error and _hide(each.error, secrets)) for each in outcomes]


def check_foreign_flags(flags: Mapping[str, Any], where: str) -> None:
    """Flags from someone else's file may choose a model, but never run its code or name a server."""
    arguments = flags.get("model_args")
    sound = flags.keys() <= {"model", "model_args", "sampler"} and isinstance(arguments, dict)
    if not sound or any(str(key).endswith(("trust_remote_code", "base_url")) for key in flags["model_args"]):
        raise HarnessError(f"{where} holds model flags that harness never writes; do not use it")


def _checked(kind: type[Backend], config: ModelConfig, cache_dir: Path) -> Backend:
    if not _is_plugin(kind):
        for name in config.model_args.keys() & TAKEN_BY.keys():
            if not any(getattr(each, "kind", None) in TAKEN_BY[name] for each in kind.__mro__):
                raise HarnessError(f"--model {kind.kind} cannot take {name}, which is for {', '.join(TAKEN_BY[name])}")
        return kind(config, cache_dir)
    for names in (("settings", "identity"), ("generate", "answer", "collect")):
        if all(getattr(kind, name) is getattr(Backend, name) for name in names):
            raise HarnessError(f"the backend {kind.kind!r} in {inspect.getfile(kind)} must define `{names[0]}`")
    with _plugin_errors(kind.kind, _secrets(config, shown=())):
        backend = kind(config, cache_dir)
        backend.config = config
        digest(backend.identity(), backend.flags())  # both must be JSON
    return backend


def _is_plugin(kind: type[Backend]) -> bool:
    """One that is derived from a built-in backend reports its errors as that does."""
    return all(each is Backend or not each.__module__.startswith("harness.") for each in kind.__mro__)


def _secrets(config: ModelConfig, shown: Collection[str]) -> list[str]:
    values = (str(value) for key, value in config.model_args.items() if key not in (*shown, "pretrained"))
    return [value for value in values if len(value) >= SHORTEST_SECRET]


def _hide(text: str, secrets: Collection[str]) -> str:
    from harness.core.remote import redact

    return redact(text, secrets)


@contextmanager
def _plugin_errors(kind: str, secrets: Collection[str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"the backend {kind} failed at {Path(place.filename).name}:{place.lineno}: {type(error).__name__}: "
        raise HarnessError(("" if isinstance(error, HarnessError) else where) + _hide(str(error), secrets)) from None


def _as_checkpoint(config: ModelConfig, known: Iterable[str]) -> ModelConfig:
    if "/" not in config.model and not Path(config.model).is_dir():
        raise unknown_name("backend", config.model, known)
    if "pretrained" in config.model_args:
        raise HarnessError("--model and --model_args pretrained=… both name a checkpoint; keep one")
    return config.model_copy(update={"model": "hf", "model_args": {**config.model_args, "pretrained": config.model}})


def _by_model_type(config: ModelConfig, cache_dir: Path) -> ModelConfig:
    """A document model goes to its own backend. The revision is pinned, so that the Hub is asked only once."""
    known = {key: value for key, value in config.model_args.items() if key in CheckpointArguments.model_fields}
    named = CheckpointArguments.parse(known, "--model_args")
    if not named.pretrained:
        return config
    checkpoint = resolve_checkpoint(named.pretrained, named.revision, cache_dir)
    kind = next((each.kind for each in DOCUMENT_BACKENDS if each.model_type == checkpoint.model_type), config.model)
    arguments = {**config.model_args, "revision": checkpoint.hub_revision}
    return config.model_copy(update={"model": kind, "model_args": arguments})


def _with_sampler(main: HFBackend, config: ModelConfig, cache_dir: Path) -> Backend:
    if (config.sampler or _default_sampler(main)) == "hf":
        if main.sampler_arguments:
            raise HarnessError(f"vllm.{min(main.sampler_arguments)} has no effect without --sampler vllm")
        return main
    if main.not_in_vllm:
        raise HarnessError(f"vLLM cannot draw the samples with {main.not_in_vllm}; use --sampler hf")
    same_model = main.arguments.model_dump(include=set(ChatArguments.model_fields))
    arguments = {**same_model, "pretrained": main.checkpoint.source, **main.sampler_arguments}
    return WithSampler(main, VLLMBackend(config.model_copy(update={"model_args": arguments}), cache_dir))


def _default_sampler(main: HFBackend) -> str:
    if not main.device.startswith("cuda") or find_spec("vllm") is None:
        return "hf"
    if main.not_in_vllm:
        log.info("transformers draws the samples: vLLM cannot with %s", main.not_in_vllm)
        return "hf"
    if not main.family.fast:
        log.info("transformers draws the samples: vLLM has not been checked on this family; see --sampler")
        return "hf"
    if main.device_map != main.device and "tensor_parallel_size" not in main.sampler_arguments:
        log.info("transformers draws the samples: with device_map, vLLM needs vllm.tensor_parallel_size")
        return "hf"
    return "vllm"


class WithSampler(Backend):
    """Two backends on one checkpoint: one draws the samples, and the other does the rest."""

    def __init__(self, main: Backend, sampler: Backend) -> None:
        self.main, self.sampler, self.name = main, sampler, main.name
        self.capabilities, self.continues_replies = {*main.capabilities, SAMPLER}, main.continues_replies

    def identity(self) -> dict[str, Any]:
        return self.main.identity() | {"sampler": self.sampler.kind}

    def flags(self) -> dict[str, Any]:
        return self.main.flags() | {"sampler": self.sampler.kind}

    def stage(self, need: Need[Any]) -> Backend:
        return self.sampler if self._only_samples(need) else self.main.stage(need)

    def refusal(self, need: Need[Any]) -> str | None:
        return (self.sampler if self._only_samples(need) else self.main).refusal(need)

    def expect_fine_tuning(self) -> None:
        self.main.expect_fine_tuning()

    def box_frame(self, media: Media) -> tuple[int, int] | None:
        return self.main.box_frame(media)

    def _only_samples(self, need: Need[Any]) -> bool:
        return need.requires - {"any_temperature", "sample_logprobs"} == {"sampling"}
