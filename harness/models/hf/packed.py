"""The tree as one differentiable pass, for fine-tuning."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from harness.models.hf.encodings import DEEPSTACK
from harness.models.hf.prefix import Prefix
from harness.models.hf.tree import Layer, Node, PrefixPass, TokenTree, TreeStep


@dataclass
class PackedPass:
    """It keeps no cache, so a layer may be run again for its gradient."""

    prefix: PrefixPass
    step: TreeStep

    def attend(self, layer: Layer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        length = self.step.tree.prefix_length
        opening = self.prefix.attend(layer, queries[:, :length], keys[:, :length], values[:, :length])
        return torch.cat([opening, self.step.read(layer, queries[:, length:], keys, values)], dim=1)


class Packed:
    """One image and all the text that branches from it, as a single differentiable pass."""

    def __init__(self, prefix: Prefix, *, two_way_images: bool) -> None:
        self.prefix, length = prefix, len(prefix)
        self.positions = prefix.inputs.get("position_ids", torch.arange(length)[None]).cpu()
        self.tree = TokenTree(length, int(self.positions[-1].max()) + 1)
        self.two_way = prefix.is_image if two_way_images else None
        self._targets: list[tuple[Node, int]] = []

    def add(self, context: Sequence[int], tokens: Sequence[int]) -> slice:
        """Asks for the log-probabilities of `tokens` after `context`. Returns their place in what `run` gives."""
        node, start = self.tree.walk(context), len(self._targets)
        for index, token in enumerate(tokens):
            node = self.tree.child(node, tokens[index - 1]) if index else node
            self._targets.append((node, token))
        return slice(start, len(self._targets))

    def run(self, model: Any) -> Tensor:
        tree_pass = PackedPass(PrefixPass(None, self.two_way), TreeStep(self.tree))
        output = model.get_decoder()(**self._inputs(model), use_cache=False, tree_pass=tree_pass)
        slot_of = {node: self.tree.prefix_length + slot for slot, node in enumerate(self.tree.nodes)}
        logits = model.get_output_embeddings()(
            output.last_hidden_state[0, [slot_of[node] for node, _ in self._targets]]
        )
        logprobs: Tensor = logits.float().log_softmax(-1)
        return logprobs[range(len(logprobs)), [token for _, token in self._targets]]

    def _inputs(self, model: Any) -> dict[str, Any]:
        tensors, nodes = self.prefix.inputs, self.tree.nodes
        text = model.get_input_embeddings()(torch.tensor([[node.token for node in nodes]], device=model.device))
        positions = torch.tensor([node.index + self.tree.position_offset for node in nodes])
        positions = torch.cat([self.positions, positions.expand(*self.positions.shape[:-1], -1)], dim=-1)
        inputs = {
            "inputs_embeds": torch.cat([tensors["inputs_embeds"], text], 1),
            "position_ids": positions.to(text.device),
        }
        if DEEPSTACK not in tensors:
            return inputs
        is_image = pad(tensors["visual_pos_masks"], (0, len(nodes)))
        return inputs | {"visual_pos_masks": is_image, DEEPSTACK: list(tensors[DEEPSTACK])}
