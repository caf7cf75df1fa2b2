"""Peak memory of a greedy answer, with and without capture, on videos of 1,000 to 10,000 prompt tokens.

python -m benchmarks.capture_memory --model FOLDER

The figures are the peak above the loaded model and its inputs. On the CPU they need Linux.
"""

import argparse
import ctypes
import gc
import re
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate

from benchmarks.workload import CAPTURE
from harness.core.example import Decoding, Prompt
from harness.core.files import default_cache_dir
from harness.core.media import Media
from harness.core.needs import GREEDY, Need
from harness.models import ImageRequests, ModelConfig, Request
from harness.models.hf import HFBackend
from tests.clips import write_clip
from tests.pictures import sign

TOKENS = (1_000, 2_500, 5_000, 10_000)
MAX_FRAMES = 1000
M_MMAP_THRESHOLD = -3


def peak_megabytes(work: Callable[[], object], device: str) -> float:
    gc.collect()
    if device.startswith("cuda"):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _high_water()
    work()
    return (_high_water() - before) / 1e6


def _high_water() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(backend: HFBackend, media: Media) -> list[float]:
    prefix = backend.engine.runner.prepare(media)
    prompt = Prompt(media, "What does the last sign say?", Decoding(max_new_tokens=32))

    def peak(*needs: Need[Any]) -> float:
        def work() -> None:
            [[outcome]] = backend.engine.work([(ImageRequests(media, [Request(prompt, needs)]), prefix)])
            if outcome.error:
                raise RuntimeError(outcome.error)

        return peak_megabytes(work, backend.device)

    alone, captured = peak(GREEDY), peak(GREEDY, *CAPTURE)
    return [len(prefix), alone, captured, captured / alone, 1000 * captured / len(prefix)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    arguments = {"pretrained": parser.parse_args().model, "max_frames": MAX_FRAMES, "max_video_pixels": 10**9}
    backend = HFBackend(ModelConfig(model_args=arguments), default_cache_dir())
    if backend.device == "cpu":  # so that a freed tensor leaves the process at once
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 16)
    with tempfile.TemporaryDirectory() as folder:
        path = write_clip(Path(folder, "clip.mp4"), [sign(str(second), (224, 224)) for second in range(MAX_FRAMES)])
        clip = replace(Media.of(path.name, path), video=True)
        tokens_per_frame = measure(backend, replace(clip, until=19))[0] / 20  # also the warm-up
        rows = [measure(backend, replace(clip, until=round(tokens / tokens_per_frame) - 1)) for tokens in TOKENS]
    headers = ["prompt tokens", "generation (MB)", "with capture (MB)", "ratio", "MB per 1,000 tokens"]
    print(tabulate(rows, headers, tablefmt="github", floatfmt=("", ".0f", ".0f", ".2f", ".1f")))


if __name__ == "__main__":
    main()
