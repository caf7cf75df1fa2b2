"""An argument parser with one-line errors, which takes `--data-dir` as well as `--data_dir`."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from harness.core.errors import HarnessError, unknown_name


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{**options, "allow_abbrev": False})

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        steps = [action.choices for action in self._actions if isinstance(action, argparse._SubParsersAction)]
        reader = steps[0].get(arguments[0], self) if steps and arguments else self
        return self.parse_args([reader._spell_flag(argument) for argument in arguments])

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
