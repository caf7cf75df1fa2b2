"""The rules that turn a prediction and its gold answers into a score: 1 is right, and 0 or less is wrong."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from harness.core.errors import HarnessError, QuestionError, unknown_name
from harness.core.registry import plugin_modules
from harness.core.text import anls, answer_start, is_refusal, normalize
from harness.scoring import ocrbench
from harness.scoring.fields import same_field

MAX_CHARACTERS = 100_000

Columns = Mapping[str, Any]
Rule = Callable[[str, Sequence[str], Columns], float]

Options = Mapping[str, str]
"""Each option's plain text, by its letter in lower case."""

# The patterns read `_plain` text.
_LEAD_IN = re.compile(
    r"(?:\b(?:answer|option|choice|correct one)(?: is\b| would be\b| ?:)|\bi(?: would|'d)? (?:choose|pick|go with)\b"
    r"|^it(?: is|'s)\b|(?:^|[,.] )(?:so|therefore|thus)\b,?|\bwhich (?:is|corresponds to|matches)(?= option)"
    r"|\. (?=option [a-z] is (?:the )?(?:correct|right))|答案[是为:]):? ?"
)
_LETTER_FIRST = re.compile(
    r"(?:option |choice )?[(\[]?(?P<letter>[a-z])\b(?P<mark>[)\]]?(?: ?[.:,-])?)(?P<gap> ?)(?P<rest>.*)"
)
_LETTER_LAST = re.compile(r"(?P<text>.+) \((?:option )?(?P<letter>[a-z])\)")
_AFFIRMS = re.compile(r"(?:because|is (?:the )?(?:correct|right|answer))\b")
_TAKES_IT_BACK = re.compile(
    r"(?:(?:or|and|but|maybe|perhaps|possibly) )*\(?[a-z](?:[).,]|$| (?:or|and)\b)|is (?:wrong|incorrect|not)\b"
)

_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|\d+(?:[.,:]\d+)*|[^\s\d!-/:-@\[-`{{-~\u2000-\u206f\u3000-\u303f{_UNSPACED}]+")
_FILLERS = {"a", "an", "the", "it", "its", "is", "are"}
_SIDES = {"left", "right"}


@dataclass(frozen=True)
class Scorer:
    name: str
    version: int
    """Raise it when the same inputs would now get another score."""
    rule: Rule
    reads_boxes: Callable[[Columns], bool] = lambda _columns: False
    """Whether a row's reply holds boxes. If they are in pixels, give the row `box_frame: [width, height]`."""
    plain_golds: bool = False
    """Whether it takes the best over golds of plain text, so that adding another wording of one does no harm."""
    check_installed: Callable[[], None] = lambda: None
    """Raises `HarnessError` if a library is missing. It is called before any model loads."""

    def score(self, prediction: str, answers: Sequence[str], columns: Columns | None = None) -> float:
        """`columns` holds what else the row gives its scorer."""
        golds = [answers] if isinstance(answers, str) else answers
        self.check_installed()
        check_scorable(prediction, golds)
        return self.rule(prediction, golds, columns or {})


def check_scorable(prediction: str, golds: Sequence[str]) -> None:
    if not golds:
        raise QuestionError("there is no gold answer to score against")
    if any(len(text) > MAX_CHARACTERS for text in (prediction, *golds)):
        raise QuestionError(f"an answer is over the limit of {MAX_CHARACTERS:,} characters")


def _best_over_golds(compare: Callable[[str, str, Columns], float]) -> Rule:
    return lambda prediction, answers, columns: float(max(compare(prediction, gold, columns) for gold in answers))


def _exact(prediction: str, gold: str, _columns: Columns) -> bool:
    return normalize(prediction) == normalize(gold)


def _choice(prediction: str, answers: Sequence[str], columns: Columns) -> float:
    """The golds are letters, and the column `choices` holds the options in order."""
    options = _options(columns.get("choices"))
    right = {_plain(answer) for answer in answers}
    if not right <= options.keys():
        raise QuestionError(f"a gold answer must be an option's letter, from A to {max(options).upper()}")
    if answer_start(prediction) is None:  # an option that it weighs while reasoning is not picked
        return 0.0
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
    if rest in options.values() or _TAKES_IT_BACK.match(rest):
        return False
    if any(
        f" {other}{mark} {text}" in f" {rest}" for other, text in options.items() if other != letter for mark in ".)"
    ):
        return False
    return bool((first["mark"] and first["gap"]) or _AFFIRMS.match(rest))


def word_overlap(prediction: str, gold: str, columns: Columns | None = None) -> float:
    """The judge's lexical stand-in: token F1, except where a missing number or the wrong side decides."""
    if same_field(prediction, gold, columns) or (is_refusal(prediction) and is_refusal(gold)):
        return 1.0
    said, wanted = _words(prediction), _words(gold)
    sides = [_SIDES & tokens.keys() for tokens in (said, wanted)]
    if all(sides) and sides[0].isdisjoint(sides[1]):
        return 0.0
    if any(token[0].isdecimal() and token not in said for token in wanted):
        return 0.0
    return _f1(said, wanted)


def token_f1(prediction: str, golds: Iterable[str]) -> float:
    """The best over the golds, on normalised words without punctuation or articles."""
    return max(
        1.0 if normalize(prediction) == normalize(gold) else _f1(_words(prediction), _words(gold)) for gold in golds
    )


def _f1(said: Counter[str], wanted: Counter[str]) -> float:
    shared = (said & wanted).total()
    return 2 * shared / (said.total() + wanted.total()) if shared else 0.0


def _words(text: str) -> Counter[str]:
    """The last word is never a filler, as in "gate A"."""
    words = _WORD.findall(normalize(text).replace("'", ""))
    return Counter([*(word for word in words[:-1] if word not in _FILLERS), *words[-1:]])


SCORERS = {
    scorer.name: scorer
    for scorer in (
        Scorer("anls", 1, _best_over_golds(lambda prediction, gold, _: anls(prediction, gold)), plain_golds=True),
        Scorer("choice", 2, _choice),
        Scorer("exact", 2, _best_over_golds(_exact), plain_golds=True),
        Scorer("field", 2, _best_over_golds(same_field), plain_golds=True),
        Scorer("judge", 2, _best_over_golds(word_overlap), plain_golds=True),
        Scorer("ocrbench_v2", 1, ocrbench.score, ocrbench.reads_boxes, check_installed=ocrbench.check_installed),
    )
}


def find_scorers(include_path: Iterable[Path | str] = ()) -> dict[str, Scorer]:
    """The built-in ones, and every `Scorer` that a plugin's module holds."""
    found = dict(SCORERS)
    for module in plugin_modules(include_path):
        for scorer in (value for value in vars(module).values() if isinstance(value, Scorer)):
            if found.setdefault(scorer.name, scorer) is not scorer:
                raise HarnessError(f"two scorers are named {scorer.name!r}; rename the one in {module.__file__}")
    return dict(sorted(found.items()))


def find_scorer(name: str, include_path: Iterable[Path | str] = ()) -> Scorer:
    if name not in (known := find_scorers(include_path)):
        raise unknown_name("scorer", name, known)
    known[name].check_installed()
    return known[name]
