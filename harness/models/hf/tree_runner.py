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
from harness.models.chat import Chat, Draft
from harness.models.hf.attention import IMPLEMENTATION, BranchPass, Growth, PrefixPass, Watch
from harness.models.hf.encodings import Encodings, encode
from harness.models.hf.hooks import block_outputs, image_token_ids
from harness.models.hf.prefix import Prefix
from harness.models.hf.recorder import Recorder
from harness.models.hf.runner import Conversation
from harness.models.hf.sampling import advance
from harness.models.hf.tree import Node, TokenTree

KEPT_STATES_SHARE = 0.2
"""Image states wait in the host's memory while they are smaller than this share of the weights.
Otherwise they are computed again once the answers are known."""


@dataclass(eq=False)
class TreeScene:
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

    def open(self, prepared: Sequence[Prefix], *, image_states: bool) -> list[TreeScene]:
        config = self.decoder.config
        states = sum(map(len, prepared)) * config.num_hidden_layers * config.hidden_size
        keep = image_states and states <= KEPT_STATES_SHARE * self.model.num_parameters()
        return [self._open(prefix, keep_states=keep) for prefix in prepared]

    def rewind(self, scene: TreeScene) -> None:
        scene.tree.rewind()

    def boxes(self, scene: TreeScene) -> Features | None:
        return scene.prefix.boxes

    def room(self, conversation: Conversation[TreeScene]) -> int:
        used = len(conversation.scene.prefix) + len(self._suffix(conversation))
        return int(self.decoder.config.max_position_embeddings) - used

    def write(self, drafts: Sequence[tuple[Conversation[TreeScene], Draft]]) -> None:
        starts = {talk: talk.scene.tree.walk(self._suffix(talk)) for talk in dict.fromkeys(talk for talk, _ in drafts)}
        active = [(talk.scene.tree, starts[talk], draft) for talk, draft in drafts]
        while active:
            trees, nodes, unfinished = zip(*active, strict=True)
            self._grow(map(Growth, dict.fromkeys(trees)))
            advance(unfinished, *self._logits(nodes))
            active = [
                (tree, tree.child(node, draft.tokens[-1]), draft) for tree, node, draft in active if not draft.done
            ]

    def score(self, replies: Sequence[tuple[Conversation[TreeScene], Sequence[int]]]) -> list[float]:
        starts = {talk: talk.scene.tree.walk(self._suffix(talk)) for talk in dict.fromkeys(talk for talk, _ in replies)}
        nodes = []
        for talk, tokens in replies:
            nodes.append(starts[talk])
            for token in tokens[:-1]:
                nodes.append(talk.scene.tree.child(nodes[-1], token))
        self._grow(map(Growth, dict.fromkeys(talk.scene.tree for talk in starts)))
        logits, rows = self._logits(nodes)
        chosen = logits.float().log_softmax(-1)[rows, [token for _, tokens in replies for token in tokens]]
        return [float(part.sum()) for part in chosen.cpu().split([len(tokens) for _, tokens in replies])]

    def observe(self, replies: Sequence[tuple[Conversation[TreeScene], Sequence[int], Recorder]]) -> None:
        watches: dict[TreeScene, list[Watch]] = defaultdict(list)
        for talk, tokens, recorder in replies:
            watches[talk.scene].append(self._watch(talk, tokens, recorder))
        self._grow(Growth(scene.tree, own) for scene, own in watches.items())
        for scene, own in watches.items():
            if recorders := [watch.recorder for watch in own if watch.recorder.wants_image_states]:
                self._show_image_states(scene, recorders)

    def _open(self, prefix: Prefix, *, keep_states: bool) -> TreeScene:
        decoder_inputs = encode(self.model, prefix)
        if self.encodings is not None and prefix.media not in self.encodings:
            self.encodings.add(prefix, decoder_inputs)
        positions = decoder_inputs.get("position_ids")
        tree = TokenTree(len(prefix), len(prefix) if positions is None else int(positions[-1].max()) + 1)
        scene = TreeScene(replace(prefix, inputs={}), decoder_inputs, tree)
        self._read_prefix(
            scene, tree, (lambda _, states: scene.image_states.append(states.cpu())) if keep_states else None
        )
        return scene

    def _read_prefix(self, scene: TreeScene, tree: TokenTree | None, see: Callable[[int, Tensor], None] | None) -> None:
        """`see` is shown each block's output at the image tokens."""
        is_image = scene.prefix.is_image
        tree_pass = PrefixPass(tree, is_image if self.chat.family.two_way_images else None)
        with block_outputs(self.decoder.layers, lambda n, states: see(n, states[is_image])) if see else nullcontext():
            self.decoder(**scene.decoder_inputs, tree_pass=tree_pass)

    def _show_image_states(self, scene: TreeScene, recorders: Sequence[Recorder]) -> None:
        def show(layer: int, states: Tensor) -> None:
            for recorder in recorders:
                recorder.see_image_states(layer, states)

        if not scene.image_states:
            self._read_prefix(scene, None, show)
        for layer, states in enumerate(scene.image_states):
            show(layer, states)

    def _suffix(self, conversation: Conversation[TreeScene]) -> list[int]:
        return [*conversation.scene.prefix.suffix(self.chat, conversation.turns), *conversation.reasoning]

    def _watch(self, conversation: Conversation[TreeScene], tokens: Sequence[int], recorder: Recorder) -> Watch:
        scene, suffix = conversation.scene, self._suffix(conversation)
        node = scene.tree.walk(suffix[:-1])
        start = len(scene.tree.pending)
        for token in (suffix[-1], *tokens):
            node = scene.tree.append(node, token)
        return Watch(slice(start, len(scene.tree.pending)), pad(scene.prefix.is_image, (0, len(suffix))), recorder)

    def _grow(self, growths: Iterable[Growth]) -> None:
        """Run every pending node through the decoder, in one pass."""
        tree_pass = BranchPass([growth for growth in growths if growth.tree.pending])
        trees = [growth.tree for growth in tree_pass.growths]
        if not trees:
            return
        nodes = [node for tree in trees for node in tree.pending]
        positions = [node.index + tree.position_offset for tree in trees for node in tree.pending]

        def show(layer: int, states: Tensor) -> None:
            for growth, own in zip(tree_pass.growths, states.split(tree_pass.sizes()), strict=True):
                for watch in growth.watches:
                    watch.recorder.see_states(layer, len(self.decoder.layers), own[watch.rows])

        watched = any(growth.watches for growth in tree_pass.growths)
        with block_outputs(self.decoder.layers if watched else (), show):
            output = self.decoder(
                input_ids=torch.tensor([[node.token for node in nodes]], device=self.model.device),
                position_ids=torch.tensor([positions], device=self.model.device),
                use_cache=False,
                tree_pass=tree_pass,
            )
        for growth, states in zip(tree_pass.growths, output.last_hidden_state[0].split(tree_pass.sizes()), strict=True):
            for watch in (watch for watch in growth.watches if watch.recorder.wants_logits):
                watch.recorder.see_logits(states[watch.rows][:-1], self.model.get_output_embeddings())
        for node, state in zip(nodes, output.last_hidden_state[0], strict=True):
            node.state = state
        for tree in trees:
            tree.pending = []

    def _logits(self, nodes: Sequence[Node]) -> tuple[Tensor, list[int]]:
        """The logits after each distinct node, and each node's row among them."""
        row_of = {node: row for row, node in enumerate(dict.fromkeys(nodes))}
        states = torch.stack([node.state for node in row_of])  # type: ignore[misc]
        return self.model.get_output_embeddings()(states), [row_of[node] for node in nodes]
