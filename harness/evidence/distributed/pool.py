"""How many workers there are, and what each gets of the machines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.core.errors import HarnessError
from harness.models import Backend

Machine = Mapping[str, float]
"""Its resources, by Ray's names."""


@dataclass(frozen=True)
class Pool:
    workers: int
    cpus: int
    """For each worker, as `gpus` is."""
    gpus: int = 0


def check_device(backend: Backend) -> None:
    device = getattr(backend, "device", None)
    if device is None:
        raise HarnessError(f"{backend.name} runs on a server, not on workers; leave out --workers and --ray_address")
    if device not in ("cpu", "cuda"):
        raise HarnessError(
            f"workers run on --device cuda or cpu, not {device}; Ray gives each its own GPU, "
            "from those in CUDA_VISIBLE_DEVICES"
        )


def plan_pool(backend: Backend, workers: int | None, machines: Sequence[Machine]) -> Pool:
    """A worker never spans machines. Without a number of workers, the machines are filled."""
    on_cpu = getattr(backend, "device", None) == "cpu"
    kind = "CPU" if on_cpu else "GPU"
    sizes = [int(machine.get(kind, 0)) for machine in machines]
    each = (None if on_cpu else _gpus_needed(backend)) or _even_share(sizes, workers)
    room = _room(sizes, each)
    if room < (workers or 1):
        fix = "lower --workers" if room else "add some" if on_cpu else "add some, or use --device cpu"
        raise HarnessError(
            f"Ray has {sum(sizes)} {kind}s on {len(sizes)} machine(s), too few for {workers or 1} worker(s) "
            f"with {each} each; {fix}"
        )
    if on_cpu:
        return Pool(workers or room, each)
    usable = [machine for machine in machines if machine.get("GPU", 0) >= each]
    cpus = min(int(machine.get("CPU", 0) * each / machine["GPU"]) for machine in usable)
    return Pool(workers or room, cpus, each)


def _gpus_needed(backend: Backend) -> int | None:
    """`None` for a model that spreads over as many GPUs as it is given."""
    device_map = getattr(backend, "device_map", "cuda")
    if isinstance(device_map, dict):
        places = [str(place).removeprefix("cuda:") for place in device_map.values()]
        return 1 + max((int(place) for place in places if place.isdigit()), default=0)
    if device_map != "cuda":
        return None
    return int(getattr(getattr(backend, "arguments", None), "tensor_parallel_size", 1))


def _even_share(sizes: Sequence[int], workers: int | None) -> int:
    """The most that each worker can have. Without a number of workers, the smallest machine."""
    if workers is None:
        return min(filter(None, sizes), default=1)
    return max((each for each in range(1, max(sizes) + 1) if _room(sizes, each) >= workers), default=1)


def _room(sizes: Sequence[int], each: int) -> int:
    return sum(size // each for size in sizes)
