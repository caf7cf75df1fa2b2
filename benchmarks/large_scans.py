"""The peak memory of `harness run --methods fast` on receipts that are scaled up to 12 megapixels.

python -m benchmarks.large_scans RECEIPTS.csv

The table has a column `image`, and one for each field.
"""

import argparse
import json
import math
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from PIL import Image

PIXELS = 12_000_000


def enlarge(table: Path, count: int, folder: Path) -> Path:
    rows = pd.read_csv(table, dtype=str).head(count)
    for number, name in enumerate(rows["image"]):
        with Image.open(table.parent / name) as image:
            scale = math.sqrt(PIXELS / (image.width * image.height))
            large = image.resize((round(scale * image.width), round(scale * image.height)))
            large.convert("RGB").save(folder / f"{number}.jpg")
    rows.assign(image=[f"{number}.jpg" for number in range(len(rows))]).to_csv(folder / "large.csv", index=False)
    return folder / "large.csv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--images", type=int, default=100)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        table = enlarge(args.table, args.images, Path(folder))
        flags = ["--tasks", table, "--methods", "fast", "--cache_dir", f"{folder}/cache", "-o", f"{folder}/runs"]
        subprocess.run([sys.executable, "-m", "harness", "run", *flags], check=True, stdout=subprocess.DEVNULL)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({"images": args.images, "peak_gigabytes": round(peak / 1e9, 2)}))


if __name__ == "__main__":
    main()
