"""Times each command and Python entry point that needs no real model, each in a process of its own.

python -m benchmarks.commands [NAME ...] [--size small|large] [--keep DIR]

A command is a thin layer over its function, such as `harness.run`, so only the other functions have rows of their own.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

ROOT = Path(__file__).parents[1]
SIZES = {
    "small": {"scores": 1_000, "rows": 1_000, "results": 25, "questions": 200, "pages": 10},
    "large": {"scores": 1_000_000, "rows": 30_000, "results": 4_560, "questions": 1_000, "pages": 500},
}
MODEL = "--model made-up-small --include_path plugins"
WORDS = f"--tasks words/words{{questions}}.jsonl {MODEL}"
FIT = f"gate fit {WORDS} --method fused --max_error 0.5"


class Case(NamedTuple):
    code: str
    """The arguments of `harness`, or Python that starts with `import`."""
    input: str = ""
    made_by: tuple[str, ...] = ()
    """Functions of `benchmarks.command_inputs`, which are not timed."""


CASES = {
    "help": Case("--help"),
    "run-help": Case("run --help"),
    "ls-tasks": Case("ls tasks"),
    "ls-methods": Case("ls methods"),
    "ls-backends": Case("ls backends"),
    "show-csv": Case("show --tasks table/table.csv", "{rows:,} rows", ("table",)),
    "show-xlsx": Case("show --tasks table/table.xlsx", "{rows:,} rows", ("table",)),
    "grade": Case("grade predictions.jsonl --scorer field", "{rows:,} rows", ("predictions",)),
    "metrics": Case("metrics scores.csv --threshold 0.5", "{scores:,} rows", ("scores",)),
    "report": Case("report results", "{results:,} results", ("results",)),
    "leaderboard": Case("leaderboard results -o {out}", "{results:,} results", ("results",)),
    "run-stored": Case(f"run {WORDS} --methods fast -o {{out}}", "{questions:,} questions", ("evidence",)),
    "run-bundle": Case("run --bundle words.zip --methods fused -o {out}", "{questions:,} questions", ("evidence",)),
    "run-into-results": Case(
        f"run {WORDS} --methods token_prob --limit 40 -o results",
        "40 questions, {results:,} results",
        ("evidence", "results", "site"),
    ),
    "gate-fit": Case(f"{FIT} -o {{out}}", "{questions:,} questions", ("evidence", "gate")),
    "gate-apply": Case(
        "gate apply gate words/words{questions}.jsonl --include_path plugins",
        "{questions:,} questions",
        ("evidence", "gate"),
    ),
    "check-method": Case("check-method all", "every method"),
    "synthesize": Case("synthesize --data_dir pages --gemini none -o {out}", "{pages:,} pages", ("pages",)),
    "import": Case("import harness"),
    "load_results": Case("import harness; harness.load_results('results')", "{results:,} results", ("results",)),
    "Gate.ask": Case(
        "import harness; gate = harness.Gate.load('gate', include_path='plugins')\n"
        "for n in range({questions} // 4): gate.ask(f'words/{{n}}.png', 'What is word 0?')",
        "a quarter of {questions:,} questions",
        ("evidence", "gate"),
    ),
}


def prepare(name: str, folder: Path, size: dict[str, int]) -> None:
    from benchmarks import command_inputs

    os.chdir(folder)
    getattr(command_inputs, name)(size)
    Path(f".{name}.done").touch()


def measure(code: str, folder: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes."""
    arguments = ["-c", code] if code.startswith("import") else ["-m", "harness", *code.split()]
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        child = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, used = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        if child.returncode:
            errors.seek(0)
            raise SystemExit(f"`{code}` ended with status {child.returncode}:\n{errors.read().decode()}")
    return seconds, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6  # Linux counts KiB


def time_cases(names: list[str], folder: Path, size: dict[str, int]) -> list[tuple[object, ...]]:
    """Inputs are made in another process, since a child starts with its parent's peak memory."""
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["HARNESS_CACHE"] = str(folder / "cache")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for maker in dict.fromkeys(maker for name in names for maker in CASES[name].made_by):
            if not (folder / f".{maker}.done").exists():
                print(f"Making the input: {maker}", file=sys.stderr)
                pool.submit(prepare, maker, folder, size).result()
    rows = []
    for name in names:
        print(f"Timing {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            code = CASES[name].code.format(**size, out=f"{Path(scratch).name}/out")
            rows.append((name, CASES[name].input.format(**size), *measure(code, folder)))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--size", choices=SIZES, default="small")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the inputs here, for the next time")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in CASES]:
        parser.error(f"unknown name {unknown[0]!r}; choose from {', '.join(CASES)}")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(args.keep or temporary).resolve() / args.size
        rows = time_cases(args.names or list(CASES), folder, SIZES[args.size])
    header = ["Name", "Input", "Seconds", "CPU seconds", "Peak MB"]
    print(tabulate(rows, header, "github", floatfmt=("", "", ".2f", ".2f", ".0f")))


if __name__ == "__main__":
    main()
