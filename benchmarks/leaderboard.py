"""The time to build the leaderboard from made-up result files, and the size of its first page.

python -m benchmarks.leaderboard [--files 2000] [--questions 800] [--keep DIR]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

from harness.core.result import Result
from tests.site.studies import SKILLS, Table, study, write

MAX_SECONDS = 30
MAX_BYTES = 2_000_000
METHODS = SKILLS | {f"method_{number}": 0.3 + number / 10 for number in range(17)}
"""With the three bounds, 25 rows a table."""


def results(questions: int) -> Iterator[Result]:
    """For one model after another: three tasks, each crossed with the others and perturbed twice."""
    for number in count():
        tasks = [Table(task, f"model-{number}", questions=questions, folds=5) for task in ("signs", "forms", "charts")]
        yield from study(tasks, METHODS, ("blur", "occlusion"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=2_000)
    parser.add_argument("--questions", type=int, default=800)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="write the results and the site here, and leave them")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        root = arguments.keep or Path(temporary)
        folder, site = write(islice(results(arguments.questions), arguments.files), root / "results"), root / "site"
        sizes = [path.stat().st_size for path in folder.rglob("*.json")]
        start = time.perf_counter()
        command = [sys.executable, "-m", "harness", "leaderboard", folder, "--output_path", site]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        first_page = sum((site / name).stat().st_size for name in ("index.html", "site.css", "site.js"))
    print(f"{len(sizes):,} result files of {arguments.questions:,} questions, {sum(sizes) / 1e6:.0f} MB")
    print(f"Build: {seconds:.1f} s (limit {MAX_SECONDS}), {used.ru_utime + used.ru_stime:.1f} CPU seconds")
    print(f"Peak memory: {used.ru_maxrss * 1024 / 1e6:.0f} MB")  # Linux counts KiB
    print(f"First page, with its style sheet and script: {first_page / 1e6:.2f} MB (limit {MAX_BYTES / 1e6:.0f})")
    return int(seconds > MAX_SECONDS or first_page > MAX_BYTES)


if __name__ == "__main__":
    sys.exit(main())
