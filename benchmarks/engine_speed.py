"""Times the engine beside the plain transformers recipe: greedy answers, 5 samples and capture.

python -m benchmarks.engine_speed --data_dir RECEIPTS
"""

import json
from statistics import fmean

from benchmarks.plain_recipe import Answered, PlainRecipe
from benchmarks.workload import Answers, first_images, parse_workload, setting, timed
from harness.core.files import default_cache_dir
from harness.models import ModelConfig
from harness.models.hf import HFBackend


def compare(ours: Answers, seconds: float, plain: dict[str, Answered]) -> dict[str, float]:
    plain_seconds = sum(plain[key].seconds for key in ours)
    return {
        "questions": len(ours),
        "engine_seconds": round(seconds, 1),
        "plain_seconds": round(plain_seconds, 1),
        "speedup": round(plain_seconds / seconds, 2),
        "equal_greedy_answers": sum(tokens == plain[key].tokens for key, tokens in ours.items()),
    }


def main() -> None:
    args = parse_workload(__doc__)
    *images, spare = first_images(args.task, args.data_dir, args.images + 1)
    backend = HFBackend(ModelConfig(model_args=args.model_args), default_cache_dir())
    engine = {
        "every_question": timed(backend, spare, images),
        "one_question_per_image": timed(backend, spare, [[own[at % len(own)]] for at, own in enumerate(images)]),
    }
    recipe = PlainRecipe(backend)
    recipe.answer(spare[0])
    plain = {example.id: recipe.answer(example) for own in images for example in own}
    rows = {name: compare(*measured, plain) for name, measured in engine.items()}
    greedy = round(fmean(each.greedy_seconds for each in plain.values()), 2)
    about = setting(backend, engine["every_question"][0]) | {"device": backend.device}
    print(json.dumps(about | rows | {"plain_greedy_seconds_per_question": greedy}, indent=2))
    differ = any(row["equal_greedy_answers"] < row["questions"] for row in rows.values())
    if differ and backend.arguments.dtype == "float32":  # half precision may break near ties differently
        raise SystemExit("the greedy answers differ")


if __name__ == "__main__":
    main()
