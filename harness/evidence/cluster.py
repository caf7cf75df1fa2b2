"""Ray itself: the connection to it, the share of the machines that each actor gets, and the actors."""

import logging
import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from importlib.metadata import version
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from harness.core.errors import HarnessError, one_line
from harness.core.files import default_cache_dir
from harness.core.registry import FILE_MODULES
from harness.models import Backend, ImageRequests
from harness.models.checkpoint import Checkpoint, resolve_checkpoint
from harness.models.registry import collect_from

CONNECT_SECONDS = 10

Machine = Mapping[str, float]  # its resources, by Ray's names
Packed = tuple[bytes, dict[str, tuple[str, bytes]]]
"""A pickle, with the path and text of each plugin file that it refers to, since no worker could import those."""


@dataclass(frozen=True)
class Pool:
    workers: int
    cpus: int  # for each worker, as `gpus` is
    gpus: int = 0


def check_device(backend: Backend) -> None:
    device = getattr(backend, "device", None)
    if device is None:
        raise HarnessError(f"{backend.name} runs on a server or has no `device`; leave out --workers and --ray_address")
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


def check_machine(backend: Backend, cache_dir: Path, versions: Mapping[str, str]) -> None:
    """A worker's must match the driver's, whose word on the model goes into every store key and result."""
    for name, wanted in versions.items():
        if version(name) != wanted:
            raise HarnessError(f"{name} is {version(name)} there and {wanted} here; install the same version")
    parts = (getattr(backend, name, None) for name in ("checkpoint", "peft"))
    for part in (each for each in parts if isinstance(each, Checkpoint) and each.local):
        folder, cache_dir = part.location, cache_dir if cache_dir.is_dir() else default_cache_dir()
        if (
            not Path(folder).is_dir()
            or resolve_checkpoint(folder, None, cache_dir, part.kind).revision != part.revision
        ):
            raise HarnessError(
                f"{folder} is missing there or holds other files; "
                "copy the folder to that path on every machine, or name a model on the Hub"
            )


class Worker:
    """The actor: one copy of the model. It gets back the user's own `proxies`, which a download may need."""

    def __init__(self, proxies: Mapping[str, str | None]) -> None:
        for name, value in proxies.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})

    def call(self, method: str, *packed: Packed) -> Any:
        try:
            return getattr(self, method)(*map(unpack, packed))
        except HarnessError as error:
            return HarnessError(f"the worker on {socket.gethostname()}: {error}")

    def ready(self) -> None:
        """Returns once Ray has found room for the actor."""

    def load(self, backend: Backend, cache_dir: Path, versions: Mapping[str, str]) -> None:
        check_machine(backend, cache_dir, versions)
        self.backend = backend
        backend.load()

    def collect(self, images: list[ImageRequests]) -> Packed | None:
        requests = (request for image in images for request in image.requests)
        self.places = {request: place for place, request in enumerate(requests)}
        self.batches = collect_from(self.backend, images)
        return self.next_batch()

    def next_batch(self) -> Packed | None:
        if (outcomes := next(self.batches, None)) is None:
            return None
        return pack([(self.places[each.request], each.values, each.error, each.costs) for each in outcomes])


def _ray() -> Any:
    return import_module("ray")


def pack(value: object) -> Packed:
    pickled = _ray().cloudpickle.dumps(value)
    files = [name for name, module in list(sys.modules.items()) if name.startswith(FILE_MODULES) and module.__spec__]
    return pickled, {name: _plugin_file(name) for name in files if name.encode() in pickled}


@cache  # so that all workers run the same code, even if the file is edited
def _plugin_file(module: str) -> tuple[str, bytes]:
    path = str(sys.modules[module].__file__)
    return path, Path(path).read_bytes()


def unpack(packed: Packed) -> Any:
    pickled, plugins = packed
    for name, (path, text) in plugins.items():
        if name not in sys.modules:
            sys.modules[name] = ModuleType(name)  # with no spec, so it is not sent back
            sys.modules[name].__file__ = path
            exec(compile(text, path, "exec"), vars(sys.modules[name]))
    return _ray().cloudpickle.loads(pickled)


class Actors:
    """The workers by number, and every call to Ray."""

    def __init__(self) -> None:
        self._handles: dict[int, Any] = {}
        self._calls: dict[Any, int] = {}
        self._proxies: dict[str, str | None] = {}
        self._opened = ExitStack()

    def start_local(self) -> None:
        """Keeps a new instance from reaching, or being reached from, any other machine.

        Ray finds its address by routing to a public DNS server, and listens there, unless clusters are off. Its API
        server starts even without a dashboard, and asks the clouds' metadata servers even with usage reports off: no
        setting stops that, so its proxy is a port that refuses all. Looking for TPUs can ask them too, which
        `resources={"TPU": 0}` prevents. Under `uv run` it copies the working folder.
        """
        if "ray" in sys.modules:
            raise RuntimeError("Ray reads these settings when it is imported, so this takes a new process")
        refusing = self._opened.enter_context(socket.socket())
        refusing.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        proxies = {"http_proxy": nowhere, "https_proxy": nowhere, "no_proxy": "127.0.0.1,localhost"}
        self._proxies = {name: os.environ.get(name) for name in proxies}
        off = ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_UV_RUN_RUNTIME_ENV")
        os.environ.update(proxies | dict.fromkeys(off, "0"))  # the first holds on Linux too
        try:
            self._init("local", include_dashboard=False, resources={"TPU": 0})
        except Exception as error:  # its time-outs have no narrower class
            raise HarnessError(f"Ray did not start ({one_line(error):.300}); retry, or leave out --workers") from error

    def join(self, address: str) -> None:
        try:
            if address != "auto":  # Ray itself would go on trying for minutes
                head = urlsplit(address if "://" in address else f"//{address}")
                socket.create_connection((head.hostname, head.port or 0), CONNECT_SECONDS).close()
            self._init(address)
        except (OSError, RuntimeError, ValueError, ImportError) as error:
            raise HarnessError(
                f"cannot join Ray at {address} ({one_line(error):.300}); run this on one of the cluster's machines, "
                "with --ray_address auto or the HOST:PORT that `ray start` printed"
            ) from error

    def _init(self, address: str, **options: Any) -> None:
        self._opened.callback(_ray().shutdown, wait_for_processes=True)
        _ray().init(address, logging_level=logging.ERROR, **options)

    def machines(self) -> list[Machine]:
        return [node["Resources"] for node in _ray().nodes() if node["Alive"]]

    def free(self, kind: str) -> float:
        return float(_ray().available_resources().get(kind, 0))

    def start(self, index: int, pool: Pool) -> None:
        self._handles[index] = _ray().remote(num_cpus=pool.cpus, num_gpus=pool.gpus)(Worker).remote(self._proxies)
        self.call(index, "ready")

    def call(self, index: int, method: str, *packed: Packed) -> None:
        self._calls[self._handles[index].call.remote(method, *packed)] = index

    def wait(self) -> tuple[int, Any] | None:
        """A worker's number with the result or error of its call, or `None` after a while."""
        for call in _ray().wait(list(self._calls), timeout=0.5)[0]:
            index = self._calls.pop(call)
            try:
                return index, _ray().get(call)
            except _ray().exceptions.RayTaskError as error:
                return index, RuntimeError(str(error))  # the worker's traceback
            except _ray().exceptions.RayError as error:
                _ray().kill(self._handles[index])
                return index, ChildProcessError(f"{str(error).strip().splitlines()[-1]:.300}")
        return None

    def close(self) -> None:
        with self._opened:
            for handle in self._handles.values():
                _ray().kill(handle)


class ActorsProcess:
    """`Actors` in a child process, which has its own settings for Ray and ends it however the driver ends."""

    def __init__(self) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                stdin=subprocess.DEVNULL,
                stdout=2,  # Ray prints its notices, and the workers' output
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C must not cut its clean-up short
            )

    def __getattr__(self, method: str) -> Any:
        return partial(self._ask, method)

    def _ask(self, method: str, *arguments: Any) -> Any:
        try:
            self._pipe.send((method, arguments))
            result = self._pipe.recv()
        except (EOFError, OSError) as error:
            raise HarnessError("the connection to Ray was lost; run again to resume") from error
        if isinstance(result, HarnessError):
            raise result
        return result

    def close(self) -> None:
        self._pipe.close()
        self._process.wait()


def serve(descriptor: int) -> None:
    """The child's side of `ActorsProcess`."""
    with closing(Actors()) as actors, Connection(descriptor) as pipe, suppress(EOFError, OSError):
        while True:
            method, arguments = pipe.recv()
            try:
                pipe.send(getattr(actors, method)(*arguments))
            except HarnessError as error:
                pipe.send(error)
