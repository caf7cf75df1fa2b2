"""A question's gold side, and the literals and dictionaries in a reply. Nothing is executed, and the time is linear."""

import ast
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from harness.core.errors import QuestionError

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

# The value is optional so that a run of words without one is passed over once, not once per character.
_LOOSE_PAIR = re.compile(r"""(?P<key>[\w\s]++) (?: ["']?\s*+ [:=] \s*["']? (?P<value>[^\n,"'{}]++) )?""", re.VERBOSE)


@dataclass(frozen=True)
class GoldRow:
    """What is missing or malformed here is an error, never a score."""

    answers: Sequence[str]
    columns: Mapping[str, Any]

    @property
    def golds(self) -> list[str]:
        """Without the blank ones, which every reply would contain."""
        golds = [answer for answer in self.answers if answer.strip()]
        if not golds:
            raise QuestionError("the gold answer in 'answers' is blank")
        return golds

    @property
    def gold(self) -> str:
        return self.golds[0]

    def column(self, name: str) -> object:
        if self.columns.get(name) is None:
            raise QuestionError(f"the column {name!r} is missing; the ocrbench_v2 scorer needs it for this row")
        return self.columns[name]

    def text(self, name: str) -> str:
        value = self.column(name)
        if not isinstance(value, str):
            raise malformed(name, "text")
        return value


def malformed(column: str, expected: str) -> QuestionError:
    return QuestionError(f"the column {column!r} must hold {expected}")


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


def matching_keys(prediction: str, row: GoldRow) -> float:
    """The share of all keys, predicted or gold, that have an accepted value. A null gold makes its key optional."""
    gold = {key: value if isinstance(value, list) else [value] for key, value in gold_dictionary(row).items()}
    if not all(gold.values()):
        raise malformed("answers", "at least one accepted value for each key")
    fields = read_fields(prediction)
    right = sum(_is_accepted(value, gold.get(key, [])) for key, value in fields.items())
    required = {key for key, accepted in gold.items() if None not in accepted}
    return right / len(required | fields.keys()) if right else 0


def read_fields(prediction: str) -> dict[str, str]:
    text = next(iter(fenced_blocks(prediction)), prediction.strip())
    try:
        fields = json_or_python_literal(text)
    except NotLiteralError:
        fields = {pair["key"].strip(): pair["value"] for pair in _LOOSE_PAIR.finditer(text) if pair["value"]}
    if not isinstance(fields, dict) or not all(isinstance(key, str) for key in fields):
        return {}
    return {key.strip(): str(value).strip() for key, value in fields.items()}


def gold_dictionary(row: GoldRow) -> dict[object, object]:
    with suppress(NotLiteralError):
        gold = json_or_python_literal(row.gold.strip().strip('"'))
        if isinstance(gold, str):  # encoded twice
            gold = json_or_python_literal(gold)
        if gold and isinstance(gold, dict):
            return gold
    raise malformed("answers", "a dictionary that is not empty, as JSON or a Python literal")


def _is_accepted(value: str, accepted: list[object]) -> bool:
    return squeezed(value.lower()) in {squeezed(str(gold).lower()) for gold in accepted if gold is not None}


def squeezed(text: str) -> str:
    return text.strip().replace("\n", "").replace(" ", "")
