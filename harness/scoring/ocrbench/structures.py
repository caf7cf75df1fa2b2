"""The types that are compared by tree edit distance: tables and charts, as HTML pages (TEDS), and document outlines."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from harness.core.errors import QuestionError
from harness.scoring.ocrbench.values import (
    GoldRow,
    NotLiteralError,
    fenced_blocks,
    gold_dictionary,
    malformed,
    python_literal,
)

if TYPE_CHECKING:
    from lxml.etree import _Element

MAX_NODE_PAIRS = 20_000_000
MAX_STEPS = 500_000_000
RUNAWAY_RATIO = 4
_STEPS_PER_CALL = 1_000
"""The fixed cost of working on an array, however short."""

Label = TypeVar("Label")
Costs = NDArray[np.float64]

_FENCE_CHARACTERS = "`markdown"
_ASSIGNMENT = re.compile(r"\A\w++\s*+=\s*+")
_COMMENT = re.compile(r"#.*")

MAX_OUTLINE_DEPTH = 100

Position = tuple[int, ...]
"""A node's ancestors and itself, by the line that made each. Positions sort in document order."""

_ROOT: Position = ()
_TITLE: Position = (0,)
_TIDYING = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"<(?:bos|eos|pad|unk)>", ""),
        (r"\s##(?=\S)", ""),
        (r"(?<=\\)\s", ""),
        (r"\s\*\s\*\s", "**"),
        (r"(?<=\{)\s|\s{1,2}(?=\})|(?<=\\begin)\s|(?<=\\end)\s", ""),
        (r"[*_]", " "),
    )
]


class Tree(Generic[Label]):
    """Built from (depth, label) pairs in document order.

    They are kept reversed. That is the post-order of the mirrored tree, and mirroring both trees keeps their distance.
    """

    def __init__(self, nodes: Sequence[tuple[int, Label]]) -> None:
        self.labels = [label for _, label in reversed(nodes)]
        self.starts = _subtree_starts([depth for depth, _ in reversed(nodes)])
        # Each key root's subtree, inner ones first. A key root is the highest of the nodes that share a start.
        key_roots = {start: node for node, start in enumerate(self.starts)}
        self.spans = sorted((range(start, root + 1) for start, root in key_roots.items()), key=len)

    def __len__(self) -> int:
        return len(self.labels)


def edit_distance(reply: Tree[Label], gold: Tree[Label], rename: Callable[[list[Label], list[Label]], Costs]) -> float:
    """Inserting or deleting a node costs 1. `rename` gives the cost for each pair of labels, as a matrix.

    Past the limits, a runaway reply is charged only for its surplus nodes, which is a lower bound.
    """
    if len(reply) * len(gold) > MAX_NODE_PAIRS or _steps(reply, gold) > MAX_STEPS:
        if len(reply) >= RUNAWAY_RATIO * len(gold):
            return len(reply) - len(gold)
        raise QuestionError(
            f"a reply of {len(reply):,} nodes and a gold of {len(gold):,} are too large or too deep to compare; "
            f"the limits are {MAX_NODE_PAIRS:,} pairs of nodes and {MAX_STEPS:,} steps"
        )
    costs = rename(gold.labels, reply.labels)
    batches = _batches(reply)
    for span in gold.spans:
        for batch in batches:
            _compare(span, gold.starts, batch, costs)
    return float(costs[-1, -1])


def _subtree_starts(depths: Sequence[int]) -> list[int]:
    starts: list[int] = []
    for node, depth in enumerate(depths):
        start = node
        while start and depths[start - 1] > depth:
            start = starts[start - 1]
        starts.append(start)
    return starts


def _steps(reply: Tree[Label], gold: Tree[Label]) -> int:
    sizes = [len(span) for span in reply.spans]
    return sum(map(len, gold.spans)) * (sum(sizes) + _STEPS_PER_CALL * len(set(sizes)))


class _Batch:
    """Subtrees of one size, a row each. None can hold another, so they are compared all at once."""

    def __init__(self, spans: Sequence[range], starts: NDArray[np.intp]) -> None:
        self.nodes = np.array(spans)
        count, size = self.nodes.shape
        self.lengths = np.arange(size + 1.0)
        preceding = starts[self.nodes] - self.nodes[:, :1]
        self.on_spine = preceding == 0
        self.spine = self.nodes[self.on_spine]
        # Where, in a flattened row of forest distances, the forest before each node's subtree is.
        self.before = preceding + (size + 1) * np.arange(count)[:, None]


def _batches(tree: Tree[Label]) -> list[_Batch]:
    by_size = defaultdict(list)
    for span in tree.spans:
        by_size[len(span)].append(span)
    starts = np.array(tree.starts)
    return [_Batch(spans, starts) for spans in by_size.values()]


def _compare(span: range, starts: Sequence[int], batch: _Batch, costs: Costs) -> None:
    """For the pairs of nodes on both spines, replaces the cost of renaming by the distance between their subtrees."""
    forests = np.empty((len(span) + 1, len(batch.nodes), len(batch.lengths)))
    forests[0] = batch.lengths
    for length, node in enumerate(span, 1):
        previous, current = forests[length - 1], forests[length]
        preceding = starts[node] - span.start
        matched = forests[preceding].take(batch.before)
        if not preceding:
            np.copyto(matched, previous[:, :-1], where=batch.on_spine)
        matched += costs[node].take(batch.nodes)
        np.add(previous, 1, out=current)
        np.minimum(current[:, 1:], matched, out=current[:, 1:])
        # Any run of insertions, as one running minimum.
        current -= batch.lengths
        np.minimum.accumulate(current, axis=1, out=current)
        current += batch.lengths
        if not preceding:
            costs[node, batch.spine] = current[:, 1:][batch.on_spine]


def table(prediction: str, row: GoldRow) -> float:
    question = row.text("question").lower()
    if "html" in question:
        return html_table(prediction, row)
    if "markdown" not in question:
        raise malformed("question", "the word 'HTML' or 'Markdown', which says how the table is written")
    if "|" not in row.gold:
        raise malformed("answers", "a Markdown table")
    return teds(_markdown_page(prediction), _markdown_page(row.gold))


def html_table(prediction: str, row: GoldRow) -> float:
    reply = prediction.replace("\n", "")
    _, opening, rest = reply.partition("<body" if "<body" in reply else "<table")
    return teds(_completed(opening + rest) if opening else "", _completed(row.gold.replace("\n", "")))


def chart(prediction: str, row: GoldRow) -> float:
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


class HtmlNode(NamedTuple):
    kind: str
    """The tag, and a cell's spans."""
    content: tuple[str, ...] = ()
    """A cell's characters and inner tags."""


class HtmlTable(NamedTuple):
    tree: Tree[HtmlNode]
    elements: int
    """All beneath the table, including those inside cells, which are not nodes."""


def teds(reply_html: str, gold_html: str) -> float:
    """Tree edit distance similarity."""
    reply, gold = _html_table(reply_html), _html_table(gold_html)
    if gold is None or not gold.elements:
        raise malformed("answers", "a table that has rows, and whole numbers as its spans")
    if reply is None:
        return 0
    return 1 - edit_distance(reply.tree, gold.tree, _node_costs) / max(reply.elements, gold.elements)


def _html_table(page: str) -> HtmlTable | None:
    """The first table directly in the body, if there is one and its spans are numbers."""
    from lxml import etree, html

    # Without huge_tree, the parser stops at a depth of 256, which bounds the recursion below.
    parser = html.HTMLParser(remove_comments=True, remove_pis=True, encoding="utf-8")
    try:
        table = html.fromstring(page.encode(errors="replace"), parser=parser).find("body/table")
        return None if table is None else HtmlTable(Tree(list(_nodes(table, 0))), len(table.findall(".//*")))
    except (etree.LxmlError, ValueError):
        return None


def _node_costs(rows: list[HtmlNode], columns: list[HtmlNode]) -> Costs:
    costs: Costs = cdist(
        [node.content for node in rows],
        [node.content for node in columns],
        scorer=Levenshtein.normalized_distance,
        dtype=np.float64,
    )
    numbers = {node.kind: number for number, node in enumerate(rows + columns)}
    costs[np.not_equal.outer([numbers[node.kind] for node in rows], [numbers[node.kind] for node in columns])] = 1
    return costs


def _nodes(element: "_Element", depth: int) -> Iterator[tuple[int, HtmlNode]]:
    if element.tag == "td":
        spans = [int(element.get(name, "1")) for name in ("colspan", "rowspan")]
        yield depth, HtmlNode(f"td {spans}", tuple(_content(element)))
    else:
        yield depth, HtmlNode(element.tag)
        for child in element:
            yield from _nodes(child, depth + 1)


def _content(element: "_Element") -> Iterator[str]:
    yield from element.text or ""
    for child in element:
        yield f"<{child.tag}>"
        yield from _content(child)
        if child.tag != "unk":
            yield f"</{child.tag}>"
        if child.tag != "td":
            yield from child.tail or ""


def document(prediction: str, row: GoldRow) -> float:
    """How alike two outlines of headings and lines are. The words are never compared."""
    reply, gold = outline(prediction), outline(row.gold)
    return 1 - edit_distance(reply, gold, _line_costs) / max(len(reply), len(gold))


def outline(text: str) -> Tree[str]:
    """Headings hang under the root. A line hangs under the first node that reads like the latest heading."""
    labels = {_ROOT: "ROOT", _TITLE: "TITLE"}
    first = {label: position for position, label in labels.items()}
    heading = ""
    for number, line in enumerate(map(_tidied, text.split("\n")), 1):
        if line.startswith("#"):
            parent = _ROOT
            label = heading = line.replace("#", "")
        else:
            parent, label = first[heading] if heading else _TITLE, line
        if len(parent) >= MAX_OUTLINE_DEPTH:
            raise QuestionError(f"a document's outline is over the limit of {MAX_OUTLINE_DEPTH} levels")
        position = (*parent, number)
        labels[position] = label
        first[label] = min(first.get(label, position), position)
    return Tree([(len(position), labels[position]) for position in sorted(labels)])


def _tidied(line: str) -> str:
    for pattern, replacement in _TIDYING:
        line = pattern.sub(replacement, line)
    return line


def _line_costs(rows: list[str], columns: list[str]) -> Costs:
    """A blank line costs 1 against anything, even another."""
    either_blank = np.logical_or.outer([not line.strip() for line in rows], [not line.strip() for line in columns])
    return np.asarray(either_blank, dtype=np.float64)
