"""Flags and argument types that several commands share."""

import argparse
import json
import os
import re
from pathlib import Path
from typing import Any


def comma_list(text: str) -> list[str]:
    """`a,b` as a list, without repeats."""
    if items := list(dict.fromkeys(filter(None, map(str.strip, text.split(","))))):
        return items
    raise argparse.ArgumentTypeError("expected one or more names, with commas between them")


def task_list(text: str) -> list[str]:
    """As `comma_list`, but a file with a comma in its name is one task."""
    return [text] if os.path.isfile(text) else comma_list(text)  # noqa: PTH113, as Path's own raises for a long list


def key_values(text: str) -> dict[str, str]:
    """`a=1,b=x` as a dictionary of strings. A comma ends a value only where another `key=` follows."""
    values: dict[str, str] = {}
    for pair in filter(str.strip, re.split(r",(?=\s*[\w.-]+\s*=|\s*$)", text)):
        key, equals, value = (part.strip(" ") for part in pair.partition("="))
        if not equals or not re.fullmatch(r"[\w.-]+", key):
            raise argparse.ArgumentTypeError(f"expected key=value, not {pair!r}")
        if key in values:
            raise argparse.ArgumentTypeError(f"{key} is given twice")
        values[key] = value
    return values


class JoinLists(argparse.Action):
    """With `nargs="+"` and `type=comma_list`: takes `a,b`, `a b` and a repeated flag alike."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: Any = None) -> None:
        items = [*getattr(namespace, self.dest, ()), *(item for value in values for item in value)]
        setattr(namespace, self.dest, list(dict.fromkeys(items)))


class JoinSettings(argparse.Action):
    """With `type=key_values`: a repeated flag adds to the earlier ones."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: Any = None) -> None:
        earlier = getattr(namespace, self.dest, {})
        if isinstance(earlier, dict) != isinstance(values, dict) and earlier:
            parser.error(f"{flag} is given both with and without a name")
        setattr(namespace, self.dest, earlier | values if isinstance(values, dict) else values)


def data_folders(text: str) -> Path | dict[str, str]:
    """A folder, or `TASK=DIR,…`."""
    return key_values(text) if re.match(r"[\w.-]+=", text) and not Path(text).is_dir() else Path(text)


def generation_values(text: str) -> dict[str, Any]:
    """As `key_values`. A shell passes no line break, so `until` takes `\\n`, `\\t` or a JSON list."""
    values: dict[str, Any] = key_values(text)
    if (until := values.get("until", "")).startswith('["'):
        values["until"] = json.loads(until)
    elif until:
        values["until"] = until.replace("\\n", "\n").replace("\\t", "\t")
    return values


def add_include_path(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--include_path", type=Path, action="append", default=[], metavar="DIR", help="a folder of your own; repeatable"
    )


def add_date_order(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--date_order",
        type=str.lower,
        choices=("dmy", "mdy", "ymd"),
        help="how a date such as 03/02/31 is read (default: as the field's other dates show)",
    )


def add_selection_arguments(parser: argparse.ArgumentParser) -> None:
    """A flag that is not typed is absent from the namespace, so that a `--config` file can fill it."""
    group = parser.add_argument_group("tasks and data", argument_default=argparse.SUPPRESS)
    add = group.add_argument
    add(
        "--tasks",
        "-t",
        type=task_list,
        nargs="+",
        action=JoinLists,
        metavar="TASK",
        help="tasks, groups, YAML files or tables of your own, with commas between them",
    )
    add("--include_path", type=Path, action="append", metavar="DIR", help="a folder of your own; repeatable")
    add(
        "--data_dir",
        type=data_folders,
        action=JoinSettings,
        metavar="[TASK=]DIR",
        help="a local copy of the data, in the dataset's own layout; repeat it for several tasks",
    )
    add("--data_name", metavar="NAME", help="what results call that copy (default: its folder's name)")
    add("--limit", "-L", type=int, metavar="N", help="at most N questions per task, in whole groups")
    add("--seed", type=int, help="decides the splits, what a limit keeps, and sampling (default: 0)")
    add("--group_by", metavar="COLUMN", help="keep questions that share this column's value in one split")
    add(
        "--gen_kwargs",
        type=generation_values,
        action=JoinSettings,
        metavar="KEY=VALUE,...",
        help="override max_new_tokens or until",
    )
    add("--scorer", metavar="NAME", help="exact, anls, field, judge, …, in place of the task's own")
    add_date_order(group)
    add("--questions", type=Path, metavar="FILE", help="a question file from `harness synthesize`, for hiertext")
    add(
        "--gemini",
        metavar="ROLE,...",
        help="what to send to Gemini: questions, extract, judge, all or none "
        "(default: all for a public benchmark if a key is set, and none for your own data)",
    )
    add("--gemini_model", metavar="NAME", help="the Gemini model for those roles")
    add("--cache_dir", type=Path, metavar="DIR", help="default: $HARNESS_CACHE, else in ~/.cache")
