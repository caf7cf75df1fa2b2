"""`fused`: its regression, what it gains from each signal, its calibration, and backing off."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from harness.core.evidence import HiddenStates, VisualAttention
from harness.methods.fused import Fused, _layers, fit_logistic
from harness.metrics import Outcomes, auroc, estimate
from harness.testing import SyntheticEvidence
from tests.methods.synthetic import fitted, shuffled

SOURCE = SyntheticEvidence(strength=0.8)


def test_the_regression_equals_scikit_learns():
    random = np.random.default_rng(0)
    features = random.normal(size=(400, 6))
    labels, rows = (features[:, 0] + random.normal(size=400) > 0.5).astype(float), random.random(400) < 0.8
    theirs = LogisticRegression(C=1 / 3, tol=1e-8).fit(features[rows], labels[rows])
    np.testing.assert_allclose(
        fit_logistic(features, labels, 3.0, rows).weights, [*theirs.coef_[0], *theirs.intercept_], atol=5e-3
    )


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
