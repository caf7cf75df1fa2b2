"""One image and all the text that branches from it, as a single differentiable pass for fine-tuning."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from harness.models.families import Family
from harness.models.hf.encodings import DEEPSTACK
from harness.models.hf.fast import output_head
from harness.models.hf.passes import BranchPass, PrefixPass, TreePass
from harness.models.hf.prefix import Prefix, first_position
from harness.models.hf.tree import Cache, Node, TokenTree


class Packed:
    def __init__(self, prefix: Prefix, family: Family) -> None:
        """The prefix's `inputs` are the decoder's."""
        self.prefix, self.family = prefix, family
        self.tree = TokenTree(Cache([len(prefix)]), len(prefix), first_position(prefix.inputs))
        self._targets: list[tuple[Node, int]] = []

    def add(self, context: Sequence[int], tokens: Sequence[int]) -> slice:
        """Asks for the log-probabilities of `tokens` after `context`. Returns their place in what `run` gives."""
        node, start = self.tree.walk(context), len(self._targets)
        for index, token in enumerate(tokens):
            node = self.tree.child(node, tokens[index - 1]) if index else node
            self._targets.append((node, token))
        return slice(start, len(self._targets))

    def run(self, model: Any) -> Tensor:
        step = BranchPass([self.tree], model.device)
        tree_pass = TreePass(PrefixPass(self.tree, self.prefix.is_image, self.family), step)
        states = tree_pass.run(model.get_decoder(), self._inputs(model, step))
        logits = output_head(model, self.family)(states[[len(self.prefix) + node.slot for node, _ in self._targets]])
        return logits.float().log_softmax(-1)[range(len(logits)), [token for _, token in self._targets]]

    def _inputs(self, model: Any, step: BranchPass) -> dict[str, Any]:
        tensors = self.prefix.inputs
        tokens, positions = torch.tensor([[[node.token for node in step.nodes]], [step.positions]], device=model.device)
        before = tensors.get("position_ids", torch.arange(len(self.prefix), device=model.device)[None])
        inputs: dict[str, Any] = {
            "inputs_embeds": torch.cat([tensors["inputs_embeds"], model.get_input_embeddings()(tokens)], 1),
            "position_ids": torch.cat([before, positions.expand(*before.shape[:-1], -1)], -1),
        }
        if "per_layer_inputs" in tensors:
            own = model.get_decoder().get_per_layer_inputs(tokens)
            inputs["per_layer_inputs"] = torch.cat([tensors["per_layer_inputs"], own], 1)
        if DEEPSTACK in tensors:
            is_image = pad(tensors["visual_pos_masks"], (0, len(step.nodes)))
            inputs |= {"visual_pos_masks": is_image, DEEPSTACK: list(tensors[DEEPSTACK])}
        return inputs
