"""`harness ls`."""

import argparse
import inspect
import json
from pathlib import Path
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=LISTS, help="what to list")
    parser.add_argument(
        "--include_path",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="a folder of your own; repeatable",
    )
    parser.add_argument("--json", action="store_true", help="print a JSON list of objects")


def main(args: argparse.Namespace) -> int:
    rows = LISTS[args.kind](args.include_path)
    if args.json:
        print(json.dumps(rows, indent=2))
        return 0
    width = max(len(row["name"]) for row in rows)
    for row in rows:
        marks = "".join(f"[{mark}] " for mark in ("synthetic", "control") if row.get(mark))
        print(f"{row['name']:<{width}}  {marks}{row['description']}")
    return 0


def _tasks(folders: list[Path]) -> list[dict[str, Any]]:
    from harness.data import find_tasks

    return [
        {"name": name, "description": task.description, "synthetic": task.synthetic}
        for name, task in find_tasks(folders).items()
    ]


def _methods(folders: list[Path]) -> list[dict[str, Any]]:
    from harness.core.registry import find_methods

    return [
        {
            "name": name,
            "description": inspect.cleandoc(method.__doc__ or "").partition("\n")[0],
            "control": method.control,
        }
        for name, method in find_methods(folders).items()
    ]


LISTS = {"tasks": _tasks, "methods": _methods}
