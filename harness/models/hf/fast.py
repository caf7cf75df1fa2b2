"""The fast path: each image is encoded and read once, and all its text branches from there."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from harness.core.calls import Features
from harness.core.media import Media
from harness.models.chat import Chat
from harness.models.decoding import Conversation, SequenceState
from harness.models.hf.capture import (
    Recorder,
    block_outputs,
    image_token_ids,
)
from harness.models.hf.encodings import Encodings
from harness.models.hf.prefix import Prefix, encode
from harness.models.hf.tree import IMPLEMENTATION, BranchPass, CaptureSpan, Node, PrefixPass, TokenTree, TreeStep
from harness.models.runtime import advance

KEPT_STATES_SHARE = 0.2
"""Image states wait in the host's memory while they are smaller than this share of the weights.
Otherwise they are computed again once the answers are known."""


@dataclass(eq=False)
class PrefixCache:
    prefix: Prefix
    decoder_inputs: dict[str, Any]
    tree: TokenTree
    image_states: list[Tensor] = field(default_factory=list)


class TreeRunner:
    def __init__(self, model: Any, chat: Chat, encodings: Encodings | None = None) -> None:
        self.model, self.chat, self.encodings = model, chat, encodings
        self.decoder = model.get_decoder()
        model.set_attn_implementation({"text_config": IMPLEMENTATION})
        self.image_tokens = image_token_ids(model.config)

    def prepare(self, media: Media) -> Prefix:
        return Prefix.of(media, self.chat, self.image_tokens)

    def open(self, prepared: Sequence[Prefix], *, image_states: bool) -> list[PrefixCache]:
        config = self.decoder.config
        states = sum(map(len, prepared)) * config.num_hidden_layers * config.hidden_size
        keep = image_states and states <= KEPT_STATES_SHARE * self.model.num_parameters()
        return [self._open(prefix, keep_states=keep) for prefix in prepared]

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
            self._forward(map(TreeStep, dict.fromkeys(trees)))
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
        self._forward(map(TreeStep, dict.fromkeys(conversation.image.tree for conversation in starts)))
        logits, rows = self._logits(nodes)
        chosen = logits.float().log_softmax(-1)[rows, [token for _, tokens in replies for token in tokens]]
        return [float(part.sum()) for part in chosen.cpu().split([len(tokens) for _, tokens in replies])]

    def observe(self, replies: Sequence[tuple[Conversation[PrefixCache], Sequence[int], Recorder]]) -> None:
        spans: dict[PrefixCache, list[CaptureSpan]] = defaultdict(list)
        for conversation, tokens, recorder in replies:
            spans[conversation.image].append(self._span(conversation, tokens, recorder))
        self._forward(TreeStep(cached.tree, own) for cached, own in spans.items())
        for cached, own in spans.items():
            if recorders := [span.recorder for span in own if span.recorder.wants_image_states]:
                self._show_image_states(cached, recorders)

    def _open(self, prefix: Prefix, *, keep_states: bool) -> PrefixCache:
        decoder_inputs = encode(self.model, prefix)
        if self.encodings is not None and prefix.media not in self.encodings:
            self.encodings.add(prefix, decoder_inputs)
        positions = decoder_inputs.get("position_ids")
        tree = TokenTree(len(prefix), len(prefix) if positions is None else int(positions[-1].max()) + 1)
        cached = PrefixCache(replace(prefix, inputs={}), decoder_inputs, tree)
        keep = (lambda _, states: cached.image_states.append(states.cpu())) if keep_states else None
        self._read_prefix(cached, tree, keep)
        return cached

    def _read_prefix(
        self, cached: PrefixCache, tree: TokenTree | None, see: Callable[[int, Tensor], None] | None
    ) -> None:
        """`see` is shown each block's output at the image tokens."""
        is_image = cached.prefix.is_image
        tree_pass = PrefixPass(tree, is_image if self.chat.family.two_way_images else None)
        with block_outputs(self.decoder.layers, lambda n, states: see(n, states[is_image])) if see else nullcontext():
            self.decoder(**cached.decoder_inputs, tree_pass=tree_pass)

    def _show_image_states(self, cached: PrefixCache, recorders: Sequence[Recorder]) -> None:
        def show(layer: int, states: Tensor) -> None:
            for recorder in recorders:
                recorder.see_image_states(layer, states)

        if not cached.image_states:
            self._read_prefix(cached, None, show)
        for layer, states in enumerate(cached.image_states):
            show(layer, states)

    def _starts(self, asked: Iterable[Conversation[PrefixCache]]) -> dict[Conversation[PrefixCache], Node]:
        """The node of each distinct prompt's last token."""
        return {each: each.image.tree.walk(self._suffix(each)) for each in dict.fromkeys(asked)}

    def _suffix(self, conversation: Conversation[PrefixCache]) -> list[int]:
        return [*conversation.image.prefix.suffix(self.chat, conversation.turns), *conversation.reasoning]

    def _span(self, conversation: Conversation[PrefixCache], tokens: Sequence[int], recorder: Recorder) -> CaptureSpan:
        cached, suffix = conversation.image, self._suffix(conversation)
        node = cached.tree.walk(suffix[:-1])
        start = len(cached.tree.pending)
        for token in (suffix[-1], *tokens):
            node = cached.tree.append(node, token)
        is_image = pad(cached.prefix.is_image, (0, len(suffix)))
        return CaptureSpan(slice(start, len(cached.tree.pending)), is_image, recorder)

    def _forward(self, steps: Iterable[TreeStep]) -> None:
        """Run every pending node through the decoder, in one pass."""
        tree_pass = BranchPass([step for step in steps if step.tree.pending])
        trees = [step.tree for step in tree_pass.steps]
        if not trees:
            return
        nodes = [node for tree in trees for node in tree.pending]
        positions = [node.index + tree.position_offset for tree in trees for node in tree.pending]

        def show(layer: int, states: Tensor) -> None:
            for step, own in zip(tree_pass.steps, states.split(tree_pass.sizes()), strict=True):
                for span in step.spans:
                    span.recorder.see_states(layer, len(self.decoder.layers), own[span.rows])

        captured = any(step.spans for step in tree_pass.steps)
        with block_outputs(self.decoder.layers if captured else (), show):
            output = self.decoder(
                input_ids=torch.tensor([[node.token for node in nodes]], device=self.model.device),
                position_ids=torch.tensor([positions], device=self.model.device),
                use_cache=False,
                tree_pass=tree_pass,
            )
        for step, states in zip(tree_pass.steps, output.last_hidden_state[0].split(tree_pass.sizes()), strict=True):
            for span in (span for span in step.spans if span.recorder.wants_logits):
                span.recorder.see_logits(states[span.rows][:-1], self.model.get_output_embeddings())
        for node, state in zip(nodes, output.last_hidden_state[0], strict=True):
            node.state = state
        for tree in trees:
            tree.pending = []

    def _logits(self, nodes: Sequence[Node]) -> tuple[Tensor, list[int]]:
        """The logits after each distinct node, and each node's row among them."""
        row_of = {node: row for row, node in enumerate(dict.fromkeys(nodes))}
        states = torch.stack([node.state for node in row_of])  # type: ignore[misc]
        return self.model.get_output_embeddings()(states), [row_of[node] for node in nodes]
