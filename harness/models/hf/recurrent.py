"""Qwen3.5's linear attention, the gated delta rule, over token trees.

Each token decays the state and adds the outer product of its key and an update. So a branch's state is that after the
prefix plus one such product for each of its nodes. The cache holds those factors, and branching copies no state.
"""

from collections.abc import Iterator
from types import MethodType
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus
from transformers.activations import ACT2FN
from transformers.models.qwen3_5.modeling_qwen3_5 import l2norm, torch_chunk_gated_delta_rule

from harness.models.hf.passes import BranchPass, Chunk, PrefixPass, TreePass


def use_trees(module: Any) -> None:
    """Through its class, since training resets a `forward` of the module's own."""
    module.__class__ = type(type(module).__name__, (type(module),), {"forward": _forward})
    if hasattr(module, "_hf_hook"):  # accelerate calls this after moving the inputs
        module._old_forward = MethodType(_forward, module)


def _forward(module: Any, hidden_states: Tensor, *, tree_pass: TreePass, **_: Any) -> Any:
    states = hidden_states[0]
    strengths = module.in_proj_b(states).sigmoid()
    log_decays = -module.A_log.float().exp() * softplus(module.in_proj_a(states).float() + module.dt_bias)
    output = tree_pass.apply(_read_prefix, _read_branches, module, module.in_proj_qkv(states), strengths, log_decays)
    gated = module.norm(output.reshape(-1, module.head_v_dim), module.in_proj_z(states).reshape(-1, module.head_v_dim))
    return module.out_proj(gated.reshape(1, len(states), -1))


def _convolved(module: Any, inputs: Tensor, step: int = 1) -> list[Tensor]:
    """Queries, keys and values as [tokens, heads, width], at the last of every `step` inputs."""
    mixed = ACT2FN[module.activation](module.conv1d(inputs.T[None])[0, :, step - 1 : len(inputs) : step].T)
    queries, keys, values = mixed.split([module.key_dim, module.key_dim, module.value_dim], dim=1)
    groups = module.num_v_heads // module.num_k_heads
    shared = (part.unflatten(1, (-1, module.head_k_dim)).repeat_interleave(groups, 1) for part in (queries, keys))
    return [*shared, values.unflatten(1, (-1, module.head_v_dim))]


def _read_prefix(prefix: PrefixPass, module: Any, inputs: Tensor, strengths: Tensor, log_decays: Tensor) -> Any:
    output, state = torch_chunk_gated_delta_rule(
        *(part[None] for part in _convolved(module, inputs)),
        g=log_decays[None],
        beta=strengths[None],
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )
    if (tree := prefix.tree) is not None:
        earlier = module.conv_kernel_size - 1
        tree.cache.keep((module.layer_idx, "state"), tree, state.float(), 1, grows=False)
        tree.cache.keep((module.layer_idx, "inputs"), tree, pad(inputs, (0, 0, earlier, 0))[-earlier:], earlier)
    return output[0]


def _read_branches(step: BranchPass, module: Any, inputs: Tensor, strengths: Tensor, log_decays: Tensor) -> Tensor:
    layer, size, device = module.layer_idx, module.conv_kernel_size, inputs.device
    rows, _ = step.once(BranchPass.places, device)
    windows = step.store((layer, "inputs"), inputs)[rows[:, None], step.once(_windows, size, device)]
    queries, keys, values = _convolved(module, windows.flatten(0, 1), size)
    queries, keys = l2norm(queries.float()) * module.head_k_dim**-0.5, l2norm(keys.float())
    for name, part in {"keys": keys.to(values.dtype), "decays": log_decays, "updates": 0 * values.detach()}.items():
        step.store((layer, name), part)
    tokens, order = step.once(BranchPass.padded, device)
    outputs = [
        _delta_rule(step, layer, chunk, *(part[own] for part in (queries, keys, values, strengths[..., None])))
        for chunk, own in zip(step.chunks, tokens, strict=True)
    ]
    return torch.cat(outputs)[order].to(values.dtype)


def _windows(step: BranchPass, size: int, device: torch.device) -> Tensor:
    """[tokens, size]: the slots of the inputs that each token's convolution covers."""
    return torch.tensor([node.latest(size) for node in step.nodes], device=device) + size - 1


def _layout(step: BranchPass, chunk: Chunk, device: torch.device) -> tuple[Tensor, ...]:
    """A chunk's mask, and its tokens' rows and slots."""
    own = step.once(BranchPass.padded, device)[0][step.chunks.index(chunk)]
    return torch.from_numpy(chunk.ancestors).to(device), *(part[own] for part in step.once(BranchPass.places, device))


def _delta_rule(step: BranchPass, layer: int, chunk: Chunk, *inputs: Tensor) -> Tensor:
    """A chunk's outputs. Each update depends on its ancestors', so together they solve a triangular system."""
    queries, keys, values, strengths = (part.transpose(1, 2).float() for part in inputs)
    seen, rows, slots = step.once(_layout, chunk, keys.device)

    def kept(*names: str) -> Iterator[Tensor]:
        return (step.cache.tensors[layer, name][chunk.rows, : chunk.width].transpose(1, 2) for name in names)

    def store(name: str, part: Tensor) -> None:
        step.cache.store((layer, name), (rows, slots), part.transpose(1, 2), step.width)

    state = step.cache.tensors[layer, "state"][chunk.rows, 0]
    all_keys, decays, earlier = kept("keys", "decays", "updates")
    store("total decays", totals := decays @ seen.float().mT)
    between = (totals[..., None] - next(kept("total decays"))[:, :, None]).masked_fill(~seen[:, None], -torch.inf).exp()
    since_prefix = totals[..., None].exp()
    overlaps = strengths * between * _product(keys, all_keys.mT)
    targets = strengths * (values - since_prefix * (keys @ state)) - _product(overlaps, earlier)
    among = overlaps.take_along_dim(slots[:, None, None], 3) * (slots[:, None, None] < slots[:, None, :, None])
    store("updates", torch.linalg.solve_triangular(among, targets, upper=False, unitriangular=True).to(earlier.dtype))
    output = since_prefix * (queries @ state) + _product(between * _product(queries, all_keys.mT), *kept("updates"))
    return output.transpose(1, 2).flatten(0, 1)


def _product(rows: Tensor, cached: Tensor) -> Tensor:
    """In the cache's dtype."""
    return (rows.to(cached.dtype) @ cached).float()
