"""Runs vLLM as a child process, so that closing it gives back all its memory, whatever vLLM holds on to."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.core.errors import HarnessError, QuestionError

USE_TRANSFORMERS = "use --model hf --sampler hf"
EXIT_SECONDS = 30
STDERR = 2
DEFAULT_ENVIRONMENT = {
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # a fixed schedule, and errors that keep their cause
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
CPU_ENVIRONMENT = {
    "VLLM_LOGGING_LEVEL": "ERROR",  # it warns about threads once per prompt
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "TORCHDYNAMO_DISABLE": "1",  # even an eager engine would compile its sampler
}


class Job(NamedTuple):
    prompt: dict[str, Any]
    sampling: dict[str, Any]


class VLLMOutput(NamedTuple):
    prompt_tokens: NDArray[np.int32]
    tokens: tuple[int, ...]
    steps: list[dict[int, float]]
    """At each step, the log-probabilities of the chosen token and of those asked for."""


class EngineProcess:
    """Not `multiprocessing.Process`, which would run the user's script a second time."""

    def __init__(self, options: Mapping[str, Any], device: str) -> None:
        self.line, other_end = Pipe()
        with other_end:
            self.child = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("worker.py"), str(other_end.fileno())],
                pass_fds=[other_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=STDERR,
                env=child_environment(os.environ, device, options["tensor_parallel_size"]),
            )
        self._exchange((options, device.partition(":")[0]))

    def generate(self, jobs: Sequence[Job]) -> list[VLLMOutput]:
        """Raises `QuestionError` if vLLM refuses any of the prompts."""
        return [VLLMOutput(*fields) for fields in self._exchange(list(map(tuple, jobs)))] if jobs else []

    def close(self) -> None:
        self.child.terminate()
        self.line.close()
        try:
            self.child.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self.child.kill()
            self.child.wait()

    def _exchange(self, message: object) -> Any:
        try:
            self.line.send(message)
            status, value = self.line.recv()
        except (EOFError, OSError):
            status, value = "failed", "its process ended, perhaps for lack of memory"
        except BaseException:  # an answer left on the line would be taken for the next one
            self.close()
            raise
        if status == "done":
            return value
        cause = f"{' '.join(value.split()):.500}"
        if status == "refused":
            raise QuestionError(f"vLLM refused it ({cause}); {USE_TRANSFORMERS}")
        self.close()
        raise HarnessError(f"vLLM stopped ({cause}); see its options in docs/vllm.md, or {USE_TRANSFORMERS}")


def child_environment(own: Mapping[str, str], device: str, gpus: int) -> dict[str, str]:
    """vLLM starts at the first GPU that it sees, so `cuda:N` hides those before N."""
    defaults = DEFAULT_ENVIRONMENT | (CPU_ENVIRONMENT if device.startswith("cpu") else {})
    environment = {**defaults, **own, "VLLM_NO_USAGE_STATS": "1"}
    if device.startswith("cuda:"):
        first = int(device.removeprefix("cuda:"))
        visible = own.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",") if visible else [str(index) for index in range(first + gpus)]
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(names[first : first + gpus])
    return environment
