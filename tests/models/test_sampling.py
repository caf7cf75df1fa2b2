from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from harness.core.example import Decoding
from harness.models.decoding import SequenceState
from harness.models.runtime import advance

CHAT = SimpleNamespace(end_tokens=frozenset())


def draw(logits, seeds, temperature=1.0):
    sequences = [SequenceState(CHAT, Decoding(), temperature, seed) for seed in seeds]
    advance(sequences, logits[None], [0] * len(sequences))
    return sequences


@pytest.mark.parametrize("temperature", [0.5, 1.0, 2.0])
def test_samples_follow_the_whole_distribution(temperature):
    support = [0, 1, 255, 256, 300, 699]  # in several blocks, the last of them padded
    logits = torch.full((700,), -torch.inf)
    logits[support] = torch.tensor([0.0, 1.0, -1.0, 0.5, 0.2, -0.3])
    tokens = [sequence.tokens[0] for sequence in draw(logits, range(4000), temperature)]
    expected = (logits[support].double() / temperature).softmax(0).numpy() * len(tokens)
    assert chisquare([tokens.count(token) for token in support], expected).pvalue > 0.001


def test_a_sample_depends_on_its_seed_alone():
    logits = torch.randn(5000, generator=torch.Generator().manual_seed(0))
    together = [sequence.tokens for sequence in draw(logits, range(200))]
    jittered = logits + 1e-6 * torch.randn(5000, generator=torch.Generator().manual_seed(1))
    assert [draw(jittered, [seed])[0].tokens for seed in range(200)] == together


def test_log_probabilities_are_taken_before_temperature():
    probabilities = np.array([0.5, 0.25, 0.25, 0.0])
    [sequence] = draw(torch.tensor(probabilities).float().log(), [3], temperature=5)
    assert sequence.logprobs == pytest.approx([np.log(probabilities[sequence.tokens[0]])])
    assert sequence.entropies == pytest.approx([1.5 * np.log(2)])
