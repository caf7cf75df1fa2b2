"""The key-value cache of one image: its prefix, and a trie of all the text that follows.

Tokens take slots in the order that they arrive, and a mask lets each see its own ancestors only. So
branching copies nothing, a finished reply leaves no padding, and equal continuations are computed once.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

SPARE_SLOTS = 512


@dataclass(eq=False, slots=True)
class Node:
    token: int
    index: int
    """Its place in its own conversation."""
    ancestry: int
    """A bit for each slot after the prefix that it may attend to, its own included."""
    state: Tensor | None = None
    """The decoder's output, once it has run."""


class TokenTree:
    def __init__(self, prefix_length: int, first_position: int) -> None:
        """`first_position` is the rotary position after the prefix; in Qwen it is not the length."""
        self.prefix_length = prefix_length
        self.position_offset = first_position - prefix_length
        self.root = Node(token=-1, index=prefix_length - 1, ancestry=0)
        self.nodes: list[Node] = []
        self.pending: list[Node] = []
        self._children: dict[tuple[Node, int], Node] = {}
        self._cache: dict[int, Tensor] = {}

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
        self.nodes, self.pending, self._children = [], [], {}

    def visible(self, nodes: Sequence[Node]) -> Tensor:
        """[nodes, slots]: what each node may attend to."""
        width = len(self.nodes)
        packed = b"".join(node.ancestry.to_bytes(-(-width // 8), "little") for node in nodes)
        rows = np.frombuffer(packed, np.uint8).reshape(len(nodes), -1)
        mask = np.ones((len(nodes), self.prefix_length + width), bool)
        mask[:, self.prefix_length :] = np.unpackbits(rows, axis=1, count=width, bitorder="little")
        return torch.from_numpy(mask)

    def indices(self) -> Tensor:
        """[slots]: each slot's place in its conversation, which is what a sliding window counts."""
        return torch.cat([torch.arange(self.prefix_length), torch.tensor([node.index for node in self.nodes])])

    def store(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Fill the newest slots with [heads, tokens, width], and return every slot's keys and values."""
        heads, count, width = keys.shape
        end = self.prefix_length + len(self.nodes)
        cache = self._cache.get(layer)
        if cache is None or cache.shape[2] < end:
            grown = keys.new_empty(2, heads, end + max(SPARE_SLOTS, len(self.nodes)), width)
            if cache is not None:
                grown[:, :, : end - count] = cache[:, :, : end - count]
            cache = self._cache[layer] = grown
        cache[0, :, end - count : end] = keys
        cache[1, :, end - count : end] = values
        return cache[0, :, :end], cache[1, :, :end]
