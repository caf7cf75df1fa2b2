"""The probes' parts, against torch's own modules and scikit-learn's scaler."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from sklearn.preprocessing import StandardScaler
from torch import nn

from harness.methods._fitting import Standardiser
from harness.methods._networks import AdamW, Encoder, Mlp


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def unscaled(*shape, padded=False):
    return Standardiser(np.zeros(shape, np.float32), np.ones(shape, np.float32), padded=padded)


def saved(name, inputs, outputs, rng, members=1):
    """A layer's arrays, by the names and in the shapes that saved methods hold."""
    shapes = {"weight": (members, inputs, outputs), "bias": (members, 1, outputs)}
    return {f"weights.{name}.{part}": rng.normal(0, 0.4, shape) for part, shape in shapes.items()}


def linear(weights, name, member=0):
    weight, bias = (torch.tensor(weights[f"weights.{name}.{part}"][member]) for part in ("weight", "bias"))
    layer = nn.Linear(*weight.shape)
    layer.weight, layer.bias = nn.Parameter(weight.T), nn.Parameter(bias[0])
    return layer


def torch_block(weights, name):
    block = nn.TransformerEncoderLayer(8, 2, 8, dropout=0, activation="gelu", norm_first=True).double()
    attend = linear(weights, f"{name}.attend")
    block.self_attn.in_proj_weight, block.self_attn.in_proj_bias = attend.weight, attend.bias
    block.self_attn.out_proj = linear(weights, f"{name}.merge")
    block.linear1, block.linear2 = linear(weights, f"{name}.expand"), linear(weights, f"{name}.shrink")
    return block


@pytest.mark.parametrize("per_layer", [False, True])
def test_each_member_is_a_plain_four_layer_mlp(per_layer, rng):
    members, values = 3 if per_layer else 1, rng.uniform(-2, 2, (7, 3, 5)).astype(np.float32).astype(float)
    weights = saved("input", 15 // members, 6, rng, members) | saved("output", 6, 1, rng, members)
    weights |= saved("hidden0", 6, 6, rng, members) | saved("hidden1", 6, 6, rng, members)
    found = Mlp(unscaled(3, 5), width=6, depth=4, members=members).load(weights).probabilities(values)
    assert found.shape == (members, 7)
    for member, probabilities in enumerate(found):
        state = torch.tensor(values[:, member] / 5**0.5 if per_layer else values.reshape(7, 15) / 15**0.5)
        for name in ("input", "hidden0", "hidden1"):
            state = nn.GELU()(linear(weights, name, member)(state))
        np.testing.assert_allclose(
            probabilities, linear(weights, "output", member)(state).sigmoid().tolist() @ np.ones(1)
        )


def test_the_padded_encoder_equals_torchs_on_each_unpadded_row(rng):
    weights = saved("input", 9, 8, rng) | saved("output", 8, 1, rng) | {"weights.position": rng.normal(size=(1, 6, 8))}
    for block in range(4):
        for name, outputs in {"attend": 24, "merge": 8, "expand": 8, "shrink": 8}.items():
            weights |= saved(f"block{block}.{name}", 8, outputs, rng)
    rows = [rng.uniform(-2, 2, (length, 3, 3)).astype(np.float32) for length in (6, 1, 4)]
    (found,) = Encoder(unscaled(6, 3, 3, padded=True), width=8, depth=4, heads=2).load(weights).probabilities(rows)
    blocks = nn.Sequential(*(torch_block(weights, f"block{index}") for index in range(4)))
    for row, probability in zip(rows, found, strict=True):
        state = linear(weights, "input")(torch.tensor(row).double().flatten(1) / 3)
        state = blocks(state + torch.tensor(weights["weights.position"][0, : len(row)]))
        assert probability == pytest.approx(linear(weights, "output")(state.mean(0)).sigmoid().item())


def test_past_the_input_matrix_updates_are_torchs_adamw(rng):
    ours = Mlp(unscaled(2, 3), width=4, depth=3, members=2)
    with torch.no_grad():
        ours.initialise(rng, log_odds=0.7)
    theirs = dict(deepcopy(ours).named_parameters())
    matrices = [theirs["hidden0.weight"], theirs["output.weight"]]
    biases = [theirs[f"{name}.bias"] for name in ("input", "hidden0", "output")]
    reference = torch.optim.AdamW([{"params": matrices}, {"params": biases, "weight_decay": 0}], 0.1, weight_decay=0.5)
    optimizer = AdamW(ours, weight_decay=0.5)
    for _ in range(3):
        for name, weight in ours.named_parameters():
            weight.grad = torch.tensor(rng.normal(size=weight.shape)).float()
            theirs[name].grad = weight.grad.clone()
        optimizer.step(0.1)
        reference.step()
    for name in theirs.keys() - {"input.weight"}:
        torch.testing.assert_close(ours.get_parameter(name), theirs[name])


def test_a_shared_scale_keeps_each_members_gradient_direction():
    network = Mlp(unscaled(2, 1), width=2, depth=2, members=2)
    for weight in network.parameters():
        weight.grad = torch.zeros_like(nn.init.ones_(weight))
    weight = network.input.weight
    weight.grad = torch.tensor([[[7.0, 1.0]], [[-300.0, 300.0]]])  # root mean squares of 5 and 300
    AdamW(network, weight_decay=0.5).step(0.1)
    assert weight.flatten().tolist() == pytest.approx([0.95 - 0.14, 0.95 - 0.02, 1.05, 0.85])


def test_standardising_equals_sklearns_and_skips_padding(rng, monkeypatch):
    monkeypatch.setattr("harness.methods._fitting.CHUNK_VALUES", 20)
    rows = [np.exp(rng.normal(-9, 2, (rng.integers(1, 5), 3))).astype(np.float32) for _ in range(150)]
    padded = np.stack([np.pad(row, [(0, 4 - len(row)), (0, 0)], constant_values=np.nan) for row in rows])
    expected = StandardScaler().fit_transform(np.log(padded.reshape(150, 12) + 1e-9))
    standardiser = Standardiser.fit(rows, log=True, pad_to=4)
    values, present = standardiser(rows), standardiser.present(rows)
    np.testing.assert_allclose(values.reshape(150, 12), np.nan_to_num(expected), atol=1e-5)
    np.testing.assert_array_equal(present, ~np.isnan(padded[:, :, 0]))


@pytest.mark.parametrize("log", [False, True])
def test_constant_features_are_ignored_and_wild_ones_clipped(log):
    rows = list(np.array([[[0, 0.1, 1e-6]], [[0, 0.1, 2e-6]], [[0, 0.1, 3e-6]]], np.float32))
    values = Standardiser.fit(rows, log=log)([np.ones((1, 3), np.float32)])
    assert values.tolist() == [[[0, 0, 5]]]
