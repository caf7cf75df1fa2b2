"""Times the engine beside that of an earlier commit, in turns: greedy answers, 5 samples and capture.

python -m benchmarks.beside_commit cc2a07d --data_dir RECEIPTS

The other flags are those of `benchmarks.engine_speed`. Each side has its own defaults.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

TURNS = 2
WORK = """
import json
from benchmarks import engine_speed as own
args = own.parse_workload("")
*images, spare = own.first_images(args.task, args.data_dir, args.images + 1)
config = (getattr(own, "ModelConfig", None) or own.ModelChoice)(model_args=args.model_args)
backend = own.HFBackend(config, own.default_cache_dir())
answers, seconds = own.timed(backend, spare, images)
print(json.dumps({"dtype": backend.arguments.dtype, "seconds": seconds, "answers": answers}))
"""


def timed(checkout: Path | str, flags: list[str]) -> dict[str, Any]:
    command, environment = [sys.executable, "-P", "-c", WORK, *flags], os.environ | {"PYTHONPATH": str(checkout)}
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    commit, *flags = sys.argv[1:]
    here = Path(__file__).parents[1]
    with tempfile.TemporaryDirectory() as earlier:
        files = subprocess.run(["git", "archive", commit], cwd=here, check=True, stdout=subprocess.PIPE).stdout
        subprocess.run(["tar", "-x", "-C", earlier], input=files, check=True)
        theirs, ours = zip(*((timed(earlier, flags), timed(here, flags)) for _ in range(TURNS)), strict=True)
    answers = ours[0]["answers"]
    figures = {
        name: {"dtype": runs[0]["dtype"], "seconds": [round(run["seconds"], 1) for run in runs]}
        for name, runs in {commit: theirs, "now": ours}.items()
    }
    speedup = min(run["seconds"] for run in theirs) / min(run["seconds"] for run in ours)
    equal = sum(tokens == theirs[0]["answers"][key] for key, tokens in answers.items())
    totals = {"questions": len(answers), "speedup": round(speedup, 2), "equal_greedy_answers": equal}
    print(json.dumps(figures | totals, indent=2))


if __name__ == "__main__":
    main()
