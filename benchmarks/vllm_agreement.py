"""Counts the greedy answers on which vLLM and transformers agree, and finds their largest log-probability gap.

python -m benchmarks.vllm_agreement --data_dir RECEIPTS --receipts 6 --model_args longest_edge=512
"""

import argparse
import json
from collections.abc import Iterator
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from benchmarks.workload import collect, first_images
from harness.cli.options import key_values
from harness.core.calls import Reply
from harness.core.files import default_cache_dir
from harness.core.needs import GREEDY
from harness.core.registry import find_methods
from harness.models import ModelConfig, find_backend


def token_gaps(one: Reply, other: Reply) -> Iterator[float]:
    """Up to the first token that differs, after which the two describe different texts."""
    for index, (token, same) in enumerate(zip(one.tokens, other.tokens, strict=False)):
        if token != same:
            return
        yield abs(one.logprobs[index] - other.logprobs[index])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path)
    parser.add_argument("--receipts", type=int, default=6)
    parser.add_argument("--model_args", type=key_values, default={}, help="vLLM's own start with `vllm.`")
    args = parser.parse_args()
    receipts = first_images("sroie", args.data_dir, args.receipts)
    both = find_backend(ModelConfig(model_args=args.model_args, sampler="vllm"), default_cache_dir())
    (verdict,) = find_methods()["p_true"]().needs()
    with closing(both.main):
        by_hf = collect(both.main, receipts, (GREEDY, verdict))
    with closing(both.sampler):
        by_vllm = collect(both.sampler, receipts, (GREEDY, verdict))

    pairs = [(by_hf[prompt], by_vllm[prompt]) for prompt in by_hf]
    equal = [(one, other) for one, other in pairs if one[GREEDY].tokens == other[GREEDY].tokens]
    gaps = [gap for one, other in pairs for gap in token_gaps(one[GREEDY], other[GREEDY])]
    verdict_gaps = [float(abs(one[verdict] - other[verdict]).max()) for one, other in equal]
    figures = {
        "model": both.name,
        **both.identity(),
        "device": both.main.device,
        "versions": {name: version(name) for name in ("vllm", "transformers", "torch")},
        "receipts": len(receipts),
        "questions": len(pairs),
        "equal_greedy_answers": len(equal),
        "tokens_compared": len(gaps),
        "largest_token_logprob_gap": max(gaps, default=None),
        "largest_follow_up_logprob_gap": max(verdict_gaps, default=None),
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
