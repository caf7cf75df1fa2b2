"""The fast path: each image is encoded and read once, and all its text branches from there."""

import math
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import pad

from harness.core.calls import Features
from harness.core.errors import HarnessError
from harness.core.media import Media
from harness.models.chat import Chat, Layout, Turns
from harness.models.decoding import Conversation, SequenceState
from harness.models.hf.capture import (
    WHOLE,
    Recorder,
    arguments_reaching,
    block_outputs,
    grid_boxes,
    image_token_ids,
    to_model,
)
from harness.models.hf.tree import IMPLEMENTATION, BranchPass, CaptureSpan, Node, PrefixPass, TokenTree, TreeStep
from harness.models.runtime import advance

QUESTION = "HarnessQuestion"
PER_TOKEN = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")
DEEPSTACK = "deepstack_visual_embeds"
KEPT = ("inputs_embeds", "position_ids", "visual_pos_masks")
KEPT_STATES_SHARE = 0.2
"""Image states wait in the host's memory while they are smaller than this share of the weights.
Otherwise they are computed again once the answers are known."""


@dataclass(frozen=True)
class Prefix:
    """The part of a prompt that all of an image's conversations share: up to the token that closes the image."""

    media: Media
    inputs: dict[str, Any]
    is_image: Tensor
    layout: Layout
    opening: str
    """The rendered chat before the question's text."""
    glue: str
    """The text between the prefix and the question, which a processor may have added."""
    boxes: Features | None
    """Of the image tokens. A video has none."""

    @classmethod
    def of(cls, media: Media, chat: Chat, image_tokens: Tensor) -> "Prefix":
        visual = chat.preprocess(media)
        layout = chat.layout(visual)
        inputs = chat.process(media.name, visual, (QUESTION,))
        is_image = torch.isin(inputs["input_ids"][0], image_tokens)
        length = int(is_image.nonzero().max()) + 2
        glue, found, _ = chat.decode(inputs["input_ids"][0, length:].tolist(), markers=True).partition(QUESTION)
        if not found:
            raise HarnessError("this model's chat template puts the question before the image")
        cut = {name: value[:, :length] if name in PER_TOKEN else value for name, value in inputs.items()}
        opening = chat.render(layout, (QUESTION,)).partition(QUESTION)[0]
        boxes = None if media.video else token_boxes(chat, inputs, int(is_image.sum()))
        return cls(media, cut, is_image[:length], layout, opening, glue, boxes)

    def __len__(self) -> int:
        return len(self.is_image)

    def suffix(self, chat: Chat, turns: Turns) -> list[int]:
        """A conversation's tokens after the prefix."""
        text = chat.render(self.layout, turns)
        if not text.startswith(self.opening):
            raise HarnessError("this model's chat template opens differently from one question to the next")
        return chat.encode(self.glue + text.removeprefix(self.opening))


def token_boxes(chat: Chat, inputs: dict[str, Any], count: int) -> Features | None:
    """[count, 4], for the processor's inputs on one image."""
    match chat.family.token_layout:
        case "square":
            return grid_boxes(math.isqrt(count), math.isqrt(count))
        case "patches":
            _, rows, columns = (inputs["image_grid_thw"][0] // chat.processor.image_processor.merge_size).tolist()
            return grid_boxes(rows, columns)
        case "tiles":
            return _tiled(chat.decode(inputs["input_ids"][0].tolist(), markers=True), count)
    return None


def _tiled(prompt: str, count: int) -> Features:
    """The tiles in reading order, then the whole image once more."""
    rows, columns = max(
        (tuple(map(int, pair)) for pair in re.findall(r"<row_(\d+)_col_(\d+)>", prompt)), default=(0, 0)
    )
    frames = [*grid_boxes(rows, columns).tolist(), WHOLE]
    side = math.isqrt(count // len(frames))
    return np.concatenate([grid_boxes(side, side, frame) for frame in frames])


def encode(model: Any, prefix: Prefix) -> dict[str, Any]:
    """The decoder's arguments. The model's own code encodes the image, merges it in and gives it its positions."""
    inputs = to_model(prefix.inputs, model)
    return arguments_reaching(model.get_decoder(), lambda: model(**inputs, use_cache=False))


class Encodings:
    """Each image as the language model receives it, so that fine-tuning never runs the vision encoder again.

    They wait in a file with no name, so memory stays flat and a killed run leaves nothing behind.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._places: dict[Media, tuple[Prefix, int, int]] = {}

    def __contains__(self, media: Media) -> bool:
        return media in self._places

    def read(self, media: Media, model: Any) -> Prefix:
        """Its `inputs` are the decoder's."""
        prefix, start, size = self._places[media]
        self._file.seek(start)
        return replace(prefix, inputs=to_model(safetensors.torch.load(self._file.read(size)), model))

    def add(self, prefix: Prefix, arguments: Mapping[str, Any]) -> None:
        tensors = {name: arguments[name].contiguous() for name in KEPT if arguments.get(name) is not None}
        if arguments.get(DEEPSTACK) is not None:
            tensors[DEEPSTACK] = torch.stack(list(arguments[DEEPSTACK]))
        content = safetensors.torch.save(tensors)
        try:
            start = self._file.seek(0, 2)
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            raise HarnessError(
                f"cannot write in {self.folder}: {error.strerror}; free some space, then run again"
            ) from error
        self._places[prefix.media] = replace(prefix, inputs={}, boxes=None), start, len(content)

    def close(self) -> None:
        with suppress(OSError):  # what could not be written has been reported
            self._file.close()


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
