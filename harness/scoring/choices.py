"""Reads which option of a multiple-choice question a reply picks."""

import re
from collections.abc import Mapping, Sequence
from string import ascii_lowercase
from typing import Any

from harness.core.errors import QuestionError
from harness.core.text import normalize

Options = Mapping[str, str]
"""Each option's plain text, by its letter in lower case."""

# The patterns read `_plain` text.
_LEAD_IN = re.compile(
    r"(?:\b(?:answer|option|choice)(?: is\b| would be\b| ?:)|\bi (?:choose|pick)\b|^it(?: is|'s)\b|答案[是为:]):? ?"
)
_LETTER_FIRST = re.compile(
    r"(?:option |choice )?[(\[]?(?P<letter>[a-z])\b(?P<mark>[)\]]?(?: ?[.:,-])?)(?P<gap> ?)(?P<rest>.*)"
)
_LETTER_LAST = re.compile(r"(?P<text>.+) \((?:option )?(?P<letter>[a-z])\)")
_AFFIRMS = re.compile(r"(?:because|is (?:the )?(?:correct|right|answer))\b")
_ANOTHER_LETTER = re.compile(r"(?:(?:or|and) )?\(?[a-z](?:[).,]|$| (?:or|and)\b)")


def score_choice(prediction: str, answers: Sequence[str], columns: Mapping[str, Any]) -> float:
    """The golds are letters, and the column `choices` holds the options in order."""
    options = _options(columns.get("choices"))
    right = {_plain(answer) for answer in answers}
    if not right <= options.keys():
        raise QuestionError(f"a gold answer must be an option's letter, from A to {max(options).upper()}")
    reply = _plain(prediction)
    picked = _picked(reply, options) or _picked(_plain(_LEAD_IN.split(reply)[-1]), options)
    return float(bool(picked & right))


def _options(choices: object) -> Options:
    if not isinstance(choices, list | tuple) or not 0 < len(choices) <= len(ascii_lowercase):
        raise QuestionError("the choice scorer needs the column 'choices', a list of 1 to 26 options")
    return {letter: _plain(str(text)) for letter, text in zip(ascii_lowercase, choices, strict=False)}


def _plain(text: str) -> str:
    """Without emphasis, wrapping quotes or a closing full stop. Signs and units stay."""
    return normalize(text).replace("**", "").lstrip(" *_`'\"").rstrip(" *_`'\".。!")


def _picked(reply: str, options: Options) -> set[str]:
    """One letter, or none if the reply is unclear. Options with the same text are picked together."""
    first = _LETTER_FIRST.fullmatch(reply)
    if first and first["letter"] in options and not first["rest"]:
        return {first["letter"]}
    if quoted := {letter for letter, text in options.items() if text and text == reply}:
        return quoted
    if first and first["letter"] in options and _labels_its_option(first, options):
        return {first["letter"]}
    last = _LETTER_LAST.fullmatch(reply)
    return {last["letter"]} if last and options.get(last["letter"]) == _plain(last["text"]) else set()


def _labels_its_option(first: re.Match[str], options: Options) -> bool:
    """True of "B. Oslo" and "B, since...", but not of "A bar chart", "A, B" or "B." with A's text."""
    letter, rest = first["letter"], _plain(first["rest"])
    if options[letter] in (rest, rest.removeprefix("(").removesuffix(")")):
        return True
    if rest in options.values() or _ANOTHER_LETTER.match(rest):
        return False
    if any(
        f" {other}{mark} {text}" in f" {rest}" for other, text in options.items() if other != letter for mark in ".)"
    ):
        return False
    return bool((first["mark"] and first["gap"]) or _AFFIRMS.match(rest))
