"""`fused`: its regression, what it gains from each signal, its calibration, and backing off."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from harness.core.evidence import HiddenStates, VisualAttention
from harness.methods._fitting import logits, sigmoid
from harness.methods.fused import Fused, _layers, _regress
from harness.metrics import Outcomes, auroc, estimate
from harness.testing import SyntheticEvidence
from tests.methods.synthetic import fitted, shuffled

SOURCE = SyntheticEvidence(strength=0.8)


@pytest.mark.parametrize("seed", range(3))
def test_the_regression_minimises_the_penalised_cross_entropy_of_soft_labels(seed):
    random = np.random.default_rng(seed)
    features = random.normal(size=(400, 6))
    labels, used = (features[:, 0] + random.normal(size=400)).clip(0, 1), random.random(400) < 0.8
    for penalty, weights in zip([300, 3], _regress(features, labels, [300, 3], used), strict=True):
        residuals = sigmoid(logits(features[used], weights)) - labels[used]
        gradient = [*(residuals @ features[used] + penalty * weights[:-1]), residuals.sum()]
        np.testing.assert_allclose(gradient, 0, atol=0.05)


@pytest.mark.parametrize(("used", "expected"), [([1, 1, 0, 0], 0.976), ([0, 0, 1, 1], 0.024), ([0, 0, 0, 0], 0.5)])
def test_a_fold_with_one_kind_of_answer_or_none_gives_finite_odds(used, expected):
    (weights,) = _regress(np.eye(4), np.array([1.0, 1, 0, 0]), [1], np.array(used, bool))
    assert sigmoid(logits(np.eye(4), weights)) == pytest.approx(expected, abs=1e-3)


def test_scoring_imports_no_heavy_library(tmp_path):
    fitted(Fused(), SOURCE, size=16).save(tmp_path)
    code = (
        "import sys, pathlib; from harness.methods.fused import Fused; from harness.testing import SyntheticEvidence;"
        "method = Fused.load(pathlib.Path(sys.argv[1]));"
        "method.confidences(SyntheticEvidence().split(method, 4, seed=0).answers);"
        "print(sorted({'torch', 'sklearn'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).strip() == "[]"


def test_layers_are_chosen_by_depth():
    assert _layers(30, (0.4, 0.85)) == [12, 14, 16, 18, 20, 22, 25]
    assert _layers(80, (0.4, 0.85))[::6] == [32, 67]
    assert _layers(1, (0.4, 0.85)) == [0]


def test_it_beats_its_token_statistics_alone_and_is_calibrated():
    test = SOURCE.split(Fused(), 1500, seed=3)
    whole, reduced = (
        fitted(method, SOURCE, size=400).confidences(test.answers) for method in (Fused(), Fused().reduced())
    )
    assert auroc(whole, test.labels) > auroc(reduced, test.labels) + 0.01 > 0.9
    assert estimate(Outcomes(whole, test.labels, whole >= 0.5, test.groups), names=["ece"])["ece"].value < 0.04


def test_it_stays_at_chance_on_shuffled_labels():
    method = Fused()
    train, validation, test = (shuffled(SOURCE.split(method, 400, seed), seed) for seed in (11, 12, 13))
    method.fit(*(shuffled(split, 5) for split in (train, validation)))
    confidence = method.confidences(test.answers)
    assert auroc(confidence, test.labels) == pytest.approx(0.5, abs=0.09)
    assert np.abs(confidence - 0.5).mean() < 0.1


def test_on_unfamiliar_inputs_the_probes_no_longer_count():
    """There the planted signal points the wrong way, which would mislead them."""
    method = fitted(Fused(), SyntheticEvidence(strength=3), size=300)
    test = SyntheticEvidence(strength=-3).split(method, 400, seed=3)

    def confidences(scale):
        states = [100 + scale * (each - 100) for each in test.answers[HiddenStates()]]
        attention = [np.exp(-9 + scale * (np.log(each) + 9)) for each in test.answers[VisualAttention()]]
        evidence = {**test.answers.evidence, HiddenStates(): states, VisualAttention(): attention}
        return method.confidences(replace(test.answers, evidence=evidence))

    assert auroc(confidences(1), test.labels) < 0.5
    assert auroc(confidences(2), test.labels) > 0.9
    np.testing.assert_allclose(confidences(2), confidences(3))
