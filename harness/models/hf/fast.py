"""The fast path: each image is encoded and read once, and all its text branches from there."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from harness.core.calls import Features
from harness.core.media import Media
from harness.models.chat import Chat
from harness.models.decoding import Conversation, SequenceState
from harness.models.families import Family
from harness.models.hf.capture import Recorder, block_outputs, image_token_ids
from harness.models.hf.encodings import Encodings
from harness.models.hf.passes import IMPLEMENTATION, BranchPass, CaptureSpan, PrefixPass, TreePass
from harness.models.hf.prefix import Prefix, encode, first_position
from harness.models.hf.tree import Cache, Node, TokenTree
from harness.models.hf.windows import batch_windows
from harness.models.runtime import advance

OBSERVED_TOKENS = 192
"""Of one image's replies, in a pass for capture. The next pass takes their slots, so the cache does not grow."""
KEPT_STATES_SHARE = 0.1
"""An image's states wait in the host's memory if they are smaller than this share of the weights.
Otherwise they are computed again once the answers are known."""


def use_trees(model: Any, family: Family) -> None:
    """From here on, the decoder takes a `tree_pass`."""
    model.set_attn_implementation({"text_config": IMPLEMENTATION})
    if family.token_layout == "patches":
        batch_windows(model)
    for block in model.get_decoder().layers:
        if hasattr(block, "linear_attn"):
            from harness.models.hf import recurrent

            recurrent.use_trees(block.linear_attn)


def output_head(model: Any, family: Family) -> Callable[[Tensor], Tensor]:
    """From the decoder's output to logits."""
    head: Callable[[Tensor], Tensor] = model.get_output_embeddings()
    cap = family.caps_logits and model.config.get_text_config().final_logit_softcapping
    return (lambda states: torch.tanh(head(states) / cap) * cap) if cap else head


def _passes(lengths: Sequence[tuple[TokenTree, int]]) -> Iterable[list[int]]:
    """Replies in groups that add about `OBSERVED_TOKENS` to each tree."""
    passes, added = defaultdict(list), Counter[TokenTree]()
    for row, (tree, length) in enumerate(lengths):
        passes[added[tree] // OBSERVED_TOKENS].append(row)
        added[tree] += length
    return passes.values()


@dataclass(eq=False)
class PrefixCache:
    prefix: Prefix
    decoder_inputs: dict[str, Any]
    tree: TokenTree
    image_states: Tensor | None = None
    """[layers, image tokens, width], on the host."""


class TreeRunner:
    most_images = None

    def __init__(self, model: Any, chat: Chat, encodings: Encodings | None = None) -> None:
        self.model, self.chat, self.encodings = model, chat, encodings
        self.decoder, self.head, self.device = model.get_decoder(), output_head(model, chat.family), model.device
        use_trees(model, chat.family)
        self.image_tokens = image_token_ids(model.config)
        self._most_states = model.num_parameters() / len(self.decoder.layers) / self.decoder.config.hidden_size

    def prepare(self, media: Media) -> Prefix:
        prefix = Prefix.of(media, self.chat, self.image_tokens)
        if self.chat.family.tiled:  # two batches' pixels wait in memory, and the model would make the same casts
            smaller = {"pixel_values": self.model.dtype, "pixel_attention_mask": torch.bool}
            prefix.inputs.update(
                {name: prefix.inputs[name].to(smaller[name]) for name in smaller.keys() & prefix.inputs}
            )
        return prefix

    def open(self, prepared: Sequence[Prefix], *, image_states: bool) -> list[PrefixCache]:
        cache = Cache([*map(len, prepared)])
        longest_kept = KEPT_STATES_SHARE * self._most_states if image_states else 0
        return [self._open(prefix, cache, keep_states=len(prefix) <= longest_kept) for prefix in prepared]

    def rewind(self, cached: PrefixCache) -> None:
        cached.tree.rewind()

    def boxes(self, cached: PrefixCache) -> Features | None:
        return cached.prefix.boxes

    def room(self, conversation: Conversation[PrefixCache]) -> int:
        used = len(conversation.image.prefix) + len(self._suffix(conversation))
        return int(self.decoder.config.max_position_embeddings) - used

    def write(self, sequences: Sequence[tuple[Conversation[PrefixCache], SequenceState]]) -> None:
        starts = self._starts(conversation for conversation, _ in sequences)
        active = [(conversation.image.tree, starts[conversation], sequence) for conversation, sequence in sequences]
        while active:
            trees, nodes, unfinished = zip(*active, strict=True)
            self._forward(trees)
            advance(unfinished, *self._logits(nodes))
            active = [
                (tree, tree.child(node, sequence.tokens[-1]), sequence)
                for tree, node, sequence in active
                if not sequence.done
            ]

    def score(self, replies: Sequence[tuple[Conversation[PrefixCache], Sequence[int]]]) -> list[float]:
        starts = self._starts(conversation for conversation, _ in replies)
        nodes = []
        for conversation, tokens in replies:
            nodes.append(starts[conversation])
            for token in tokens[:-1]:
                nodes.append(conversation.image.tree.child(nodes[-1], token))
        self._forward(conversation.image.tree for conversation in starts)
        logits, rows = self._logits(nodes)
        chosen = logits.float().log_softmax(-1)[rows, [token for _, tokens in replies for token in tokens]]
        return [float(part.sum()) for part in chosen.cpu().split([len(tokens) for _, tokens in replies])]

    def observe(self, replies: Sequence[tuple[Conversation[PrefixCache], Sequence[int], Recorder]]) -> None:
        suffixes = [self._suffix(each) for each, _, _ in replies]
        starts = [each.image.tree.walk(own[:-1]) for (each, _, _), own in zip(replies, suffixes, strict=True)]
        kept = {each.image.tree: len(each.image.tree.nodes) for each, _, _ in replies}
        for rows in _passes([(each.image.tree, 1 + len(tokens)) for each, tokens, _ in replies]):
            spans = [self._span(starts[row], suffixes[row], *replies[row]) for row in rows]
            self._forward((span.tree for span in spans), spans)
            for tree in dict.fromkeys(span.tree for span in spans):
                tree.truncate(kept[tree])
        recorders: dict[PrefixCache, list[Recorder]] = defaultdict(list)
        for conversation, _, recorder in replies:
            if recorder.wants_image_states:
                recorders[conversation.image].append(recorder)
        for cached, own in recorders.items():
            self._show_image_states(cached, own)

    def _open(self, prefix: Prefix, cache: Cache, *, keep_states: bool) -> PrefixCache:
        decoder_inputs = encode(self.model, prefix)
        if self.encodings is not None and prefix.media not in self.encodings:
            self.encodings.add(prefix, decoder_inputs)
        tree = TokenTree(cache, len(prefix), first_position(decoder_inputs))
        cached = PrefixCache(replace(prefix, inputs={}), decoder_inputs, tree)
        if not keep_states:
            self._read_prefix(cached, tree, None)
            return cached
        like = decoder_inputs["inputs_embeds"]
        kept = like.new_empty(len(self.decoder.layers), int(prefix.is_image.sum()), like.shape[2])
        self._read_prefix(cached, tree, kept.__setitem__)
        return replace(cached, decoder_inputs={}, image_states=kept.cpu())

    def _read_prefix(
        self, cached: PrefixCache, tree: TokenTree | None, see: Callable[[int, Tensor], None] | None
    ) -> None:
        """`see` is shown each block's output at the image tokens."""
        is_image = cached.prefix.is_image
        tree_pass, tokens = TreePass(PrefixPass(tree, is_image, self.chat.family)), is_image.nonzero()[:, 0]
        tokens = tokens.to(self.device) if see else tokens
        shown = see and block_outputs(self.decoder.layers, lambda n, states: see(n, states.to(self.device)[tokens]))
        with shown or nullcontext():
            tree_pass.run(self.decoder, cached.decoder_inputs)

    def _show_image_states(self, cached: PrefixCache, recorders: Sequence[Recorder]) -> None:
        def show(layer: int, states: Tensor) -> None:
            for recorder in recorders:
                recorder.see_image_states(layer, states)

        if cached.image_states is None:
            self._read_prefix(cached, None, show)
            return
        for layer, states in enumerate(cached.image_states.to(self.device)):
            show(layer, states)

    def _starts(self, asked: Iterable[Conversation[PrefixCache]]) -> dict[Conversation[PrefixCache], Node]:
        """The node of each distinct prompt's last token."""
        return {each: each.image.tree.walk(self._suffix(each)) for each in dict.fromkeys(asked)}

    def _suffix(self, conversation: Conversation[PrefixCache]) -> list[int]:
        return [*conversation.image.prefix.suffix(self.chat, conversation.turns), *conversation.reasoning]

    def _span(
        self,
        start: Node,
        suffix: list[int],
        asked: Conversation[PrefixCache],
        tokens: Sequence[int],
        recorder: Recorder,
    ) -> CaptureSpan:
        cached, nodes = asked.image, [start]
        for token in (suffix[-1], *tokens):
            nodes.append(cached.tree.append(nodes[-1], token))
        return CaptureSpan(cached.tree, nodes[1:], pad(cached.prefix.is_image, (0, len(suffix))), recorder)

    def _forward(self, trees: Iterable[TokenTree], spans: Sequence[CaptureSpan] = ()) -> None:
        """Run every pending node through the decoder, in one pass."""
        if not (waiting := [tree for tree in dict.fromkeys(trees) if tree.pending]):
            return
        step = BranchPass(waiting, self.device, spans)

        def show(layer: int, states: Tensor) -> None:
            for span in spans:
                span.recorder.see_states(layer, len(self.decoder.layers), states[step.rows(span)])

        tokens, positions = torch.tensor([[[node.token for node in step.nodes]], [step.positions]], device=self.device)
        with block_outputs(self.decoder.layers if spans else (), show):
            states = TreePass(branches=step).run(self.decoder, {"input_ids": tokens, "position_ids": positions})
        for span in (span for span in spans if span.recorder.wants_logits):
            span.recorder.see_logits(states[step.rows(span)][:-1], self.head)
        for node, state in zip(step.nodes, states, strict=True):
            node.state = state
        for tree in waiting:
            tree.pending = []

    def _logits(self, nodes: Sequence[Node]) -> tuple[Tensor, list[int]]:
        """The logits after each distinct node, and each node's row among them."""
        row_of = {node: row for row, node in enumerate(dict.fromkeys(nodes))}
        states = torch.stack([node.state for node in row_of])  # type: ignore[misc]
        return self.head(states), [row_of[node] for node in nodes]
