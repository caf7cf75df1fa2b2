"""The flags that choose methods and set their parameters."""

import argparse
from collections.abc import Callable
from typing import Any

from harness.cli.options import JoinLists, comma_list, key_values


def add_method_args(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--method_args",
        type=_by_method(_value),
        action=_JoinMethods,
        metavar="METHOD.KEY=V,…",
        help="parameters, as in self_consistency.samples=10",
    )


def add_method_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--methods",
        type=comma_list,
        nargs="+",
        action=JoinLists,
        metavar="M,…",
        help="names from `harness ls methods`; all (the default); or fast, which is all that need no fine-tuning",
    )
    add_method_args(parser)
    parser.add_argument(
        "--sweep",
        type=_by_method(lambda text: _parsed(f"[{text}]")),
        action=_JoinMethods,
        metavar="METHOD.KEY=V1,V2,…",
        help="a row for each value, and for each combination of one method's keys",
    )


def _by_method(read: Callable[[str], Any]) -> Callable[[str], dict[str, dict[str, Any]]]:
    def parameters(text: str) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        for name, value in key_values(text).items():
            method, dot, key = name.partition(".")
            if not dot:
                raise argparse.ArgumentTypeError(f"say whose parameter {name} is, as in METHOD.{name}={value}")
            found.setdefault(method, {})[key] = read(value)
        return found

    return parameters


def _value(text: str) -> Any:
    """A list, a mapping or null is read as YAML. Other text is left for the parameter's own type to read."""
    return _parsed(text) if text.startswith(("[", "{")) or text == "null" else text


def _parsed(text: str) -> Any:
    import yaml

    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {text!r:.80}; put text with punctuation in quotes") from error


class _JoinMethods(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: Any = None) -> None:
        earlier = getattr(namespace, self.dest, {})
        setattr(namespace, self.dest, earlier | {name: earlier.get(name, {}) | own for name, own in values.items()})
