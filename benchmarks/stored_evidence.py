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
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from harness.core.candidates import ForcedState, WordDistances
from harness.core.cost import CostOf
from harness.core.evidence import AttentionMap, Need, PromptAttention
from harness.core.hashing import derive_seed
from harness.core.tuning import Tuned
from harness.evaluate import RunConfig, evaluate
from harness.evaluate.rounds import answer_all
from harness.evaluate.study import open_study
from harness.models import Backend, Outcome, Visit
from harness.models.catalog import BACKENDS
from harness.testing import WORDS, SyntheticEvidence, SyntheticQuestion, synthetic_value

QWEN_7B = SyntheticEvidence(layers=28, width=3584, heads=28, planted=(14, 15, 16), strength=1.0)
PER_IMAGE = 4


def is_right(question: str) -> bool:
    return derive_seed(question) % 2 == 0


class MadeUp(Backend):
    name = "made-up"

    def settings(self) -> dict[str, Any]:
        return {"backend": self.name}

    def flags(self) -> dict[str, Any]:
        return {"model": self.name, "model_args": {}}

    def refusal(self, need: Need[Any]) -> str | None:
        return "it is not made up" if isinstance(need, AttentionMap | Tuned) else None

    def collect(self, visits: Iterable[Visit]) -> Iterator[list[Outcome]]:
        for request in (request for visit in visits for request in visit.requests):
            text = request.prompt.text.partition("\n")[0]
            question = SyntheticQuestion(QWEN_7B, is_right(text), np.random.default_rng(request.sample_seed(0)))
            needs = [need for need in request.needs if not isinstance(need, CostOf)]
            yield [Outcome(request, {need: self._value(question, need) for need in needs})]

    def _value(self, question: SyntheticQuestion, need: Need[Any]) -> Any:
        match need:
            case PromptAttention(positions):
                return question.random.random((positions, QWEN_7B.layers, QWEN_7B.heads), np.float32)
            case ForcedState():
                return question.candidate_state(right=True)
            case WordDistances(texts, others):
                return np.ones((len(texts), len(others)), np.float32)
        return synthetic_value(need, question)


def write_table(folder: Path, questions: int) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for index in range(questions):
        image, text = index // PER_IMAGE, f"What is word {index}?"
        if index % PER_IMAGE == 0:
            Image.new("RGB", (8, 8), image).save(folder / f"{image}.png")
        lines.append({"image": f"{image}.png", "question": text, "answer": WORDS[not is_right(text)]})
    table = folder / f"words{questions}.jsonl"
    table.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return table


def configure(table: Path) -> RunConfig:
    BACKENDS[MadeUp.name] = lambda *_: MadeUp()
    places = {"cache_dir": table.parent / "cache", "output_path": table.parent / "runs"}
    return RunConfig.parse({"tasks": table, "model": MadeUp.name, "methods": "fast", **places}, "the benchmark")


def fill_store(table: Path) -> None:
    study = open_study(configure(table))
    with closing(study.collector.backend):
        answer_all(study, list(study.sittings.values()))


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
