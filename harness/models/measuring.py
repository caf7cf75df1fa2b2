"""Times a piece of torch work, and counts its arithmetic and memory."""

import math
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from harness.core.cost import Measurement


def measure(work: Callable[[], object], device: str, prepare: Callable[[], object] = lambda: None) -> Measurement:
    """`work` runs twice, since counting slows it. It must bring its results to the host, which waits for a GPU."""
    prepare()
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    prepare()
    on_cpu: dict[Any, Any] = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops}
    if torch.backends.mkldnn.is_available():
        on_cpu[torch.ops.mkldnn._linear_pointwise] = _linear_flops
    with _Allocations() as allocations, FlopCounterMode(display=False, custom_mapping=on_cpu) as counter:
        work()
    return Measurement(
        seconds=seconds, hardware=_hardware(device), flops=counter.get_total_flops(), peak_bytes=allocations.peak
    )


def _hardware(device: str) -> str:
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    return f"{torch.get_num_threads()} CPU threads" if device == "cpu" else device


def _attention_flops(queries: Any, keys: Any, values: Any, *_: Any, **__: Any) -> int:
    return int(sdpa_flop_count(queries, keys, values))


def _linear_flops(rows: Any, matrix: Any, *_: Any, **__: Any) -> int:
    return int(2 * math.prod(rows) * matrix[0])


class _Allocations(TorchDispatchMode):
    """The most bytes that new tensors held at one time, on any device."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.held = self.peak = 0

    def __torch_dispatch__(self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = operator(*args, **(kwargs or {}))
        known = _storages((args, kwargs))
        for address, storage in _storages(output).items():
            if address not in known:
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return output

    def _add(self, size: int) -> None:
        self.held += size
        self.peak = max(self.peak, self.held)


def _storages(values: Any) -> dict[int, torch.UntypedStorage]:
    tensors = (leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor) and not leaf.is_mkldnn)
    storages = map(torch.Tensor.untyped_storage, tensors)
    return {storage.data_ptr(): storage for storage in storages}
