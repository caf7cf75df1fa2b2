"""The answer that a gate delivers for one question on one document. Calibration and use both go by this."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.core.calls import Reply
from harness.core.errors import HarnessError
from harness.core.example import Box
from harness.core.method import Answers, Method, Pick
from harness.core.text import is_refusal, normalize
from harness.gate.pages import BLANK_PAGE, Page, Turn
from harness.gate.values import kind_of, parse_value
from harness.methods._spans import layout_of

RULE_VERSION = 4
"""Raise it when this file changes, or what counts as a blank, sideways or unfamiliar page, a refusal or a value."""
_PLACEHOLDER = re.compile(r"\W*(?:n/a|none|null|nil|nan|blank|empty|missing|not (?:applicable|available)|sorry)\W*")
"""What models write for a field that is not there. A page seldom prints it, and then a person checks that."""


@dataclass(frozen=True)
class Answer:
    printed: str
    value: str | None
    confidence: float
    page: Page
    box: Box | None
    """On the page as its file shows it."""
    cause: str | None
    """Why it is never accepted, however sure the method is."""


def pages_to_ask(pages: Sequence[Page], most: int) -> list[Page]:
    """Those that are neither blank nor unfamiliar; or else one, so that a reviewer has a suggestion."""
    if not (usable := [page for page in pages if not page.cause]):
        return [next((page for page in pages if page.cause != BLANK_PAGE), pages[0])]
    cause = f"it has {len(usable)} pages like the labelled ones, and no labelled document had over {most}"
    return usable if len(usable) <= most else [replace(page, cause=cause) for page in usable]


def picks_of(method: Method, answers: Answers) -> Sequence[Pick]:
    """The method's own choices if it makes any, and otherwise the model's answers."""
    if not len(answers) or (picks := method.picks(answers)) is None:
        return [*map(Pick, answers.replies, method.confidences(answers).tolist())]
    if len(picks) != len(answers) or not all(0 <= pick.confidence <= 1 for pick in picks):
        raise HarnessError(f"{method.name} must give one pick for each answer, with a confidence in [0, 1]")
    return picks


def on_page(pick: Pick, page: Page, type: str) -> Answer:
    cause = review_cause(reply := pick.reply)
    value = None if cause else parse_value(reply.answer, type)
    cause = page.cause or cause or (None if value else f"the answer is not a clear {kind_of(type)}")
    box = pick.box or layout_of(page.text).find(reply.answer)
    return Answer(reply.answer, value, float(pick.confidence), page, box and Turn(-page.turned).box(box), cause)


def best_of(answers: Sequence[Answer]) -> Answer:
    """Of one question's, on each page that was asked."""
    return max(answers, key=lambda answer: (answer.cause is None, answer.value is not None, answer.confidence))


def review_cause(reply: Reply) -> str | None:
    if reply.truncated:
        return "the reply was cut off at max_new_tokens"
    answer = normalize(reply.answer).replace("\N{REPLACEMENT CHARACTER}", "")
    if not any(unicodedata.category(character)[0] in "LNS" for character in answer):
        return "the reply is empty"
    return "the model declined to answer" if is_refusal(reply.answer) or _PLACEHOLDER.fullmatch(answer) else None
