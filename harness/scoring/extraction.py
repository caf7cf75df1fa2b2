"""Takes the answer out of a reply by rules. It sees the question, and never a gold answer."""

import re
from itertools import pairwise

from harness.core.dates import read_dates
from harness.core.refusals import is_refusal
from harness.core.text import normalize
from harness.scoring.amounts import parse_amount
from harness.scoring.lead_ins import asks_for_wording, without_lead_in

VERSION = 1
"""Raise it when the same reply would now give another answer."""

_MAX_WRAPPERS = 4
_FULL_STOPS = ".。"
_WRAPPERS = (
    *((mark, mark) for mark in ("***", "**", "__", "*", "_", "```", "`", '"', "'")),
    *(("“", "”"), ("‘", "’"), ("«", "»"), ("「", "」")),
)

_ASKS_FOR_LINES = re.compile(r"\b(?:address|paragraph|lines|transcribe)\b", re.IGNORECASE)
_COMMENTARY = re.compile(
    r"(?:Question|Answer|Explanation|Note|User|Assistant):|(?:This|It|There|I) (?:is|are|appears|hope)\b"
    r"|Th(?:e|is) (?:image|picture|photo|receipt|document|sign|text|answer|address)\b"
)
_NEXT_SENTENCE = re.compile(r"(?<=[.\"”]) (?=(?:The|This|It|There) [a-z])")
_QUOTE_THEN_REMARK = re.compile(r"(?:(?:the|an?) )?(\"[^\"]+\"|“[^“”]+”|\*\*[^*]+\*\*)(?:,? [a-z][^\"“*]*|\.)?")


def extract_answer(reply: str, question: str = "") -> str:
    """The answer on one line, without a lead-in, wrapping marks, a closing full stop or later remarks."""
    whole = _unwrapped(reply.strip(), stops="")
    # A refusal stays whole, so that it is still known for one.
    body = whole if is_refusal(whole) else without_lead_in(whole, question)
    answer = " ".join(_answer_lines(body, spans_lines=bool(_ASKS_FOR_LINES.search(question))))
    first_sentence = _NEXT_SENTENCE.split(answer, maxsplit=1)[0]
    is_complete = _is_value(first_sentence) and not asks_for_wording(question)
    if is_complete or (body != whole and _COMMENTARY.match(answer, len(first_sentence) + 1)):
        answer = first_sentence
    if body != whole and (quote := _QUOTE_THEN_REMARK.fullmatch(answer)):
        answer = quote[1]
    return _unwrapped(answer, stops=_FULL_STOPS)


def _answer_lines(text: str, spans_lines: bool) -> list[str]:
    lines = [line.strip() for line in text.strip().splitlines()]
    for count, (previous, line) in enumerate(pairwise(lines), 1):
        if not line or _COMMENTARY.match(line):
            return lines[:count]
        if not spans_lines and (previous[-1] in _FULL_STOPS or (count == 1 and _is_value(previous))):
            return lines[:count]
    return lines


def _is_value(text: str) -> bool:
    """Whether `text` is a complete price or date. A bare "24" may go on with "hours"."""
    text = normalize(text).rstrip(".")
    amount = parse_amount(text)
    return bool(read_dates(text)) or bool(amount and not amount.unit and not text.isdigit())


def _unwrapped(text: str, stops: str) -> str:
    """Without the marks around it and the `stops` at its end. It never becomes empty."""
    for _ in range(_MAX_WRAPPERS):
        if not text.endswith("..."):
            text = text.rstrip(stops).rstrip() or text
        text = _inside_wrapper(text) or text
    return text


def _inside_wrapper(text: str) -> str:
    for opening, closing in _WRAPPERS:
        if text.startswith(opening) and text.endswith(closing):
            inside = text[len(opening) : -len(closing)]
            if closing not in re.sub(r"(?<=\w)['’](?=\w)", "", inside):  # apostrophes close nothing
                return inside.strip()
    return ""
