"""The probes' parts, against torch's own modules and scikit-learn's scaler."""

import numpy as np
import pytest
import torch
from sklearn.preprocessing import StandardScaler
from torch import nn

from harness.methods._features import FeatureBatch, FeatureLayout, Standardiser
from harness.methods._networks import AdamW, Encoder, Mlp, SharedScaleAdamW, predict


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def random_weights(network, shape, rng):
    return {name: rng.normal(0, 0.4, array.shape) for name, array in network.initial(shape, rng).items()}


def tensors(weights):
    return {name: torch.tensor(array) for name, array in weights.items()}


def linear(weights, name, member=0):
    weight, bias = (torch.tensor(weights[f"{name}.{part}"][member]) for part in ("weight", "bias"))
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
    network = Mlp(width=6, depth=4, per_layer=per_layer)
    weights, values = random_weights(network, (3, 5), rng), rng.normal(size=(7, 3, 5))
    found = predict(network, tensors(weights), [FeatureBatch(values, np.ones((7, 3), bool))])
    assert found.shape == (3 if per_layer else 1, 7)
    for member, probabilities in enumerate(found):
        state = torch.tensor(values[:, member] / 5**0.5 if per_layer else values.reshape(7, 15) / 15**0.5)
        for name in ("input", "hidden0", "hidden1"):
            state = nn.GELU()(linear(weights, name, member)(state))
        np.testing.assert_allclose(
            probabilities, linear(weights, "output", member)(state).sigmoid().tolist() @ np.ones(1)
        )


def test_the_padded_encoder_equals_torchs_on_each_unpadded_row(rng):
    network = Encoder(width=8, depth=4, heads=2)
    weights, values = random_weights(network, (6, 3, 3), rng), rng.normal(size=(3, 6, 3, 3))
    lengths = np.array([6, 1, 4])
    (found,) = predict(network, tensors(weights), [FeatureBatch(values, np.arange(6) < lengths[:, None])])
    blocks = nn.Sequential(*(torch_block(weights, f"block{index}") for index in range(4)))
    for row, length, probability in zip(values, lengths, found, strict=True):
        state = linear(weights, "input")(torch.tensor(row[:length]).flatten(1) / 3)
        state = blocks(state + torch.tensor(weights["position"][0, :length]))
        assert probability == pytest.approx(linear(weights, "output")(state.mean(0)).sigmoid().item())


def test_an_update_is_adamws():
    weight = torch.tensor([1.0, -2.0], requires_grad=True)
    weight.grad = torch.tensor([3.0, -0.5])
    AdamW([weight], weight_decay=0.5).step(learning_rate=0.1)
    assert weight.tolist() == pytest.approx([0.95 - 0.1, -1.9 + 0.1])


def test_a_shared_scale_keeps_each_members_gradient_direction():
    weight = torch.ones((2, 1, 2), requires_grad=True)
    weight.grad = torch.tensor([[[7.0, 1.0]], [[-300.0, 300.0]]])  # root mean squares of 5 and 300
    SharedScaleAdamW(weight, weight_decay=0.5).step(learning_rate=0.1)
    assert weight.flatten().tolist() == pytest.approx([0.95 - 0.14, 0.95 - 0.02, 1.05, 0.85])


def test_standardising_equals_sklearns_and_skips_padding(rng):
    rows = [np.exp(rng.normal(-9, 2, (rng.integers(1, 5), 3))).astype(np.float32) for _ in range(150)]
    padded = np.stack([np.pad(row, [(0, 4 - len(row)), (0, 0)], constant_values=np.nan) for row in rows])
    expected = StandardScaler().fit_transform(np.log(padded.reshape(150, 12) + 1e-9))
    values, present = Standardiser.fit(FeatureLayout(log=True, pad_to=4), rows).batch(rows)
    np.testing.assert_allclose(values.reshape(150, 12), np.nan_to_num(expected), atol=1e-5)
    np.testing.assert_array_equal(present, ~np.isnan(padded[:, :, 0]))


@pytest.mark.parametrize("log", [False, True])
def test_constant_features_are_ignored_and_wild_ones_clipped(log):
    rows = list(np.array([[[0, 0.1, 1e-6]], [[0, 0.1, 2e-6]], [[0, 0.1, 3e-6]]], np.float32))
    values, _ = Standardiser.fit(FeatureLayout(log), rows).batch([np.ones((1, 3), np.float32)])
    assert values.tolist() == [[[0, 0, 5]]]
