"""Zhang and Shasha's tree edit distance, on arrays.

It equals what the apted and zss packages give. They take minutes over a long table or a looping reply.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from harness.core.errors import QuestionError

MAX_NODE_PAIRS = 20_000_000
MAX_STEPS = 500_000_000
RUNAWAY_RATIO = 4
_STEPS_PER_CALL = 1_000
"""The fixed cost of working on an array, however short."""

Label = TypeVar("Label")
Costs = NDArray[np.float64]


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
