from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given as for_all
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from harness.core.errors import CannotFitError, HarnessError
from harness.core.evidence import HiddenStates
from harness.core.method import Answers, Labelled
from harness.core.registry import find_methods
from harness.methods.controls import QuestionOnly
from harness.methods.probes import ConcatHidden, EnsembleHidden, median_vote
from harness.metrics import abstention_accuracy, auroc
from harness.testing import SyntheticEvidence
from tests.methods.synthetic import fitted, given, shuffled

METHODS = find_methods()
ENSEMBLES = ["ensemble_hidden", "ensemble_attention"]
SINGLE = ["question_only", "concat_hidden", "concat_attention", "visual_attention"]
SOURCE = SyntheticEvidence(field_accuracy=0.95)


def quick(name):
    shorter = {"max_positions": 12, "max_epochs": 3} if name == "concat_attention" else {}
    return METHODS[name](**shorter)


@cache
def trained(name):
    return fitted(quick(name), SOURCE)


def accuracy(method, split):
    return abstention_accuracy(method.confidences(split.answers), split.labels, method.threshold)


@pytest.mark.parametrize("name", SINGLE)
def test_a_planted_signal_is_found(name):
    assert accuracy(trained(name), SOURCE.split(trained(name), 400, seed=3)) > 0.88


@pytest.mark.parametrize("name", ENSEMBLES)
def test_an_ensemble_ranks_the_planted_layer_first(name):
    found = trained(name).diagnostics()
    assert len(found["layer_scores"]) == SOURCE.layers
    assert len(found["layers"]) == 5
    assert found["layers"][0] == 4
    assert found["layer_scores"][4] > 0.9
    assert sorted(found["layer_scores"])[-2] < 0.7


@pytest.mark.parametrize("name", ENSEMBLES)
@pytest.mark.parametrize(
    "source", [SyntheticEvidence(planted=(0, 2, 3, 6, 7)), SyntheticEvidence(layers=2, planted=(0, 1))]
)
def test_the_planted_layers_vote(name, source):
    method = fitted(quick(name), source)
    assert tuple(sorted(method.diagnostics()["layers"])) == source.planted
    assert accuracy(method, source.split(method, 400, seed=3)) > 0.93


@pytest.mark.parametrize("name", SINGLE + ENSEMBLES)
def test_shuffled_labels_stay_at_chance(name):
    method = quick(name)
    train, validation, test = (
        shuffled(SOURCE.split(method, size, seed), seed + 9) for seed, size in enumerate([160, 80, 600])
    )
    method.fit(train, validation)
    confidence = method.confidences(test.answers)
    assert auroc(confidence, test.labels) == pytest.approx(0.5, abs=0.08)
    assert np.abs(confidence - 0.5).mean() < 0.15


@pytest.mark.parametrize("name", SINGLE + ENSEMBLES)
def test_the_kept_weights_are_those_that_validation_chose(name):
    method = trained(name)
    validation = SOURCE.split(method, 80, seed=2)
    confidence, labels = torch.tensor(method.confidences(validation.answers)), torch.tensor(validation.labels)
    loss = torch.nn.functional.binary_cross_entropy(confidence, labels).item()
    expected = {"a_acc": accuracy(method, validation), "loss": loss}
    assert method.diagnostics()["validation"] == pytest.approx(expected, abs=1e-4)


@for_all(arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=6), elements=st.floats(0, 1)))
def test_the_median_is_the_majority_vote(probabilities):
    median = median_vote(probabilities)
    np.testing.assert_array_equal(median >= 0.5, (probabilities >= 0.5).mean(axis=0) >= 0.5)
    if len(probabilities) % 2:
        np.testing.assert_array_equal(median, np.median(probabilities, axis=0))


@pytest.mark.parametrize("method", [ConcatHidden(), QuestionOnly()])
def test_soft_labels_are_learned_as_they_are(method):
    states = [np.zeros((2, 3), np.float32), np.ones((2, 3), np.float32)]
    answers = Answers(["Which street?", "How much?"] * 64, {HiddenStates(): states * 64})
    split = Labelled(answers, np.array([0.3, 0.8] * 64), ["image"] * 128)
    method.fit(split, split)
    assert method.confidences(answers.take([0, 1])) == pytest.approx([0.3, 0.8], abs=0.03)


def test_a_probe_learns_what_no_line_separates():
    states = np.random.default_rng(0).normal(size=(900, 1, 2)).astype(np.float32)
    labels = (states.prod(axis=(1, 2)) > 0).astype(float)
    train, validation, test = (
        Labelled(given(HiddenStates(), states[rows]), labels[rows], []) for rows in np.split(np.arange(900), 3)
    )
    method = ConcatHidden()
    method.fit(train, validation)
    assert accuracy(method, test) > 0.9


def test_the_seed_matters():
    answers = SOURCE.split(ConcatHidden(), 8, seed=3).answers
    other = fitted(ConcatHidden(seed=1), SOURCE)
    assert not np.array_equal(other.confidences(answers), trained("concat_hidden").confidences(answers))


def test_training_stops_when_validation_only_worsens():
    method = ConcatHidden(patience=2)
    train = SOURCE.split(method, 64, seed=0)
    method.fit(train, replace(train, labels=1 - train.labels))
    assert method.diagnostics()["budget"]["epochs_run"] == 3 * len(method.grid)


def test_divergence_is_counted_and_never_chosen():
    wild, tame = {"learning_rate": 1e30}, {"learning_rate": 0.01}
    found = fitted(ConcatHidden(grid=[wild, tame]), SOURCE, size=16).diagnostics()
    assert (found["budget"]["diverged"], found["settings"]["learning_rate"]) == (1, 0.01)
    with pytest.raises(CannotFitError, match="diverged"):
        fitted(EnsembleHidden(grid=[wild]), SOURCE, size=16)


@pytest.mark.parametrize(
    ("states", "message"),
    [(np.full((8, 16), np.inf), "NaN or infinity"), (np.zeros((16, 8)), "fit it on this model")],
)
def test_unusable_evidence_is_an_error(states, message):
    with pytest.raises(HarnessError, match=message):
        trained("concat_hidden").confidences(given(HiddenStates(), [states]))


def test_an_ensemble_gives_each_thirds_votes():
    method = fitted(quick("ensemble_hidden"), SOURCE)
    test = SOURCE.split(method, 200, seed=3)
    right = {name: 1 - np.abs(votes - test.labels).mean() for name, votes in method.details(test.answers).items()}
    assert list(right) == ["early_layers", "middle_layers", "late_layers"]
    assert right["middle_layers"] > max(right["early_layers"], right["late_layers"]) + 0.05  # it holds layer 4 of 8
