"""The text that follows an image's prefix, as a trie, and the cache that a batch of these trees shares.

Tokens take slots in the order that they arrive, and a mask lets each see its own ancestors only. So branching copies
nothing, and equal continuations are computed once.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

SPARE_SLOTS = 256


@dataclass(eq=False, slots=True)
class Node:
    token: int
    index: int
    """Its place in its own conversation."""
    ancestry: int
    """A bit for each node of the tree that it may attend to, its own included."""
    state: Tensor | None = None
    """The decoder's output, once it has run."""

    @property
    def slot(self) -> int:
        """Its place among the tree's nodes."""
        return self.ancestry.bit_length() - 1

    def latest(self, count: int) -> list[int]:
        """The slots of its conversation's last tokens, up to its own. The prefix's count back from -1."""
        slots: list[int] = []
        rest = self.ancestry
        while rest and len(slots) < count:
            slots.append(rest.bit_length() - 1)
            rest ^= 1 << slots[-1]
        return [*range(len(slots) - count, 0), *reversed(slots)]


def ancestors(nodes: Sequence[Node], width: int) -> NDArray[np.bool_]:
    """[nodes, width]: the slots that each may attend to."""
    packed = b"".join(node.ancestry.to_bytes(-(-width // 8), "little") for node in nodes)
    rows = np.frombuffer(packed, np.uint8).reshape(len(nodes), -1)
    return np.unpackbits(rows, axis=1, count=width, bitorder="little").view(bool)


class TokenTree:
    def __init__(self, cache: "Cache", prefix_length: int, first_position: int) -> None:
        """`first_position` is the rotary position after the prefix; in Qwen it is not the length."""
        self.cache, self.number = cache, len(cache.order)
        cache.order.append(self.number)
        self.prefix_length = prefix_length
        self.position_offset = first_position - prefix_length
        self.root = Node(token=-1, index=prefix_length - 1, ancestry=0)
        self.nodes: list[Node] = []
        self.pending: list[Node] = []
        self._children: dict[tuple[Node, int], Node] = {}

    @property
    def row(self) -> int:
        return self.cache.order.index(self.number)

    def child(self, parent: Node, token: int) -> Node:
        if (parent, token) not in self._children:
            self._children[parent, token] = self.append(parent, token)
        return self._children[parent, token]

    def walk(self, tokens: Iterable[int]) -> Node:
        """The node of the last of `tokens`, which follow the prefix."""
        node = self.root
        for token in tokens:
            node = self.child(node, token)
        return node

    def append(self, parent: Node, token: int) -> Node:
        """A new node, even if an equal one has run, so that its pass can be observed."""
        node = Node(token, parent.index + 1, parent.ancestry | 1 << len(self.nodes))
        self.nodes.append(node)
        self.pending.append(node)
        return node

    def rewind(self) -> None:
        self.truncate(0)
        self.pending, self._children = [], {}

    def truncate(self, count: int) -> None:
        """Forgets the later nodes, which `append` made and which have run."""
        self.cache.erase(self, count)
        del self.nodes[count:]

    def indices(self) -> NDArray[np.int64]:
        """Each node's place in its conversation, which is what a sliding window counts."""
        return np.array([node.index for node in self.nodes])


class Cache:
    """What the layers keep of a batch's tokens, as tensors of [trees, slots, …] that are zero where unused.

    In each tensor, the prefixes all end at one slot and the nodes follow.
    """

    def __init__(self, prefix_lengths: Sequence[int]) -> None:
        self.size, self.longest = len(prefix_lengths), max(prefix_lengths, default=0)
        self.order: list[int] = []
        """The number of the tree in each row."""
        self.tensors: dict[Hashable, Tensor] = {}
        self._starts: dict[Hashable, int] = {}

    def keep(self, name: Hashable, tree: TokenTree, values: Tensor, start: int, *, grows: bool = True) -> None:
        """A prefix's [tokens, …], in the slots just before `start`."""
        if name not in self.tensors:
            self._starts[name] = start
            self.tensors[name] = values.new_zeros(self.size, start + grows * SPARE_SLOTS, *values.shape[1:])
        self.tensors[name][tree.row, start - len(values) : start] = values

    def store(self, name: Hashable, places: tuple[Tensor, Tensor], values: Tensor, nodes: int) -> Tensor:
        """Puts values at the rows and slots of their nodes, with room for `nodes` in a tree. Returns all the slots."""
        start, tensor = self._starts.setdefault(name, 0), self.tensors.get(name)
        if tensor is None or tensor.shape[1] < start + nodes:
            shape: Any = values.shape[places[0].ndim :]
            grown = values.new_zeros(self.size, start + nodes + max(SPARE_SLOTS, nodes // 4), *shape)
            if tensor is not None:
                grown[:, : tensor.shape[1]] = tensor
            tensor = grown
        if values.requires_grad:  # an earlier step's gradient may need the tensor as it was
            tensor = tensor.clone()
        tensor[:, start:].index_put_(places, values)
        self.tensors[name] = tensor
        return tensor

    def erase(self, tree: TokenTree, first: int) -> None:
        for name, tensor in self.tensors.items() if len(tree.nodes) > first else ():
            tensor[tree.row, self._starts[name] + first : self._starts[name] + len(tree.nodes)] = 0

    def side_by_side(self, trees: Iterable[TokenTree]) -> list[TokenTree]:
        """Moves these into neighbouring rows, so that one attention call reads no other's. Returns them in order."""
        wanted = {tree.number: tree for tree in trees}
        taken = [number in wanted for number in self.order]
        first = int(np.convolve(taken, np.ones(len(wanted), int), "valid").argmax())
        rows = range(first, first + len(wanted))
        strays = [row for row in range(len(taken)) if taken[row] and row not in rows]
        for one, other in zip(strays, (row for row in rows if not taken[row]), strict=True):
            self.order[one], self.order[other] = self.order[other], self.order[one]
            for tensor in self.tensors.values():
                tensor[one], tensor[other] = tensor[other], tensor[one].clone()
        return [wanted[self.order[row]] for row in rows]
