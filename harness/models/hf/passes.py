"""Attention over token trees: a pass reads one image's prefix, or the new nodes of a whole batch.

Tensors are [tokens, heads, width], with fewer heads for keys and values. No mask is ever square.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AttentionInterface

from harness.core.errors import HarnessError
from harness.models.families import Family
from harness.models.hardware import cpu_has_bfloat16
from harness.models.hf.capture import Recorder
from harness.models.hf.half_precision import sdpa
from harness.models.hf.tree import Node, TokenTree, ancestors

IMPLEMENTATION = "harness_tree"
MASKED_ROWS = 256  # of one tree, in a call that needs a mask
PRUNED_ROWS = 64  # the same for branches on the CPU
PRUNED_SHARE = 0.7  # of the slots; above it, gathering the visible ones costs more than it saves
OBSERVED_ROWS = 32  # queries whose attention weights exist at one time

Value = TypeVar("Value")


class Layer(NamedTuple):
    depth: int
    layers: int
    scale: float
    window: int | None


@dataclass
class PrefixPass:
    """Reads an image's prefix, unpadded."""

    tree: TokenTree | None
    """Whose cache is filled, if any."""
    is_image: Tensor
    family: Family

    def attend(self, layer: Layer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        if (tree := self.tree) is not None:
            for name, part in (("keys", keys), ("values", values)):
                tree.cache.keep((layer.depth, name), tree, part, tree.cache.longest)
        two_way = self.family.two_way_images in ("always", "sliding" if layer.window else "always")
        if layer.window is None and not two_way:
            # Not every fused kernel takes grouped heads, and the fallback's memory is quadratic.
            keys, values = (part.repeat_interleave(queries.shape[1] // part.shape[1], 1) for part in (keys, values))
            queries, keys, values = (part.transpose(0, 1)[None] for part in (queries, keys, values))
            output = sdpa(queries, keys, values, is_causal=True, scale=layer.scale)
            return output[0].transpose(0, 1)
        outputs = []
        for rows, columns, mask in self._masks(layer.window, two_way):
            bias = _bias(mask[None].to(keys.device), queries.shape[1] // keys.shape[1], keys.dtype)
            outputs.append(_fused(queries[None, rows], keys[None, columns], values[None, columns], bias, layer.scale))
        return _join(outputs)

    def _masks(self, window: int | None, two_way: bool) -> Iterator[tuple[slice, slice, Tensor]]:
        """With `two_way`, an image's token also sees the later ones of its own unbroken run."""
        length = len(self.is_image)
        index = last_seen = torch.arange(length)
        if two_way:
            next_text = torch.where(self.is_image, length, index).flip(0).cummin(0).values.flip(0)
            last_seen = torch.where(self.is_image, next_text - 1, index)
        first_seen = (index - (window or length) + 1).clamp(min=0)
        for start in range(0, length, MASKED_ROWS):
            rows = slice(start, start + MASKED_ROWS)
            first, last = first_seen[rows, None], last_seen[rows, None]
            columns = slice(int(first[0]), int(last[-1]) + 1)
            yield rows, columns, (first <= index[columns]) & (index[columns] <= last)


class CaptureSpan(NamedTuple):
    """Pending nodes to show to a recorder: the prompt's last token, then the answer's."""

    tree: TokenTree
    nodes: Sequence[Node]
    is_image: Tensor
    recorder: Recorder


class Chunk:
    """Pending nodes that one call takes, from trees in neighbouring rows. A tree with fewer repeats its last."""

    def __init__(self, trees: Sequence[TokenTree], part: slice, first: int) -> None:
        """It takes `part` of each tree's pending nodes. `first` is the place of the first among the pass's tokens."""
        self.trees, self.rows = trees, slice(trees[0].row, trees[-1].row + 1)
        self.nodes = [node for tree in trees for node in tree.pending[part]]
        counts = np.array([len(tree.pending[part]) for tree in trees])[:, None]
        self.real = np.arange(counts.max()) < counts
        self._padded = self.real.cumsum().reshape(self.real.shape) - 1
        self.tokens = first + self._padded
        self.width = 1 + max(node.slot for node in self.nodes)
        self.ancestors = ancestors(self.nodes, self.width)[self._padded]

    def mask(self, window: int | None) -> NDArray[np.bool_]:
        """[trees, nodes, slots], from the start of the longest prefix among these trees."""
        lengths = np.array([tree.prefix_length for tree in self.trees])[:, None, None]
        index = np.arange(-lengths.max(), 0) + lengths
        if window is None:
            return np.concatenate([np.broadcast_to(index >= 0, (*self.real.shape, index.shape[2])), self.ancestors], 2)
        first = (np.array([node.index for node in self.nodes])[self._padded, None] - window + 1).clip(0)
        indices = np.stack([np.resize(tree.indices(), self.width) for tree in self.trees])[:, None]
        return np.concatenate([index >= first, self.ancestors & (indices >= first)], 2)


class BranchPass:
    """Reads the pending nodes of a batch's trees, packed into one sequence, with one attention call per layer.

    Where a tree has more new nodes than a call's mask may hold, each tree is read alone, in chunks.
    """

    def __init__(self, trees: Sequence[TokenTree], device: torch.device, spans: Sequence[CaptureSpan] = ()) -> None:
        self.cache, self.spans = trees[0].cache, spans
        self.trees = self.cache.side_by_side(trees)
        self.nodes = [node for tree in self.trees for node in tree.pending]
        self.positions = [node.index + tree.position_offset for tree in self.trees for node in tree.pending]
        self.place_of = {node: place for place, node in enumerate(self.nodes)}
        self.chunks = list(self._chunks(PRUNED_ROWS if device.type == "cpu" else MASKED_ROWS))
        self.width = max(len(tree.nodes) for tree in self.trees)
        self._made: dict[Hashable, Any] = {}

    def once(self, make: Callable[..., Value], *arguments: Hashable) -> Value:
        """What all the layers on a device share is made and sent there once."""
        if (make, arguments) not in self._made:
            self._made[make, arguments] = make(self, *arguments)
        return self._made[make, arguments]  # type: ignore[no-any-return]

    def places(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Each token's row and slot in the cache."""
        rows = [row for row, tree in enumerate(self.trees, self.trees[0].row) for _ in tree.pending]
        return torch.tensor([rows, [node.slot for node in self.nodes]], device=device).unbind()  # type: ignore[return-value]

    def store(self, name: Hashable, values: Tensor) -> Tensor:
        return self.cache.store(name, self.once(BranchPass.places, values.device), values, self.width)

    def padded(self, device: torch.device) -> tuple[list[Tensor], Tensor]:
        """Each chunk's tokens, and each token's place in the chunks' joined outputs."""
        real = np.flatnonzero(np.concatenate([chunk.real.ravel() for chunk in self.chunks]))
        joined = torch.from_numpy(np.concatenate([*(chunk.tokens.ravel() for chunk in self.chunks), real])).to(device)
        *tokens, order = joined.split([*(chunk.real.size for chunk in self.chunks), len(real)])
        return [own.view(chunk.real.shape) for own, chunk in zip(tokens, self.chunks, strict=True)], order

    def rows(self, span: CaptureSpan) -> slice:
        return slice(self.place_of[span.nodes[0]], self.place_of[span.nodes[-1]] + 1)

    def attend(self, layer: Layer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        groups = queries.shape[1] // keys.shape[1]
        keys, values = self.store((layer.depth, "keys"), keys), self.store((layer.depth, "values"), values)
        for span in (span for span in self.spans if span.recorder.wants_attention):
            weights = partial(self._weights, layer, span, queries[self.rows(span)], keys[span.tree.row])
            span.recorder.see_attention(layer.depth, layer.layers, weights, span.is_image)
        tokens, order = self.once(BranchPass.padded, keys.device)
        masks = self.once(BranchPass._masks, layer.window, groups, keys.dtype, keys.device)
        outputs = [
            _fused(queries[own], keys[slots], values[slots], bias, layer.scale)
            for own, (slots, bias) in zip(tokens, masks, strict=True)
        ]
        return _join(outputs)[order]

    def _chunks(self, most: int) -> Iterator[Chunk]:
        if all(len(tree.pending) <= most for tree in self.trees):
            yield Chunk(self.trees, slice(None), 0)
            return
        for tree in self.trees:
            for start in range(0, len(tree.pending), most):
                yield Chunk([tree], slice(start, start + most), self.place_of[tree.pending[start]])

    def _masks(self, window: int | None, groups: int, dtype: torch.dtype, device: torch.device) -> list[Any]:
        """The slots that each chunk reads, and its bias. On the CPU it skips the branches that none of it sees."""
        masks = []
        for chunk in self.chunks:
            mask, end = chunk.mask(window), self.cache.longest + chunk.width
            columns: Tensor | slice = slice(start := end - mask.shape[2], end)
            if device.type == "cpu" and (seen := mask.any((0, 1))).mean() < PRUNED_SHARE:
                mask, columns = mask[..., seen], torch.from_numpy(start + np.flatnonzero(seen))
            masks.append(((chunk.rows, columns), _bias(torch.from_numpy(mask).to(device), groups, dtype)))
        return masks

    def _conversation(self, tree: TokenTree, last: Node, device: torch.device) -> Tensor:
        """The slots of all its tokens, in order."""
        slots = np.concatenate([np.arange(-tree.prefix_length, 0), np.flatnonzero(ancestors([last], last.slot + 1))])
        return torch.from_numpy(self.cache.longest + slots).to(device)

    def _weights(self, layer: Layer, span: CaptureSpan, queries: Tensor, keys: Tensor) -> Iterable[Tensor]:
        """[heads, rows, the conversation's tokens], a few rows at a time."""
        own = keys[self.once(BranchPass._conversation, span.tree, span.nodes[-1], keys.device)]
        own, first = own.float().permute(1, 2, 0), span.nodes[0].index
        for start in range(0, len(queries), OBSERVED_ROWS):
            part = queries[start : start + OBSERVED_ROWS].transpose(0, 1).float() * layer.scale
            scores = (part.reshape(len(own), -1, part.shape[2]) @ own).view(*part.shape[:2], -1)
            unseen = torch.ones_like(scores[0], dtype=torch.bool)
            before = unseen.tril(first + start - layer.window) if layer.window else False
            yield scores.masked_fill_(unseen.triu(first + start + 1) | before, -torch.inf).softmax(-1)


@dataclass
class TreePass:
    """What a forward pass holds: a prefix, branches, or, in fine-tuning, one after the other."""

    prefix: PrefixPass | None = None
    branches: BranchPass | None = None
    layers: int = 0
    served: int = 0

    def run(self, decoder: Any, inputs: dict[str, Any]) -> Tensor:
        """The decoder's output. A layer that went its own way would have mixed the branches."""
        self.layers = len(decoder.layers)
        [states] = decoder(**inputs | {"use_cache": False}, tree_pass=self).last_hidden_state
        if self.served != self.layers:
            raise HarnessError(f"the fast path can serve {self.served} of this model's {self.layers} layers")
        return states  # type: ignore[no-any-return]

    def apply(self, on_prefix: Callable[..., Tensor], on_branches: Callable[..., Tensor], *inputs: Any) -> Tensor:
        """Each is called with its part of the pass, the first of `inputs`, and its own tokens of the others."""
        self.served += 1
        if self.prefix is None or self.branches is None:
            return on_prefix(self.prefix, *inputs) if self.prefix else on_branches(self.branches, *inputs)
        (layer, *tensors), length = inputs, len(self.prefix.is_image)
        try:
            opening = on_prefix(self.prefix, layer, *(tensor[:length] for tensor in tensors))
            return torch.cat([opening, on_branches(self.branches, layer, *(tensor[length:] for tensor in tensors))])
        finally:  # the layer may be run again for its gradient
            self.branches.cache.tensors.clear()


def _attention(module: Any, *tensors: Tensor, tree_pass: TreePass, **options: Any) -> tuple[Tensor, None]:
    layer = Layer(module.layer_idx, tree_pass.layers, options["scaling"], options.get("sliding_window"))
    parts = (tensor[0].transpose(0, 1) for tensor in tensors[:3])
    return tree_pass.apply(PrefixPass.attend, BranchPass.attend, layer, *parts)[None], None


# No mask function is registered under this name, so transformers builds no mask: the passes do.
AttentionInterface.register(IMPLEMENTATION, _attention)


def _bias(mask: Tensor, groups: int, dtype: torch.dtype) -> Tensor:
    """A mask of [trees, rows, slots], as `_fused` takes it."""
    bias = torch.full_like(mask, -torch.inf, dtype=dtype).masked_fill_(mask, 0)
    return bias[:, :, None].expand(-1, -1, groups, -1).flatten(1, 2)[:, None]


def _fused(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scale: float) -> Tensor:
    """From [trees, tokens, heads, width]. Heads that share a key head are folded into rows, so it is read in place."""
    trees, tokens, heads, width = queries.shape
    folded = queries.reshape(trees, tokens, keys.shape[2], -1, width).transpose(1, 2).flatten(2, 3)
    keys, values = keys.transpose(1, 2), values.transpose(1, 2)
    if keys.is_cpu and keys.dtype == torch.bfloat16 and cpu_has_bfloat16():  # here the fused kernel is the slower
        output = (folded @ keys.contiguous().mT).mul_(scale).add_(bias).softmax(-1) @ values.contiguous()
    else:
        output = sdpa(folded, keys, values, bias, scale=scale)
    return output.unflatten(2, (tokens, -1)).transpose(1, 2).reshape(trees * tokens, heads, width)  # type: ignore[no-any-return]


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
