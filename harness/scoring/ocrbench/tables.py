"""Tables in HTML or Markdown, and charts as dictionaries. Each becomes an HTML page, for TEDS."""

import re
from collections.abc import Iterable, Mapping

from harness.scoring.ocrbench.key_values import gold_dictionary
from harness.scoring.ocrbench.literals import NotLiteralError, fenced_blocks, python_literal
from harness.scoring.ocrbench.row import Row, malformed
from harness.scoring.ocrbench.teds import teds

_FENCE_CHARACTERS = "`markdown"
_ASSIGNMENT = re.compile(r"\A\w++\s*+=\s*+")
_COMMENT = re.compile(r"#.*")


def table(prediction: str, row: Row) -> float:
    question = row.text("question").lower()
    if "html" in question:
        return html_table(prediction, row)
    if "markdown" not in question:
        raise malformed("question", "the word 'HTML' or 'Markdown', which says how the table is written")
    if "|" not in row.gold:
        raise malformed("answers", "a Markdown table")
    return teds(_markdown_page(prediction), _markdown_page(row.gold))


def html_table(prediction: str, row: Row) -> float:
    reply = prediction.replace("\n", "")
    _, opening, rest = reply.partition("<body" if "<body" in reply else "<table")
    return teds(_completed(opening + rest) if opening else "", _completed(row.gold.replace("\n", "")))


def chart(prediction: str, row: Row) -> float:
    values = _chart_values(prediction)
    return teds(_chart_page(values) if values else "", _chart_page(gold_dictionary(row)))


def _completed(html: str) -> str:
    opening = "" if "<table" in html else "<table>"
    closing = "" if "</table>" in html else "</table>"
    html = opening + html + closing
    for tag in ("body", "html"):
        if f"<{tag}>" not in html:
            html = f"<{tag}>{html}</{tag}>"
    return html


def _markdown_page(markdown: str) -> str:
    lines = markdown.strip(_FENCE_CHARACTERS).strip().split("\n")
    del lines[1:2]  # the rule under the header, whether or not it is one
    return _page(map(_markdown_cell, line.split("|")[1:-1]) for line in lines)


def _markdown_cell(cell: str) -> str:
    return " " if set(cell) == {" "} else cell.strip()


def _chart_values(prediction: str) -> Mapping[object, object]:
    block = max(fenced_blocks(prediction), key=len, default=prediction)
    text = _COMMENT.sub("", _ASSIGNMENT.sub("", block.strip()))
    try:
        values = python_literal(text[: text.rfind("}") + 1])
    except NotLiteralError:
        return {}
    return values if isinstance(values, dict) else {}


def _chart_page(values: Mapping[object, object]) -> str:
    return _page((str(key), " ".join(str(value))) for key, value in values.items())


def _page(rows: Iterable[Iterable[str]]) -> str:
    """The cells are not escaped, so that a `<br>` in one is a tag, as in the official scorer."""
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>" for cells in rows)
    return f"<html><body><table>{body}</table></body></html>"
