"""Times a gate beside the engine's greedy answers alone, and watches its memory over ten times as many files.

python -m benchmarks.gate_apply GATE IMAGES [--files 8] [--memory_files 100] [--model FOLDER]
"""

import argparse
import json
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle, islice
from pathlib import Path

import psutil

from harness import Gate
from harness.core.media import Media
from harness.core.needs import GREEDY
from harness.models import ImageRequests, Request


def greedy_answers(gate: Gate, paths: Sequence[Path]) -> Iterable[object]:
    def requests_for(media: Media) -> ImageRequests:
        prompts = (each.example(media, each.text).prompt for each in gate.record.questions if each.text)
        return ImageRequests(media, [Request(prompt, (GREEDY,)) for prompt in prompts])

    return gate.backends.main.collect(requests_for(Media.of(path.name, path)) for path in paths)


def seconds(work: Callable[[], Iterable[object]]) -> float:
    start = time.perf_counter()
    deque(work(), maxlen=0)
    return time.perf_counter() - start


def speed(gate: Gate, paths: Sequence[Path]) -> dict[str, float]:
    """Four files at a time, each way going first in turn, so that neither gains from the machine's drift."""
    ways = {"greedy_seconds": lambda part: greedy_answers(gate, part), "gate_seconds": gate.apply}
    totals = dict.fromkeys(ways, 0.0)
    for turn, start in enumerate(range(0, len(paths), 4)):
        for name in list(ways)[:: -1 if turn % 2 else 1]:
            totals[name] += seconds(lambda name=name, start=start: ways[name](paths[start : start + 4]))
    return totals | {"ratio": totals["gate_seconds"] / totals["greedy_seconds"]}


def memory(gate: Gate, paths: Sequence[Path], files: int) -> dict[str, float]:
    """The greatest resident size between decisions, in one stream of `10 * files` files."""
    process, peak, found = psutil.Process(), 0, {}
    for count, _ in enumerate(gate.apply(islice(cycle(paths), 10 * files)), 1):
        peak = max(peak, process.memory_info().rss)
        if (done := count / len(gate.record.questions)) in (files, 10 * files):
            found[f"megabytes_after_{done:.0f}_files"] = peak / 1e6
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gate", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--files", type=int, default=8)
    parser.add_argument("--memory_files", type=int, default=100)
    parser.add_argument("--model")
    args = parser.parse_args()
    paths = sorted(path for path in args.images.iterdir() if path.suffix.lower() in (".jpg", ".png"))
    gate = Gate.load(args.gate, **({"model": args.model} if args.model else {}))
    seconds(lambda: gate.apply(paths[:1]))  # loads the model
    figures = speed(gate, paths[: args.files]) if args.files else {}
    figures |= memory(gate, paths, args.memory_files)
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}, indent=2))


if __name__ == "__main__":
    main()
