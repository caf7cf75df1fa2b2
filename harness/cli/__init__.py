"""The `harness` command: its parser, its exit statuses, and the table of subcommands, which are in `commands`."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NoReturn

from harness.core.errors import HarnessError, unknown_name

COMMANDS = {
    "run": "Cross tasks with abstention methods, and print the ranked table.",
    "ls": "List the registered tasks, methods, metrics, perturbations, scorers or backends.",
    "show": "Print examples as the model will get them, without loading it.",
    "grade": "Score predictions that were made elsewhere.",
    "metrics": "Compute the metrics for confidences that were made elsewhere.",
    "report": "Print tables from stored results.",
    "gate": "Label documents, and fit, apply, review, audit or serve a gate with a certified error rate.",
    "check-method": "Hold a method to the contract.",
    "leaderboard": "Build the static leaderboard from stored results.",
    "synthesize": "Write questions from OCR annotations, and review them.",
}


class Parser(argparse.ArgumentParser):
    """It has one-line errors, and takes `--data-dir` as well as `--data_dir`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{**options, "allow_abbrev": False})

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        steps = [action.choices for action in self._actions if isinstance(action, argparse._SubParsersAction)]
        reader = steps[0].get(args[0], self) if steps and args else self
        return super().parse_args([reader._spell_flag(argument) for argument in args], namespace)

    def error(self, message: str) -> NoReturn:
        raise HarnessError(f"{message}; see `{self.prog} --help`")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            raise unknown_name(action.dest, str(value), map(str, action.choices))

    def _spell_flag(self, argument: str) -> str:
        """Flags are checked first, or a misspelt one would be reported as a missing one."""
        if not argument.startswith("--") or argument == "--":
            return argument
        typed, equals, value = argument.partition("=")
        flag = "--" + typed[2:].replace("-", "_")
        if flag not in self._option_string_actions:
            raise unknown_name("flag", typed, (name for name in self._option_string_actions if name[1] == "-"))
        return flag + equals + value


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 2 a mistake in the input, 3 done but some questions or methods failed, 4 no promise."""
    _log_to_stderr()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except HarnessError as error:
        print(f"harness: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        advice = getattr(interrupt, "__notes__", ["run the same command again to resume"])[-1]
        print(f"harness: interrupted; {advice}", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as in `harness show | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _dispatch(argv: list[str]) -> int:
    if not argv or argv[0].startswith("-"):
        overview = _overview()
        overview.parse_args(argv)
        overview.print_help()
        return 0
    name, *arguments = argv
    if name not in COMMANDS:
        raise unknown_name("command", name, COMMANDS)
    from harness.cli import commands
    from harness.core.progress import heartbeat

    command = getattr(commands, name.replace("-", "_"))
    waits = name == "gate" and arguments[:1] in (["draft"], ["review"], ["serve"])
    with nullcontext() if waits else heartbeat(f"harness {name}"):
        return int(command(Parser(prog=f"harness {name}", description=COMMANDS[name]), arguments))


def _overview() -> Parser:
    parser = Parser(prog="harness", description="Find out when a vision-language model has misread.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _log_to_stderr() -> None:
    log = logging.getLogger("harness")
    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False
