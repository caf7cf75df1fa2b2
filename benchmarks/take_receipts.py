"""Copies the receipts that `--limit` would pick, so that runs with another `--group_by` meet the same ones.

python -m benchmarks.take_receipts RECEIPTS data/train-201
"""

import argparse
import hashlib
import json
import shutil
from pathlib import Path

from harness.data import Selection, find_task, load_task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="an image folder with a metadata.jsonl")
    parser.add_argument("target", type=Path)
    parser.add_argument("--limit", type=int, default=804)
    args = parser.parse_args()
    task = load_task(find_task("sroie"), Selection(data_dir=args.source, limit=args.limit))
    picked = {example.media.sha256 for example in task.examples}
    args.target.mkdir(parents=True)
    with (args.target / "metadata.jsonl").open("w", encoding="utf-8") as metadata:
        for line in (args.source / "metadata.jsonl").read_text(encoding="utf-8").splitlines(keepends=True):
            name = json.loads(line)["file_name"]
            if hashlib.sha256((args.source / name).read_bytes()).hexdigest() in picked:
                shutil.copy(args.source / name, args.target / name)
                metadata.write(line)


if __name__ == "__main__":
    main()
