"""Times `--methods fast` from a store of made-up evidence with Qwen2.5-VL-7B's shapes, and finds its peak memory.

python -m benchmarks.stored_evidence build/stored --questions 1000 10000

Each question takes about 1 MB of disk.
"""

import argparse
import json
import multiprocessing
import resource
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from harness.core.calls import CAPABILITIES
from harness.core.evidence import PromptAttention
from harness.core.hashing import derive_seed
from harness.core.synthetic import WORDS, SyntheticQuestion
from harness.evaluate import RunConfig, evaluate
from harness.evaluate.config import open_run
from harness.evaluate.dataset import answer_and_label
from harness.models import Backend, ImageRequests, Outcome
from harness.testing import SyntheticEvidence

QWEN_7B = SyntheticEvidence(layers=28, width=3584, heads=28, planted=(14, 15, 16), strength=1.0)
PER_IMAGE = 4


def is_right(question: str) -> bool:
    return derive_seed(question) % 2 == 0


class MadeUp(Backend):
    kind = "made-up"
    capabilities = CAPABILITIES.keys() - {"token_boxes", "fine_tuning", "next_best"}
    source = QWEN_7B

    def settings(self) -> dict[str, Any]:
        return {}

    def collect(self, images: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        for request in (request for image in images for request in image.requests):
            text = request.prompt.text.partition("\n")[0]
            question = SyntheticQuestion(self.source, is_right(text), np.random.default_rng(request.sample_seed(0)))
            values = {need: question.value(need) for need in request.needs}
            if PromptAttention() in values:  # at its full size
                shape = (PromptAttention().max_positions, self.source.layers, self.source.heads)
                values[PromptAttention()] = question.random.random(shape, np.float32)
            yield [Outcome(request, values)]


def draw_noise(folder: Path, number: int) -> str:
    """The name of a new image that is neither blank nor like another."""
    cells = Image.fromarray(np.random.default_rng(number).random((32, 32)) < 0.8)
    cells.resize((128, 128)).save(folder / f"{number}.png")
    return f"{number}.png"


def write_table(folder: Path, questions: int) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for index in range(questions):
        image, text = index // PER_IMAGE, f"What is word {index}?"
        if index % PER_IMAGE == 0:
            draw_noise(folder, image)
        lines.append({"image": f"{image}.png", "question": text, "answer": WORDS[not is_right(text)]})
    table = folder / f"words{questions}.jsonl"
    table.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return table


def configure(table: Path) -> RunConfig:
    """This file's class is the plugin that gives the backend."""
    (plugins := table.parent / "plugins").mkdir(exist_ok=True)
    (plugins / "made_up.py").write_text("from benchmarks.stored_evidence import MadeUp\n")
    places = {"cache_dir": table.parent / "cache", "output_path": table.parent / "runs", "include_path": plugins}
    return RunConfig.parse({"tasks": table, "model": MadeUp.kind, "methods": "fast", **places}, "the benchmark")


def fill_store(table: Path) -> None:
    run = open_run(configure(table))
    answer_and_label(list(run.tasks.values()), [spec.method for spec in run.methods], run.collector)


def run_from_store(table: Path) -> dict[str, float]:
    start = time.perf_counter()
    run = evaluate(configure(table))
    seconds = time.perf_counter() - start
    if run.skipped or not run.complete:
        raise SystemExit(f"not every method ran: {run.skipped}")
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts KiB
    return {"results": len(run.results), "seconds": round(seconds, 1), "peak_gb": round(peak_gb, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--questions", type=int, nargs="+", default=[1000, 10_000])
    args = parser.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as alone:
        for questions in args.questions:
            table = write_table(args.folder, questions)
            alone.submit(fill_store, table).result()
            print(json.dumps({"questions": questions} | alone.submit(run_from_store, table).result()), flush=True)


if __name__ == "__main__":
    main()
