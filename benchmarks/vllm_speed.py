"""Times the engine, which also captures states and attention, beside a warm vLLM that only answers and samples.

python -m benchmarks.vllm_speed --data_dir RECEIPTS
"""

import json
from importlib.metadata import packages_distributions, version

from benchmarks.workload import REPLIES, first_images, parse_workload, setting, timed
from harness.core.files import default_cache_dir
from harness.models import ModelConfig, find_backend


def main() -> None:
    args = parse_workload(__doc__)
    *images, spare = first_images(args.task, args.data_dir, args.images + 1)
    choice = ModelConfig(model_args=args.model_args, sampler="vllm", batch_size=len(images))
    both = find_backend(choice, default_cache_dir())
    ours, engine_seconds = timed(both.main, spare, images)
    theirs, vllm_seconds = timed(both.sampler, spare, images, REPLIES)
    figures = {
        "vllm": version(packages_distributions()["vllm"][0]),
        "engine_seconds": round(engine_seconds, 1),
        "vllm_seconds": round(vllm_seconds, 1),
        "speedup": round(vllm_seconds / engine_seconds, 2),
        "equal_greedy_answers": sum(ours[key] == theirs[key] for key in ours),
    }
    print(json.dumps(setting(both.main, ours) | figures, indent=2))


if __name__ == "__main__":
    main()
