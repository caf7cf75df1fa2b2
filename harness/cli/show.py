"""`harness show`: the examples as the model will get them."""

import argparse
import json
from typing import TYPE_CHECKING, Any

from harness.cli.options import add_selection_arguments
from harness.core.errors import HarnessError

if TYPE_CHECKING:
    from harness.data import TaskData


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object per line")


def main(arguments: argparse.Namespace) -> int:
    from harness.data import Selection, find_selected, load_task
    from harness.data.preview import check_media, records
    from harness.scoring.scorers import find_scorer

    given = vars(arguments)
    if "tasks" not in given:
        raise HarnessError("name a task with --tasks; `harness ls tasks` lists them")
    selection = Selection.parse({key: given[key] for key in given.keys() & Selection.model_fields}, "show")
    tasks = find_selected(arguments.tasks, given.get("include_path", ())).values()
    for task in tasks:
        find_scorer(selection.scorer_of(task), given.get("include_path", ()))
    selection.check_data_dirs(tasks)
    failed = False
    for task in tasks:
        data = check_media(load_task(task, selection))
        for record in records(data, selection.seed):
            print(json.dumps(record) if arguments.json else _describe(record))
        _summarise(data)
        failed |= bool(data.failures)
    return 3 if failed else 0


def _describe(record: dict[str, Any]) -> str:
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


def _summarise(data: "TaskData") -> None:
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
