"""Every method ranks right answers above wrong ones, and `check-method` tells an inverted one from a blind one."""

import numpy as np
import pytest
from scipy.special import expit

import harness
from harness.core.evidence import FollowUp, HiddenStates, PromptAttention, PromptState, VisualAttention
from harness.core.hashing import unit_hash
from harness.core.method import Method
from harness.methods.logprob import Entropy
from harness.metrics import auroc
from harness.testing import SyntheticEvidence
from tests.methods.synthetic import fitted

METHODS = harness.find_methods()
INFORMED = [name for name in METHODS if name != "question_only"]
SOURCE = SyntheticEvidence(planted=(2, 3, 4, 5, 6))


def brief(kind):
    return kind(max_epochs=2) if "max_epochs" in kind.model_fields else kind()


def ranked(method):
    """Its confidences, the labels, and which replies are very unlikely."""
    test = SOURCE.split(fitted(method, SOURCE), 600, seed=3)
    unlikely = np.array([sum(reply.logprobs) < np.log(0.001) for reply in test.answers.replies])
    assert unlikely.mean() > 0.2
    return method.confidences(test.answers), test.labels, unlikely


def faults(method):
    return [finding.fault for finding in harness.check_method(method) if finding.fault]


@pytest.mark.parametrize("name", INFORMED)
def test_right_answers_outrank_both_plausible_and_very_unlikely_wrong_ones(name):
    confidence, labels, unlikely = ranked(brief(METHODS[name]))
    for wrong in (unlikely, ~unlikely):
        rows = wrong | (labels == 1)
        least = 0.7 if name in ("zoom", "cross_model") else 0.8  # a single second reading can reach no more than 0.8
        assert auroc(confidence[rows], labels[rows]) > least


def test_the_question_alone_is_at_chance():
    confidence, labels, _ = ranked(METHODS["question_only"]())
    assert auroc(confidence, labels) == pytest.approx(0.5, abs=0.07)


class LumpedEntropy(Entropy):
    """Version 1, in which "none of these" was a single answer."""

    def score(self, answers):
        return [1 + np.exp(space.logprobs) @ space.logprobs / np.log(7) for space in self.spaces(answers)]


def test_an_entropy_that_is_inverted_on_unlikely_replies_is_caught():
    confidence, labels, _ = ranked(LumpedEntropy())
    assert auroc(confidence, labels) < 0.4
    (fault,) = faults(LumpedEntropy())
    assert "very unlikely" in fault


@pytest.mark.parametrize("name", INFORMED)
def test_a_flipped_sign_fails_the_check(name):
    class Flipped(METHODS[name]):
        def score(self, answers):
            return 1 - np.asarray(super().score(answers))

    (fault,) = faults(brief(Flipped))
    assert fault.startswith("it ranks wrong answers above right ones (AUROC 0.")


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("need", "read"),
    [
        (HiddenStates(), lambda states: np.linalg.norm(states) / 1000),
        (PromptState(), lambda state: state.mean() / 100),
        (VisualAttention(), lambda attention: 1000 * attention.mean()),
        (PromptAttention(), lambda attention: 100 * attention.max()),
        (FollowUp("Is this answer wrong?", ("True", "False")), lambda logprobs: logprobs[0]),
        (FollowUp("How blurred is it, from 1 to 5?", tuple("12345")), np.argmax),
    ],
)
def test_a_signal_of_unknown_direction_passes_either_way(need, read, sign):
    class Guess(Method):
        name = "guess"

        def needs(self):
            return [need]

        def score(self, answers):
            return [expit(sign * read(value)) for value in answers[need]]

    assert faults(Guess()) == []


@pytest.mark.parametrize("seed", range(20))
def test_noise_passes(seed):
    class Noise(Method):
        name = "noise"

        def score(self, answers):
            keys = zip(answers.questions, answers.replies, strict=True)
            return [unit_hash(self.seed, question, reply.logprobs) for question, reply in keys]

    assert faults(Noise(seed=seed)) == []
