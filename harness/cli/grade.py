"""`harness grade`: scores a JSON Lines file of predictions."""

import argparse
import json
import sys
from pathlib import Path
from statistics import fmean

from harness.cli.options import add_date_order, add_include_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, metavar="FILE.jsonl", help="one object per line, with `prediction` and `answers`"
    )
    parser.add_argument("--scorer", required=True, help="such as exact, anls, field or ocrbench_v2")
    add_date_order(parser)
    add_include_path(parser)


def main(arguments: argparse.Namespace) -> int:
    from harness.scoring.grading import grade_file

    rows = grade_file(arguments.file, arguments.scorer, arguments.include_path, arguments.date_order)
    for row in rows:
        print(json.dumps(row))
    mean = fmean(row["correct"] for row in rows)
    print(f"{arguments.scorer}: mean {mean:.6f}, n = {len(rows):,}", file=sys.stderr)
    return 0
