"""The backends of one run or gate: which of them makes each kind of evidence, where, and which holds memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.core.errors import CannotFitError, blaming
from harness.core.hashing import digest
from harness.core.needs import GREEDY, Need, Variant
from harness.evidence.store import NO_MODEL
from harness.evidence.workers import OnRay
from harness.models import Backend, ImageRequests, ModelConfig, Outcome, find_backend


class NoModel(Backend):
    """Makes the evidence that requires nothing of a model, so that every model shares it."""

    kind, name, device, capabilities = "python", NO_MODEL, "cpu", ()

    def __init__(self) -> None:
        pass

    def settings(self) -> dict[str, Any]:
        return {}

    def collect(self, images: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        """What depends on the image alone is made for its first question."""
        for image in images:
            shared: dict[Need[Any], Any] = {}
            for request in image.requests:
                needs = tuple(need for need in request.needs if need not in shared)
                rest = replace(request, needs=needs, timed=tuple(need for need in request.timed if need in needs))
                [[outcome]] = super().collect([ImageRequests(image.media, [rest])])
                shared |= {
                    need: value for need, value in outcome.values.items() if need.per_image and not outcome.error
                }
                yield [replace(outcome, request=request)]


class Backends:
    """Only one model holds memory at a time, unless `keep_loaded` is set."""

    def __init__(self, main: Backend, config: ModelConfig, cache_dir: Path, include_path: Sequence[Path] = ()) -> None:
        self.main, self.config, self.cache_dir, self.include_path = main, config, cache_dir, include_path
        self.keep_loaded = False
        self.stored_only = False
        """Whether no model may be asked."""
        self.sized = False
        """Whether the run has said what its models will need."""
        self.others: dict[str, Backend] = {}
        self.settled: dict[str, dict[str, Any]] = {}
        """For each second model, the `model_args` that were left to the machine or the release. A gate keeps them."""
        self.former_defaults = False
        """For a gate that lists none, as it is from when every image was tiled and a CPU ran float32."""
        self._flags = {main: (config.model, config.model_args)}
        self._no_model = NoModel()
        self._runners: dict[Backend, Backend] = {}
        self._loaded: Backend | None = None
        if config.distributed:
            stage = self.main.stage(GREEDY)
            self._runners[stage] = OnRay(stage, config, cache_dir)

    def model_of(self, variant: Variant[Any], asking: Backend) -> Backend:
        """The second model that a variant names, or else the one that it is asked of."""
        if variant.model is None and not variant.model_args:
            return asking
        model, arguments = (variant.model, {}) if variant.model else self._flags[asking]
        arguments = {**arguments, **variant.model_args}
        if (key := digest(model, arguments | {"pretrained": str(arguments.get("pretrained"))})) not in self.others:
            named = digest(variant.model, dict(variant.model_args))[:16] if asking is self.main else None
            with blaming(f"the model of {variant.kind}"):
                self.others[key] = self._find(model, arguments | self.settled.get(named or "", {}))
                if self.former_defaults and variant.model:
                    self.others[key] = self._find(model, _former_defaults(self.others[key]) | arguments)
            if named and (settled := self.others[key].settled_arguments()):
                self.settled[named] = settled
        return self.others[key]

    def _find(self, model: str, arguments: dict[str, Any]) -> Backend:
        other = {"model": model, "model_args": arguments, "sampler": None if model in ("vllm", "openai") else "hf"}
        backend = find_backend(self.config.model_copy(update=other), self.cache_dir, self.include_path)
        self._flags[backend] = model, arguments
        return backend

    def stage(self, model: Backend, need: Need[Any]) -> Backend:
        stage = model.stage(need) if need.requires else self._no_model
        if stage not in self._runners:
            remote = self.config.distributed and hasattr(stage, "device")  # a server or an adapter has none
            self._runners[stage] = OnRay(stage, self.config, self.cache_dir) if remote else stage
        return stage

    def refusal(self, model: Backend, need: Need[Any]) -> str | None:
        if "fine_tuning" in need.requires and self.config.ray_address is not None:
            return "fine-tuning runs on one machine; run it on one of the cluster's, without --ray_address"
        return model.refusal(need) if need.requires else None

    def use(self, stage: Backend) -> Backend:
        """What runs the stage, here or on Ray, once any other has given back its memory."""
        runner = self._runners[stage]
        if self.stored_only and runner is not self._no_model:
            raise CannotFitError(f"some evidence of {stage.name} is not in the store, and --stored_only asks no model")
        if runner is not self._loaded and runner is not self._no_model and not self.keep_loaded:
            self.release()
            self._loaded = runner
        return runner

    def is_ready(self, stage: Backend) -> bool:
        """Whether using it now would load nothing."""
        return self._runners[stage] in (self._loaded, self._no_model)

    def release(self) -> None:
        if self._loaded:
            self._loaded.close()
        self._loaded = None

    def close(self) -> None:
        self._loaded = None
        for runner in self._runners.values():
            runner.close()


def _former_defaults(backend: Backend) -> dict[str, Any]:
    former = {"tile_small_images": True, **({"dtype": "float32"} if getattr(backend, "device", "") == "cpu" else {})}
    return {name: value for name, value in former.items() if name in backend.settled_arguments()}
