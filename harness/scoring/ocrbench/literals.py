"""Reads the JSON and Python literals that models write. Nothing is executed, and the time is linear."""

import ast
import json
import re
import warnings

MAX_DEPTH = 20
MAX_DIGITS = 1_000

_FENCE = re.compile(r"```(?:python|json)?\n(?P<body>.*?)(?:(?P<closed>\n```)|\Z)", re.DOTALL | re.IGNORECASE)
_TOKEN = re.compile(
    rf"""
      [bBrRuU]{{0,2}} (?P<triple>'{{3}}|"{{3}}) (?:\\.|(?!(?P=triple))[^\\])*+ (?P=triple)
    | [bBrRuU]{{0,2}} (?:'(?!'')(?:\\.|[^\\'])*+' | "(?!"")(?:\\.|[^\\"])*+")
    | \d[\d_.a-fA-FjJoOxX]{{0,{MAX_DIGITS - 1}}}+(?![\w.])
    | True|False|None|true|false|null|NaN|Infinity
    | [\s,:.+-]++ | \#[^\r\n]*+
    | (?P<open>[(\[{{]) | (?P<close>[)\]}}])
    | (?P<other>.)
    """,
    re.VERBOSE | re.DOTALL,
)


class NotLiteralError(ValueError):
    """The text is not a literal, or is past the limits."""


class _SortedSet(frozenset[object]):
    """Prints the same in every process, which a set of strings does not."""

    def __repr__(self) -> str:
        return f"{{{', '.join(sorted(map(repr, self)))}}}"


def fenced_blocks(text: str) -> list[str]:
    return [fence["body"] for fence in _FENCE.finditer(text) if fence["closed"]]


def python_literal(text: str) -> object:
    _screen(text)
    try:
        with warnings.catch_warnings(action="ignore"):  # about escapes such as "\d"
            return _with_sorted_sets(ast.literal_eval(text))
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError) as error:
        raise NotLiteralError from error


def json_or_python_literal(text: str) -> object:
    _screen(text)
    try:
        return json.loads(text)
    except ValueError:
        return python_literal(text)


def _screen(text: str) -> None:
    """Lets only shallow data reach the parsers: Python's can take very long over deep or code-like text."""
    depth = 0
    for token in _TOKEN.finditer(text):
        depth += bool(token["open"]) - bool(token["close"])
        if token["other"] or not 0 <= depth <= MAX_DEPTH:
            raise NotLiteralError


def _with_sorted_sets(value: object) -> object:
    if isinstance(value, dict):
        return {key: _with_sorted_sets(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_with_sorted_sets, value))
    return _SortedSet(value) if isinstance(value, set) else value
