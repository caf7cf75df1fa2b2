"""Tree edit distance similarity (TEDS) between two HTML tables."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from harness.scoring.ocrbench.row import malformed
from harness.scoring.ocrbench.trees import Costs, Tree, edit_distance

if TYPE_CHECKING:
    from lxml.etree import _Element


class Node(NamedTuple):
    kind: str
    """The tag, and a cell's spans."""
    content: tuple[str, ...] = ()
    """A cell's characters and inner tags."""


class Table(NamedTuple):
    tree: Tree[Node]
    elements: int
    """All beneath the table, including those inside cells, which are not nodes."""


def teds(reply_html: str, gold_html: str) -> float:
    reply, gold = read_table(reply_html), read_table(gold_html)
    if gold is None or not gold.elements:
        raise malformed("answers", "a table that has rows, and whole numbers as its spans")
    if reply is None:
        return 0
    return 1 - edit_distance(reply.tree, gold.tree, rename_costs) / max(reply.elements, gold.elements)


def read_table(page: str) -> Table | None:
    """The first table directly in the body, if there is one and its spans are numbers."""
    from lxml import etree, html

    # Without huge_tree, the parser stops at a depth of 256, which bounds the recursion below.
    parser = html.HTMLParser(remove_comments=True, remove_pis=True, encoding="utf-8")
    try:
        table = html.fromstring(page.encode(errors="replace"), parser=parser).find("body/table")
        return None if table is None else Table(Tree(list(_nodes(table, 0))), len(table.findall(".//*")))
    except (etree.LxmlError, ValueError):
        return None


def rename_costs(rows: list[Node], columns: list[Node]) -> Costs:
    costs: Costs = cdist(
        [node.content for node in rows],
        [node.content for node in columns],
        scorer=Levenshtein.normalized_distance,
        dtype=np.float64,
    )
    numbers = {node.kind: number for number, node in enumerate(rows + columns)}
    costs[np.not_equal.outer([numbers[node.kind] for node in rows], [numbers[node.kind] for node in columns])] = 1
    return costs


def _nodes(element: "_Element", depth: int) -> Iterator[tuple[int, Node]]:
    if element.tag == "td":
        spans = [int(element.get(name, "1")) for name in ("colspan", "rowspan")]
        yield depth, Node(f"td {spans}", tuple(_content(element)))
    else:
        yield depth, Node(element.tag)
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
