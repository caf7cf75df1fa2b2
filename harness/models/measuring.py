"""Times a piece of torch work, and counts its arithmetic and memory."""

import time
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry, sdpa_flop_count

from harness.models.requests import Measurement


def measure(work: Callable[[], object], device: str, prepare: Callable[[], object] = lambda: None) -> Measurement:
    """`work` runs twice, since counting slows it. It must bring its results to the host, which waits for a GPU."""
    prepare()
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    prepare()
    with _Counter() as counter:
        work()
    return Measurement(seconds=seconds, hardware=hardware(device), flops=counter.flops, peak_bytes=counter.peak)


def hardware(device: str) -> str:
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    return f"{torch.get_num_threads()} CPU threads" if device == "cpu" else device


class _Counter(TorchDispatchMode):
    """FLOPs, and the most bytes that new tensors held at one time. torch's own counter is several times slower."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flops = self.held = self.peak = 0

    def __torch_dispatch__(self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        formula, has_parts = _nature(operator)
        if has_parts:
            with self:
                return operator.decompose(*args, **(kwargs or {}))
        output = operator(*args, **(kwargs or {}))
        if formula:
            self.flops += int(formula(*args, **(kwargs or {}), out_val=output))
        known = _storages(args)
        for address, storage in _storages(output).items():
            if address not in known:
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return output

    def _add(self, size: int) -> None:
        self.held += size
        self.peak = max(self.peak, self.held)


@cache
def _nature(operator: Any) -> tuple[Callable[..., int] | None, bool]:
    """Its count of FLOPs, and whether it is made of operators that may have one."""
    on_cpu: dict[str, Callable[..., int]] = {
        "aten._scaled_dot_product_flash_attention_for_cpu": _attention_flops,
        "mkldnn._linear_pointwise": _linear_flops,
    }
    formula = on_cpu.get(str(operator.overloadpacket)) or flop_registry.get(operator.overloadpacket)
    return formula, formula is None and not operator.is_view and operator._can_decompose()


def _attention_flops(queries: Tensor, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> int:
    return int(sdpa_flop_count(queries.shape, keys.shape, values.shape))


def _linear_flops(rows: Tensor, matrix: Tensor, *_: Any, **__: Any) -> int:
    return 2 * rows.numel() * matrix.shape[0]


def _storages(values: Any) -> dict[int, torch.UntypedStorage]:
    leaves = values if isinstance(values, tuple | list) else (values,)
    storages = (leaf.untyped_storage() for leaf in leaves if isinstance(leaf, Tensor) and not leaf.is_mkldnn)
    return {storage.data_ptr(): storage for storage in storages}
