"""The subcommands. Each declares its flags, reads them, and returns the exit status.

Each imports the rest of the package only once its flags are read, so that `--help` stays instant.
"""

import json
import math
import sys
from argparse import SUPPRESS, ArgumentParser
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.cli import options
from harness.cli.gate import gate as gate
from harness.cli.reports import compare as compare
from harness.cli.reports import leaderboard as leaderboard
from harness.cli.reports import pack as pack
from harness.cli.reports import plot as plot
from harness.cli.reports import report as report
from harness.cli.reports import verify as verify
from harness.core.errors import HarnessError, unknown_name

if TYPE_CHECKING:
    from harness.data import TaskData

Entry = dict[str, Any]
"""A row of `harness ls`."""


def run(parser: ArgumentParser, argv: list[str]) -> int:
    options.add_run_arguments(parser)
    flags = vars(parser.parse_args(argv))
    if flags.get("tasks") == ["list"]:
        print(_as_lines(_tasks(flags.get("include_path", []))))
        return 0

    from harness.core.progress import log
    from harness.evaluate import RunConfig, evaluate
    from harness.metrics import find_metrics
    from harness.report import build_leaderboard, render

    log.setLevel(flags.pop("verbosity", "INFO"))
    config = RunConfig.from_flags(flags, flags.pop("config", None))
    find_metrics(config.include_path)  # a clash of names is refused before the run, not after it
    done = evaluate(config)
    layout = "tasks" if done.beside else "metrics"
    print("\n".join(done.notes) or render([*done.results, *done.beside], "table", config.include_path, layout=layout))
    for skipped in done.skipped:
        print(f"Skipped {skipped.method} on {skipped.task}: {skipped.reason}")
    if done.notes:
        return 0 if done.complete else 3
    log.info("Results are in %s", config.output_path)
    try:
        site = config.output_path / "leaderboard"
        log.info("Leaderboard: %s", build_leaderboard(config.output_path, site, include_path=config.include_path))
    except HarnessError as error:
        log.error("The leaderboard was not built: %s", error)
        return 3
    return 0 if done.complete else 3


def bundle(parser: ArgumentParser, argv: list[str]) -> int:
    parser.add_argument("file", type=Path, metavar="FILE.zip", help="the bundle to write")
    about = "leave out the largest kinds of evidence, to hold at most so much of it"
    parser.add_argument("--max_size", type=float, default=math.inf, metavar="MB", help=about)
    options.add_run_arguments(parser)
    flags = vars(parser.parse_args(argv))

    from harness.evaluate import RunConfig
    from harness.evaluate.text_free.writing import export_text_free

    if unused := flags.keys() & {"bundle", "export", "beside", "cross", "dry_run", "predict_only", "log_samples"}:
        raise HarnessError(f"`harness bundle` only writes FILE.zip, so leave out --{min(unused)}")
    path, max_bytes, _ = flags.pop("file"), 1e6 * flags.pop("max_size"), flags.pop("verbosity", None)
    for table, needs in export_text_free(RunConfig.from_flags(flags, flags.pop("config", None)), path, max_bytes):
        name = table.variant.task.name + (f", {own.name}" if (own := table.variant.perturbation) else "")
        print(f"{name}: {', '.join(dict.fromkeys(need.kind for need in needs))}")
    print(f"Wrote {path}, {path.stat().st_size:,} bytes.")
    print("It names the tasks and their fields, but holds no image, question or answer.")
    return 0


def ls(parser: ArgumentParser, argv: list[str]) -> int:
    parser.add_argument("kind", choices=LISTS, help="what to list")
    options.add_include_path(parser)
    parser.add_argument("--json", action="store_true", help="print a JSON list of objects")
    args = parser.parse_args(argv)

    rows = LISTS[args.kind](args.include_path)
    print(json.dumps(rows, indent=2) if args.json else _as_lines(rows))
    return 0


def show(parser: ArgumentParser, argv: list[str]) -> int:
    options.add_data_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object per line")
    flags = vars(parser.parse_args(argv))

    from harness.data import Selection, find_selected, load_task
    from harness.data.loading import check_media, records
    from harness.evaluate.results import Anonymizer
    from harness.scoring.scorers import find_scorer

    if "tasks" not in flags:
        raise HarnessError("name a task with --tasks; `harness ls tasks` lists them")
    selection = Selection.parse({key: flags[key] for key in flags.keys() & Selection.model_fields}, "show")
    tasks = find_selected(flags["tasks"], flags.get("include_path", ())).values()
    for scorer in selection.scorers_of(tasks):
        find_scorer(scorer, flags.get("include_path", ()))
    selection.check_data_dirs(tasks)
    failed = False
    for task in tasks:
        anonymizer = Anonymizer(data := load_task(task, selection))
        for record in records(data := check_media(data), selection.seed):
            record["key"] = anonymizer.hashed(record["id"])
            print(json.dumps(record) if flags["json"] else _describe_example(record))
        _log_summary(data)
        failed |= bool(data.failures)
    return 3 if failed else 0


def grade(parser: ArgumentParser, argv: list[str]) -> int:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE.jsonl", help="one object per line, with `prediction` and `answers`")
    add("--scorer", required=True, help="such as exact, anls, field or ocrbench_v2")
    options.add_date_order(parser)
    options.add_include_path(parser)
    args = parser.parse_args(argv)

    from statistics import fmean

    from harness.scoring.labeller import grade_file

    rows = grade_file(args.file, args.scorer, args.include_path, args.date_order)
    for row in rows:
        print(json.dumps(row))
    mean = fmean(row["correct"] for row in rows)
    print(f"{args.scorer}: mean {mean:.6f}, n = {len(rows):,}", file=sys.stderr)
    return 0


def metrics(parser: ArgumentParser, argv: list[str]) -> int:
    add = parser.add_argument
    add("file", metavar="FILE.csv", help="a table with the columns confidence, correct and optionally group and field")
    add("--threshold", type=float, required=True, metavar="X", help="answer when the confidence is at least X")
    add("--json", action="store_true", help="print {metric: {value, low, high}}")
    options.add_include_path(parser)
    args = parser.parse_args(argv)

    from harness.report import read_confidences, render_metrics

    outcomes = read_confidences(args.file, args.threshold)
    print(render_metrics(outcomes, args.json, args.include_path))
    return 0


def cache(parser: ArgumentParser, argv: list[str]) -> int:
    add = parser.add_argument
    add("action", choices=("ls", "rm"), help="list what is stored, or remove it")
    add("--model", action="append", default=[], metavar="NAME", help="only this model's evidence; repeatable")
    add("--kind", action="append", default=[], metavar="NAME", help="only this kind, as `ls` names it; repeatable")
    add("--older_than", type=options.age, metavar="AGE", help="only what was written so long ago: 12h, 30d or 8w")
    options.add_cache_dir(parser)
    add("--json", action="store_true", help="print a JSON list of objects")
    args = parser.parse_args(argv)

    from tabulate import tabulate

    from harness.core.files import default_cache_dir
    from harness.evidence.cache import PAID, find_entries, remove, summarise
    from harness.report.escaping import for_terminal

    folder, removes = (args.cache_dir or default_cache_dir()).expanduser(), args.action == "rm"
    if removes and not (args.model or args.kind or args.older_than is not None):
        raise HarnessError(
            "say what to remove, with --model, --kind or --older_than; `harness cache ls` takes the same"
        )
    entries = find_entries(folder, args.model, args.kind, args.older_than)
    if removes:
        remove(entries := [each for each in entries if each.source.kind != PAID or PAID in args.kind])
    rows, total = summarise(entries), sum(each.size for each in entries) / 1e6
    shown = [row | {"model": for_terminal(row["model"]), "kind": for_terminal(row["kind"])} for row in rows]
    print(json.dumps(rows, indent=2) if args.json else tabulate(shown, "keys", intfmt=","))
    print(f"{total:,.1f} MB {'removed from' if removes else 'in'} {folder}", file=sys.stderr)
    return 0


def check_method(parser: ArgumentParser, argv: list[str]) -> int:
    parser.add_argument("names", nargs="+", metavar="NAME", help="methods from `harness ls methods`, or all")
    options.add_include_path(parser)
    options.add_method_args(parser)
    parser.set_defaults(method_args={})
    args = parser.parse_args(argv)

    from harness.core.registry import find_methods
    from harness.testing import check_method

    known = find_methods(args.include_path)
    names = list(known) if args.names == ["all"] else args.names
    for name in (*names, *args.method_args):
        if name not in known:
            raise unknown_name("method", name, known)
    failed = False
    for name in names:
        print(name)
        for finding in check_method(known[name].parse(args.method_args.get(name, {}), name)):
            print(f"  FAILED  {finding.check}: {finding.fault}" if finding.fault else f"  ok      {finding.check}")
            failed |= finding.fault is not None
    return 3 if failed else 0


def synthesize(parser: ArgumentParser, argv: list[str]) -> int:
    group = parser.add_argument_group("writing questions", argument_default=SUPPRESS)
    add = group.add_argument
    add("--tasks", "-t", metavar="TASK", help="hiertext (the default), or a task file that includes it")
    add("--data_dir", type=Path, metavar="DIR", help="annotated images in HierText's layout (default: its test set)")
    add("--data_name", metavar="NAME", help="what the question file calls them (default: their folder's name)")
    add("--limit", "-L", type=int, metavar="N", help="at most N questions, and N calls to Gemini")
    add("--seed", type=int, help="decides the questions and what a limit keeps (default: 0)")
    about = "whether Gemini writes them (default: only for the official set, if a key is set; else rules do)"
    add("--gemini", metavar="questions|none", help=about)
    add("--gemini_model", metavar="NAME", help="the Gemini model")
    options.add_cache_dir(group)
    add = parser.add_argument_group("output and review", argument_default=SUPPRESS).add_argument
    add("--output_path", "-o", type=Path, metavar="DIR", help="for questions.json and review.html (default: questions)")
    about = "read files that the review page saved into questions.json"
    add("--review", type=Path, nargs="+", action="extend", metavar="DECISIONS", help=about)
    flags = vars(parser.parse_args(argv))

    from harness.core.progress import log
    from harness.synthesis import synthesize

    done = synthesize(**flags)
    counts = Counter(entry.review.decision if entry.review else None for entry in done.file.questions)
    log.info(
        "The file holds %d accepted, %d edited, %d rejected and %d unreviewed (%s) questions",
        counts["accept"], counts["edit"], counts["reject"], counts[None], done.file.writer.status,
    )  # fmt: skip
    log.info("To review them, open %s", done.page_path)
    print(done.questions_path)
    return 3 if done.failed else 0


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


def _as_lines(rows: list[Entry]) -> str:
    width = max(len(row["name"]) for row in rows)
    return "\n".join(f"{row['name']:<{width}}  {_marks(row)}{row['description']}".rstrip() for row in rows)


def _marks(row: Entry) -> str:
    if "tasks" in row:
        return f"[{row['kind']} of {', '.join(row['tasks'])}] "
    return "".join(f"[{mark}] " for mark in ("synthetic", "control") if row.get(mark))


def _describe_example(record: dict[str, Any]) -> str:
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


def _log_summary(data: "TaskData") -> None:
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
