"""What `harness ls` and `harness show` print."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harness.data import TaskData

Entry = dict[str, Any]


def _tasks(folders: list[Path]) -> list[Entry]:
    from harness.data.catalog import Catalog

    catalog = Catalog(folders)
    catalog.warn_of_broken()
    rows: list[Entry] = [
        {"name": name, "kind": "task", "description": task.description, "synthetic": task.synthetic}
        for name, task in catalog.tasks.items()
    ]
    for name, group in catalog.groups.items():
        rows.append({"name": name, "kind": "group", "description": group.description, "tasks": group.task})
    for name, task in catalog.aliases.items():
        rows.append({"name": name, "kind": "alias", "description": "", "tasks": [task.name]})
    return rows


def _methods(folders: list[Path]) -> list[Entry]:
    from harness.core.registry import find_methods, summary

    methods = find_methods(folders).items()
    return [{"name": name, "description": summary(method), "control": method.control} for name, method in methods]


def _metrics(folders: list[Path]) -> list[Entry]:
    from harness.metrics import find_metrics

    return [{"name": name, "description": metric.description} for name, metric in find_metrics(folders).items()]


def _perturbations(folders: list[Path]) -> list[Entry]:
    from harness.core.registry import summary
    from harness.data.perturbations import find_perturbations

    return [{"name": name, "description": summary(kind)} for name, kind in find_perturbations(folders).items()]


def _backends(folders: list[Path]) -> list[Entry]:
    from harness.core.registry import summary
    from harness.models import find_backends

    return [{"name": name, "description": summary(kind)} for name, kind in find_backends(folders).items()]


def _scorers(folders: list[Path]) -> list[Entry]:
    from harness.scoring import find_scorers

    return [{"name": name, "description": ""} for name in find_scorers(folders)]


LISTS: dict[str, Callable[[list[Path]], list[Entry]]] = {
    "tasks": _tasks,
    "methods": _methods,
    "metrics": _metrics,
    "perturbations": _perturbations,
    "scorers": _scorers,
    "backends": _backends,
}


def as_lines(rows: list[Entry]) -> str:
    width = max(len(row["name"]) for row in rows)
    return "\n".join(f"{row['name']:<{width}}  {_marks(row)}{row['description']}".rstrip() for row in rows)


def _marks(row: Entry) -> str:
    if "tasks" in row:
        return f"[{row['kind']} of {', '.join(row['tasks'])}] "
    return "".join(f"[{mark}] " for mark in ("synthetic", "control") if row.get(mark))


def describe_example(record: dict[str, Any]) -> str:
    from harness.report.escaping import for_terminal

    task = record["task"] + (" (synthetic)" if record["synthetic"] else "")
    region = record["region"] and " ".join(f"{edge:.3f}" for edge in record["region"])
    details = {
        "media": record["media"],
        "time": None if record["time"] is None else f"{record['time']} s",
        "question": record["question"],
        "answers": " | ".join(record["answers"]),
        "region": region,
        "twin": record["twin"],
    }
    lines = [f"{task}  {record['id']}  {record['split']}"]
    lines += [f"  {name:<9} {value}" for name, value in details.items() if value]
    return "\n".join(map(for_terminal, lines)) + "\n"


def log_summary(data: "TaskData") -> None:
    from harness.core.progress import log
    from harness.report.escaping import for_terminal

    for failure in data.failures:
        log.warning("%s", for_terminal(f"failed {failure.id}: {failure.cause}"))
    log.info(
        "%s%s: %d questions in %d groups, %d failed, %d unlabelled in the whole dataset",
        data.name,
        " (synthetic)" if data.synthetic else "",
        len(data.examples),
        len({example.group for example in data.examples}),
        len(data.failures),
        data.unlabelled,
    )
