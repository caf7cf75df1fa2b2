"""Replies that are a dictionary of fields."""

import re
from contextlib import suppress

from harness.scoring.ocrbench.literals import NotLiteralError, fenced_blocks, json_or_python_literal
from harness.scoring.ocrbench.row import Row, malformed

# The value is optional so that a run of words without one is passed over once, not once per character.
_LOOSE_PAIR = re.compile(r"""(?P<key>[\w\s]++) (?: ["']?\s*+ [:=] \s*["']? (?P<value>[^\n,"'{}]++) )?""", re.VERBOSE)


def matching_keys(prediction: str, row: Row) -> float:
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


def gold_dictionary(row: Row) -> dict[object, object]:
    with suppress(NotLiteralError):
        gold = json_or_python_literal(row.gold.strip().strip('"'))
        if isinstance(gold, str):  # encoded twice
            gold = json_or_python_literal(gold)
        if gold and isinstance(gold, dict):
            return gold
    raise malformed("answers", "a dictionary that is not empty, as JSON or a Python literal")


def _is_accepted(value: str, accepted: list[object]) -> bool:
    return _squeezed(value) in {_squeezed(str(gold)) for gold in accepted if gold is not None}


def _squeezed(text: str) -> str:
    return text.lower().strip().replace("\n", "").replace(" ", "")
