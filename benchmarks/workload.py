"""The questions and the evidence that the speed benchmarks share."""

import argparse
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

from harness.cli.options import key_values
from harness.core import evidence
from harness.core.example import Example, Prompt
from harness.data import Selection, find_task, load_task
from harness.models import Backend, ImageRequests, Request

REPLIES = (evidence.GREEDY, evidence.Samples(5))
CAPTURE = (
    evidence.HiddenStates(),
    evidence.PromptAttention(),
    evidence.VisualAttention(),
    evidence.FirstTokenAttention(),
    evidence.ImageSimilarity(),
)
NEEDS = (*REPLIES, *CAPTURE)

Images = Sequence[Sequence[Example]]
Needs = tuple[evidence.Need[Any], ...]
Values = dict[Prompt, dict[evidence.Need[Any], Any]]
Answers = dict[str, tuple[int, ...]]


def parse_workload(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--task", default="sroie")
    parser.add_argument("--data_dir", type=Path)
    parser.add_argument("--images", type=int, default=10)
    parser.add_argument("--model_args", type=key_values, default={})
    return parser.parse_args()


def first_images(task: str, data_dir: Path | None, count: int) -> list[list[Example]]:
    """A question that the data repeats counts once, since the engine would answer it for nothing."""
    by_image = defaultdict(dict)
    for example in load_task(find_task(task), Selection(data_dir=data_dir, limit=8 * count)).examples:
        by_image[example.media].setdefault(example.question, example)
    return [list(own.values()) for own in by_image.values()][:count]


def collect(backend: Backend, images: Images, needs: Needs) -> Values:
    asked = [ImageRequests(own[0].media, [Request(example.prompt, needs) for example in own]) for own in images]
    outcomes = [outcome for batch in backend.collect(asked) for outcome in batch]
    if errors := {outcome.error for outcome in outcomes if outcome.error}:
        raise SystemExit("\n".join(sorted(errors)))
    return {outcome.request.prompt: outcome.values for outcome in outcomes}


def ask(backend: Backend, images: Images, needs: Needs = NEEDS) -> Answers:
    values = collect(backend, images, needs)
    return {example.id: values[example.prompt][evidence.GREEDY].tokens for own in images for example in own}


def timed(backend: Backend, spare: Sequence[Example], images: Images, needs: Needs = NEEDS) -> tuple[Answers, float]:
    """On a newly loaded model that has warmed up on the `spare` image, so that no cache holds the others."""
    with closing(backend):
        ask(backend, [spare], needs)
        start = time.perf_counter()
        return ask(backend, images, needs), time.perf_counter() - start


def setting(backend: Backend, answers: Answers) -> dict[str, Any]:
    versions = {name: version(name) for name in ("torch", "transformers")}
    return {"model": backend.name, **backend.identity(), **versions, "cores": os.cpu_count(), "questions": len(answers)}
