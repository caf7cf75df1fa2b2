"""The `harness` command. Each subcommand is one module with `add_arguments` and `main`.

Those modules import the rest of the package inside `main`, so that `--help` stays instant.
"""

import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence

from harness.cli.parsing import Parser
from harness.core.errors import HarnessError, unknown_name

COMMANDS = {
    "run": "Cross tasks with abstention methods, and print the ranked table.",
    "ls": "List the registered tasks, methods, perturbations or scorers.",
    "show": "Print examples as the model will get them, without loading it.",
    "grade": "Score predictions that were made elsewhere.",
    "metrics": "Compute the metrics for confidences that were made elsewhere.",
    "report": "Print tables from stored results.",
    "gate": "Fit a gate with a certified error rate, or apply one to new documents.",
    "check-method": "Hold a method to the contract.",
    "leaderboard": "Build the static leaderboard from stored results.",
    "synthesize": "Write questions from OCR annotations, and review them.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 2 a mistake in the input, 3 done but some questions or methods failed, 4 no gate."""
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
        overview.parse(argv)
        overview.print_help()
        return 0
    name, *arguments = argv
    if name not in COMMANDS:
        raise unknown_name("command", name, COMMANDS)
    command = importlib.import_module(f"harness.cli.{name.replace('-', '_')}")
    parser = Parser(prog=f"harness {name}", description=COMMANDS[name])
    command.add_arguments(parser)
    return int(command.main(parser.parse(arguments)))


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
