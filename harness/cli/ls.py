"""`harness ls`."""

import argparse
import json
from pathlib import Path
from typing import Any

from harness.cli.options import add_include_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=LISTS, help="what to list")
    add_include_path(parser)
    parser.add_argument("--json", action="store_true", help="print a JSON list of objects")


def main(args: argparse.Namespace) -> int:
    rows = LISTS[args.kind](args.include_path)
    if args.json:
        print(json.dumps(rows, indent=2))
        return 0
    width = max(len(row["name"]) for row in rows)
    for row in rows:
        print(f"{row['name']:<{width}}  {_marks(row)}{row['description']}".rstrip())
    return 0


def _marks(row: dict[str, Any]) -> str:
    if "tasks" in row:
        return f"[{row['kind']} of {', '.join(row['tasks'])}] "
    return "".join(f"[{mark}] " for mark in ("synthetic", "control") if row.get(mark))


def _tasks(folders: list[Path]) -> list[dict[str, Any]]:
    from harness.data.catalog import Catalog

    catalog = Catalog(folders)
    catalog.warn_of_broken()
    rows: list[dict[str, Any]] = [
        {"name": name, "kind": "task", "description": task.description, "synthetic": task.synthetic}
        for name, task in catalog.tasks.items()
    ]
    for name, group in catalog.groups.items():
        rows.append({"name": name, "kind": "group", "description": group.description, "tasks": group.tasks})
    for name, task in catalog.aliases.items():
        rows.append({"name": name, "kind": "alias", "description": "", "tasks": [task.name]})
    return rows


def _methods(folders: list[Path]) -> list[dict[str, Any]]:
    from harness.core.registry import find_methods, summary

    methods = find_methods(folders).items()
    return [{"name": name, "description": summary(method), "control": method.control} for name, method in methods]


def _perturbations(folders: list[Path]) -> list[dict[str, Any]]:
    from harness.core.registry import summary
    from harness.data.perturbations import find_perturbations

    return [{"name": name, "description": summary(kind)} for name, kind in find_perturbations(folders).items()]


def _scorers(folders: list[Path]) -> list[dict[str, Any]]:
    from harness.scoring import find_scorers

    return [{"name": name, "description": ""} for name in find_scorers(folders)]


LISTS = {"tasks": _tasks, "methods": _methods, "perturbations": _perturbations, "scorers": _scorers}
