"""What the host does while a GPU would wait, on a model with Qwen2.5-VL-7B's depth and next to no arithmetic.

python -m benchmarks.host_work
"""

import json
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from benchmarks.random_model import sized
from benchmarks.workload import CAPTURE, REPLIES, Needs
from harness.core.needs import GREEDY
from harness.models import ModelConfig
from harness.models.hf import HFBackend, cpu, fast
from tests.models.reference import requests_for
from tests.pictures import as_media, sign
from tests.tiny_models import save_random_model

READS = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique"}
INDEXING = {"__getitem__", "__setitem__"}


class Syncs(TorchFunctionMode):
    """Counts the calls at which the host would wait for a GPU: copies either way, and masks as indices.

    A tensor counts as being on the device if it is a weight, is sent to a named device, or is made from one that is.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.on_device = WeakIdKeyDictionary(dict.fromkeys((*model.parameters(), *model.buffers()), True))
        self.counts: Counter[str] = Counter()
        self.attention_calls = 0

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output, name = function(*args, **(kwargs or {})), function.__name__
        given = tree_leaves((args, kwargs))
        touched = any(isinstance(each, Tensor) and each in self.on_device for each in given)
        sent = any(isinstance(each, torch.device) for each in given)
        if name == "to" and sent and not touched:
            output = output.clone()
        uploads = name == "new_tensor" or (sent and not touched and name in ("to", "tensor", "as_tensor"))
        if uploads or (touched and (name in READS or (name in INDEXING and self._waits(args[1])))):
            self.counts[name] += 1
        self.attention_calls += name == "scaled_dot_product_attention"
        if name == "cpu":
            return output.clone()
        for each in tree_leaves(output) if touched or sent else ():
            if isinstance(each, Tensor):
                self.on_device[each] = True
        return output

    def _waits(self, index: Any) -> bool:
        return any(
            isinstance(each, list | range)
            or (isinstance(each, Tensor) and (each.dtype == torch.bool or each not in self.on_device))
            for each in (index if isinstance(index, tuple) else (index,))
        )


def deep_model(folder: Path) -> HFBackend:
    save_random_model(*sized("qwen2_5_vl", "deep"), folder / "model")
    backend = HFBackend(ModelConfig(model_args={"pretrained": str(folder / "model")}, batch_size=16), folder)
    with patch.object(cpu, "speed_up"):  # oneDNN's own cost for each call is no part of a GPU's host work
        backend.load()
    return backend


def ask(backend: HFBackend, images: int, needs: Needs, tokens: int = 8) -> None:
    """One question about each image."""
    shown = [as_media(sign(str(number), (112, 56 + 28 * (number % 2)))) for number in range(images)]
    asked = [requests_for(media, ["Why?"], needs, tokens) for media in shown]
    if errors := [outcome.error for batch in backend.collect(asked) for outcome in batch if outcome.error]:
        raise RuntimeError(errors[0])


@contextmanager
def as_on_a_gpu() -> Iterator[None]:
    """Without the CPU's own shortcut, and with image states kept as they are beside real weights."""
    with patch("harness.models.hf.passes.PRUNED_SHARE", 0), patch.object(fast, "KEPT_STATES_SHARE", 1):
        yield


def capture_syncs(backend: HFBackend, needs: Sequence[Any] = CAPTURE) -> Counter[str]:
    """Those that capture adds to one greedy answer."""
    counts = []
    for own in ((GREEDY,), (GREEDY, *needs)):
        with as_on_a_gpu(), Syncs(backend.engine.model) as syncs:
            ask(backend, 1, own)
        counts.append(syncs.counts)
    return counts[1] - counts[0]


def step_milliseconds(backend: HFBackend, images: int, needs: Needs) -> float:
    """The median time from one token to the next."""
    times: list[float] = []

    def clocked(*given: Any, advance: Any = fast.advance) -> None:
        advance(*given)
        times.append(time.perf_counter())

    with patch.object(fast, "advance", clocked):
        ask(backend, images, needs, tokens=40)
    return round(1000 * median(later - earlier for earlier, later in pairwise(times)), 2)


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        backend = deep_model(Path(folder))
        figures: dict[str, Any] = {"syncs_in_capture": capture_syncs(backend)}
        for name, needs in {"greedy": (GREEDY,), "greedy_and_5_samples": REPLIES}.items():
            steps = {images: min(step_milliseconds(backend, images, needs) for _ in range(3)) for images in (1, 16)}
            figures[name] = {"step_ms_by_images": steps, "ratio": round(steps[16] / steps[1], 2)}
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
