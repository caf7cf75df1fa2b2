"""Times all the evidence that `grounded` reads, and its scoring, beside the greedy answers alone.

python -m benchmarks.method_cost --data_dir RECEIPTS --images 16

The method is fitted on these same questions, since only its time is of interest.
"""

import json
import time
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from benchmarks.workload import first_images, parse_workload
from harness.core.example import Example
from harness.core.files import default_cache_dir
from harness.core.method import Answers, Labelled
from harness.core.needs import GREEDY, Need
from harness.evidence import Backends, Collector, MemoryStore
from harness.methods import _ranker, _spans
from harness.methods.grounded import Grounded, RightSpans
from harness.models import ModelConfig, find_backend


def collect(config: ModelConfig, images: Sequence[Sequence[Example]], needs: Sequence[Need]) -> tuple[Answers, float]:
    """On a newly loaded model that has warmed up on the last image."""
    backends = Backends(find_backend(config, default_cache_dir()), config, default_cache_dir())
    with closing(backends):
        collector, prompts = Collector(backends, MemoryStore()), [each.prompt for own in images[:-1] for each in own]
        collector.collect({example.prompt: needs for example in images[-1]})
        start = time.perf_counter()
        if errors := collector.collect(dict.fromkeys(prompts, needs)):
            raise SystemExit(next(iter(errors.values())))
        evidence = {need: [collector.read(prompt, need) for prompt in prompts] for need in needs}
        return Answers([prompt.text for prompt in prompts], evidence), time.perf_counter() - start


def scoring_seconds(method: Grounded, answers: Answers) -> float:
    """Its confidences and its own choices, with nothing kept from the fit."""
    marks = [{reply.answer: (1.0, 1.0)} for reply in answers.replies]
    marked = Answers(answers.questions, {**answers.evidence, RightSpans(): marks})
    split = Labelled(marked, np.arange(len(answers)) % 2.0, [*map(str, range(len(answers)))])
    method.fit(split, split)
    _spans.layout_of.cache_clear()
    _ranker._page_features.cache_clear()
    start = time.perf_counter()
    method.confidences(answers), method.picks(answers)
    return time.perf_counter() - start


def main() -> None:
    args, method = parse_workload(__doc__), Grounded()
    images, config = first_images(args.task, args.data_dir, args.images + 1), ModelConfig(model_args=args.model_args)
    _, greedy = collect(config, images, [GREEDY])
    answers, evidence = collect(config, images, [GREEDY, *method.needs_on(train=False)])
    seconds = {"greedy": greedy, "evidence": evidence, "scoring": (scoring := scoring_seconds(method, answers))}
    figures = {f"{name}_seconds": round(each, 1) for name, each in seconds.items()}
    print(
        json.dumps({"questions": len(answers), **figures, "ratio": round((evidence + scoring) / greedy, 2)}, indent=2)
    )


if __name__ == "__main__":
    main()
