"""The key-value cache of one image, as its prefix and a trie of the text that follows, and attention over it.

Tokens take slots in the order that they arrive, and a mask lets each see its own ancestors only. So branching copies
nothing, a finished reply leaves no padding, and equal continuations are computed once. No mask is ever square.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from harness.models.hf.capture import Recorder

SPARE_SLOTS = 512
IMPLEMENTATION = "harness_tree"
MASKED_ROWS = 256  # queries per fused call that needs a mask
PRUNED_ROWS = 64
PRUNED_SHARE = 0.7  # of the slots; above it, gathering the visible ones costs more than it saves
OBSERVED_ROWS = 32  # queries whose attention weights exist at one time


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


class Layer(NamedTuple):
    depth: int
    scale: float
    window: int | None


class Pass(Protocol):
    """One forward pass. Tensors are [heads, tokens, width], with fewer heads for keys and values."""

    def attend(self, layer: Layer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor: ...


def _attention(module: Any, *tensors: Tensor, tree_pass: Pass, **options: Any) -> tuple[Tensor, None]:
    queries, keys, values = (tensor[0] for tensor in tensors[:3])
    layer = Layer(module.layer_idx, options["scaling"], options.get("sliding_window"))
    return tree_pass.attend(layer, queries, keys, values).transpose(0, 1)[None], None


# No mask function is registered under this name, so transformers builds no mask: the passes do.
AttentionInterface.register(IMPLEMENTATION, _attention)


@dataclass
class PrefixPass:
    """Reads an image's prefix, unpadded."""

    tree: TokenTree | None
    """Where the keys and values go, if they are kept."""
    two_way: Tensor | None
    """Flags the tokens that also see the later ones of their own unbroken run."""

    def attend(self, layer: Layer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        if self.tree is not None:
            self.tree.store(layer.depth, keys, values)
        if layer.window is None and self.two_way is None:
            # Not every fused kernel takes grouped heads, and the fallback's memory is quadratic.
            keys, values = (part.repeat_interleave(len(queries) // len(part), 0) for part in (keys, values))
            return scaled_dot_product_attention(
                queries[None], keys[None], values[None], is_causal=True, scale=layer.scale
            )[0]
        parts = []
        for rows, columns, mask in self._masks(queries.shape[1], layer.window):
            bias = _bias(mask, queries, keys)
            parts.append(_fused(queries[:, rows], keys[:, columns], values[:, columns], bias, layer.scale))
        return torch.cat(parts, dim=1)

    def _masks(self, length: int, window: int | None) -> Iterator[tuple[slice, slice, Tensor]]:
        index = last_seen = torch.arange(length)
        if self.two_way is not None:
            next_text = torch.where(self.two_way, length, index).flip(0).cummin(0).values.flip(0)
            last_seen = torch.where(self.two_way, next_text - 1, index)
        first_seen = (index - (window or length) + 1).clamp(min=0)
        for start in range(0, length, MASKED_ROWS):
            rows = slice(start, start + MASKED_ROWS)
            first, last = first_seen[rows, None], last_seen[rows, None]
            columns = slice(int(first[0]), int(last[-1]) + 1)
            yield rows, columns, (first <= index[columns]) & (index[columns] <= last)


@dataclass
class CaptureSpan:
    """Pending nodes to show to a recorder: the prompt's last token, then the answer's."""

    rows: slice
    is_image: Tensor
    recorder: Recorder


class _Chunk(NamedTuple):
    rows: slice
    columns: Tensor | slice
    bias: Tensor


@dataclass
class TreeStep:
    """A tree's pending nodes, as they go through one pass."""

    tree: TokenTree
    spans: Sequence[CaptureSpan] = ()
    _masks: dict[tuple[int | None, torch.device], Tensor] = field(default_factory=dict)
    _chunks: dict[tuple[int | None, torch.device], list[_Chunk]] = field(default_factory=dict)

    def attend(self, layer: Layer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        keys, values = self.tree.store(layer.depth, keys, values)
        for span in self.spans:
            if span.recorder.wants_attention:
                span.recorder.see_attention(partial(self._weights, layer, queries, keys, span.rows), span.is_image)
        return self.read(layer, queries, keys, values)

    def read(self, layer: Layer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """The pending nodes' attention, given every slot's keys and values."""
        kind = (layer.window, keys.device)
        if kind not in self._chunks:
            self._chunks[kind] = list(_in_chunks(self._mask(*kind), queries, keys))
        return _join(
            [
                _fused(queries[:, rows], keys[:, columns], values[:, columns], bias, layer.scale)
                for rows, columns, bias in self._chunks[kind]
            ]
        )

    def _mask(self, window: int | None, device: torch.device) -> Tensor:
        if (window, device) not in self._masks:
            mask = self.tree.visible(self.tree.pending)
            if window is not None:
                indices = self.tree.indices()
                mask &= indices > indices[-len(mask) :, None] - window
            self._masks[window, device] = mask.to(device)
        return self._masks[window, device]

    def _weights(self, layer: Layer, queries: Tensor, keys: Tensor, rows: slice) -> Iterator[Tensor]:
        """[heads, rows, the conversation's tokens], a few rows at a time."""
        own = self._mask(None, keys.device)[rows.stop - 1]
        own_keys = keys[:, own].float().transpose(1, 2)
        mask = self._mask(layer.window, keys.device)[rows][:, own]
        for part, seen in zip(queries[:, rows].split(OBSERVED_ROWS, 1), mask.split(OBSERVED_ROWS), strict=True):
            folded = part.float().reshape(len(keys), -1, part.shape[2]) * layer.scale
            scores = (folded @ own_keys).view(len(part), len(seen), -1)
            yield scores.masked_fill_(~seen, -torch.inf).softmax(-1)


@dataclass
class BranchPass:
    """Reads the pending nodes of several trees, packed into one sequence."""

    steps: Sequence[TreeStep]

    def sizes(self) -> list[int]:
        return [len(step.tree.pending) for step in self.steps]

    def attend(self, layer: Layer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        parts = (tensor.split(self.sizes(), 1) for tensor in (queries, keys, values))
        return _join([step.attend(layer, *own) for step, *own in zip(self.steps, *parts, strict=True)])


def _in_chunks(mask: Tensor, queries: Tensor, keys: Tensor) -> Iterator[_Chunk]:
    """On the CPU, a chunk of neighbouring rows skips the branches that none of them sees."""
    size = PRUNED_ROWS if mask.is_cpu else MASKED_ROWS
    for start in range(0, len(mask), size):
        own = mask[rows := slice(start, start + size)]
        columns: Tensor | slice = slice(None)
        if mask.is_cpu and len(seen := own.any(0).nonzero()[:, 0]) < PRUNED_SHARE * own.shape[1]:
            columns = seen
        yield _Chunk(rows, columns, _bias(own[:, columns], queries, keys))


def _bias(mask: Tensor, queries: Tensor, keys: Tensor) -> Tensor:
    """A mask as `_fused` takes it."""
    bias = keys.new_zeros(mask.shape).masked_fill_(~mask.to(keys.device), -torch.inf)
    return bias.repeat(len(queries) // len(keys), 1)


def _fused(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scale: float) -> Tensor:
    """Query heads that share a key head are folded into its rows, so the cache is read once, in place."""
    folded = queries.reshape(len(keys), -1, queries.shape[2])
    output = scaled_dot_product_attention(folded[None], keys[None], values[None], attn_mask=bias, scale=scale)
    return output.reshape(queries.shape)


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
