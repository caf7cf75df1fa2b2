"""Where the engine's time goes on a CPU, and what share of the machine's matrix-multiply rate it reaches.

python -m benchmarks.engine_profile --data_dir RECEIPTS
"""

import json
import time
import timeit
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.workload import ask, first_images, parse_workload, setting
from harness.core.files import default_cache_dir
from harness.models import ModelConfig
from harness.models.hf import HFBackend, cpu, fast
from harness.models.runtime import measure

SIDE = 2048
STEPS = {
    "vision encoder": (fast, "encode"),
    "reading the prefix": (fast.TreeRunner, "_read_prefix"),
    "questions and replies": (fast.TreeRunner, "write"),
    "capture": (fast.TreeRunner, "observe"),
}


def matrix_rate() -> float:
    """FLOPs a second, at the best of 10 square products in the faster library."""
    matrix = torch.randn(SIDE, SIDE)
    products = [torch.mm, *([cpu.product] if cpu.has_onednn() else [])]
    seconds = min(min(timeit.repeat(lambda f=each: f(matrix, matrix), number=1, repeat=10)) for each in products)
    return 2 * SIDE**3 / seconds


def clocked(step: Callable[..., Any], name: str, runs: list[Counter[str]]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = step(*args, **kwargs)
        runs[-1][name] += time.perf_counter() - start
        return result

    return run


def main() -> None:
    args = parse_workload(__doc__)
    *images, spare = first_images(args.task, args.data_dir, args.images + 1)
    backend = HFBackend(ModelConfig(model_args=args.model_args, device="cpu"), default_cache_dir())
    runs: list[Counter[str]] = [Counter()]
    answers = {}
    for name, (owner, step) in STEPS.items():
        setattr(owner, step, clocked(getattr(owner, step), name, runs))

    def load_afresh() -> None:
        backend.close()
        runs.append(Counter())
        ask(backend, [spare[:1]])
        runs[-1].clear()

    cost = measure(lambda: answers.update(ask(backend, images)), "cpu", load_afresh)
    rate, best = cost["flops"] / cost["seconds"], matrix_rate()
    figures = {
        "seconds": round(cost["seconds"], 1),
        "share_of_seconds": {name: round(seconds / cost["seconds"], 3) for name, seconds in runs[1].items()},
        "engine_gflops": round(rate / 1e9),
        "matrix_gflops": round(best / 1e9),
        "share_of_matrix_rate": round(rate / best, 3),
    }
    print(json.dumps(setting(backend, answers) | figures, indent=2))


if __name__ == "__main__":
    main()
