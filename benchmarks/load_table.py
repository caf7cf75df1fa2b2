"""CPU time and peak memory of loading a table, at two sizes.

python benchmarks/load_table.py [--formats csv xlsx] [--rows 10000 100000] [--images 3000]
"""

import argparse
import importlib
import multiprocessing
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
from PIL import Image
from tabulate import tabulate

from harness.data import Selection, find_task, load_task

SIDE = 128
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


def draw_images(folder: Path, count: int) -> list[Path]:
    """Noise does not compress, so images that were held in memory would show."""
    paths = [folder / f"{number}.png" for number in range(count)]
    for number, path in enumerate(paths):
        Image.frombytes("RGB", (SIDE, SIDE), random.Random(number).randbytes(3 * SIDE**2)).save(path, compress_level=0)
    return paths


def write_table(path: Path, rows: int, images: list[Path]) -> Path:
    cells = [(images[row % len(images)].name, f"What is on line {row}?", f"{row:08}") for row in range(rows)]
    WRITERS[path.suffix[1:]](pd.DataFrame(cells, columns=["image", "question", "answer"]), path)
    return path


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6  # Linux counts KiB


def measure(table: Path) -> tuple[int, float, float]:
    """Questions, CPU seconds and the growth of peak memory, all after the imports."""
    for module in ("harness.data.examples", "harness.data.sources", "harness.data.sheets"):
        importlib.import_module(module)
    seconds, megabytes = time.process_time(), peak_megabytes()
    data = load_task(find_task(table), Selection(cache_dir=table.parent / "cache"))
    return len(data.examples), time.process_time() - seconds, peak_megabytes() - megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=["csv", "xlsx"])
    parser.add_argument("--rows", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument("--images", type=int, default=3_000)
    arguments = parser.parse_args()
    results = []
    # A forked or spawned child would start with this process's peak.
    context = multiprocessing.get_context("forkserver")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        images = draw_images(Path(folder), arguments.images)
        print(f"{len(images):,} images, {sum(path.stat().st_size for path in images) / 1e6:.0f} MB")
        for ending in arguments.formats:
            for rows in arguments.rows:
                table = write_table(Path(folder, f"table.{ending}"), rows, images)
                results.append((ending, *pool.submit(measure, table).result()))
    print(tabulate(results, ["Format", "Rows", "CPU seconds", "Peak memory added, MB"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
