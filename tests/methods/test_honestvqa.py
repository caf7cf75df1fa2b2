"""HonestVQA: its answer space, each loss term, and what training does."""

import numpy as np
import pytest
import torch

from harness.core.calls import Reply
from harness.core.candidates import Alternatives
from harness.core.synthetic import WORDS
from harness.methods._fitting import Standardiser
from harness.methods._honest_head import Truth
from harness.methods.honestvqa import HonestVqa
from harness.methods.logprob import AnswerSpace, Entropy, MaxProb
from harness.testing import SyntheticEvidence
from tests.methods.synthetic import fitted, given

# Two answers and "none of these". The predictions are right; wrong and sure; wrong and torn; wrong and sure.
LOGPROBS = torch.tensor([[0.7, 0.2, 0.1], [0.9, 0.06, 0.04], [0.5, 0.3, 0.2], [0.02, 0.95, 0.03]]).log()
TRUTH = Truth(
    right=torch.tensor([[1, 0], [0, 1], [0, 0], [0, 0]]).bool(),
    distances=torch.tensor([[0.1, torch.inf], [torch.inf, 0.6], [torch.inf] * 2, [torch.inf] * 2]),
    gold_states=None,
)
ANGLES = torch.tensor([[60.0, 10], [45, 5], [0, 0], [20, 90]]).deg2rad()
EMBEDDINGS = 3 * torch.stack([ANGLES.cos(), ANGLES.sin()], dim=2)
ANCHORS = torch.tensor([[2.0, 0], [0, 1], [0, 1], [0, 1]])
ALIGNMENT = (0.9 + 0.5 + 0.95) / 4 - 0.5 * np.log([0.7, 0.06, 0.2, 0.03]).mean()
CONTRAST = (max(0, 0.3 - 0.5 + 0.5**0.5) + max(0, 0.3 - 0.5 + 0)) / 2


def objective(**changes):
    return HonestVqa(**changes)._head(Standardiser(np.zeros(1), np.ones(1))).objective


def said(text, probability, token):
    return Reply(f"{text}.", (token,), (np.log(probability),), None, extracted=text)


def test_the_answer_space_merges_spellings_and_counts_repeats_once():
    greedy, others = said("Exit", 0.2, 1), (said("EXIT", 0.1, 2), said("edit", 0.4, 3), said("Exit", 0.2, 1))
    space = AnswerSpace.of([greedy, *others])
    assert space.places == [0, 2]
    np.testing.assert_allclose(np.exp(space.logprobs), [0.3, 0.4, 0.3])
    answers = given(Alternatives(), [others], [greedy])
    assert MaxProb().confidences(answers) == pytest.approx([0.4])
    assert Entropy().confidences(answers) == pytest.approx([0.3**0.6 * 0.4**0.4])


def test_none_of_these_is_never_the_confident_answer():
    assert AnswerSpace.of([said("exit", 0.01, 1)]).confidence == pytest.approx(0.01)
    assert np.isfinite(AnswerSpace.of([said("exit", 0.7, 1), said("edit", 0.3001, 2)]).logprobs).all()


def confidence(method, probabilities):
    greedy, *others = (said(f"word{index}", each, index) for index, each in enumerate(probabilities))
    return method.confidences(given(Alternatives(), [others], [greedy]))[0]


@pytest.mark.parametrize(("method", "likely"), [(MaxProb(), 0.9), (Entropy(), 0.9**0.9 * 0.1**0.1)])
def test_six_junk_answers_score_far_below_one_likely_answer(method, likely):
    assert confidence(method, [0.0001] * 6) == pytest.approx(0.0001)
    assert confidence(method, [0.9]) == pytest.approx(likely)


@pytest.mark.parametrize("method", [MaxProb(), Entropy()])
@pytest.mark.parametrize("seed", range(12))
def test_making_every_candidate_less_likely_never_raises_the_confidence(method, seed):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(1 + seed % 6))
    falling = [confidence(method, probabilities * scale) for scale in (0.5, 0.3, 0.1, 1e-2, 1e-4, 1e-30, 1e-200)]
    assert (np.diff(falling) < 0).all()


def test_the_head_and_its_details_find_junk_candidates_uncertain():
    method = fitted(HonestVqa(max_epochs=2), SyntheticEvidence(), size=40)
    answers = SyntheticEvidence().split(method, 100, seed=3).answers
    details, junk = method.details(answers), np.array([sum(reply.logprobs) < -7 for reply in answers.replies])
    assert junk.sum() > 20
    assert method.confidences(answers)[junk].max() < 0.05
    assert min(details[name][junk].min() for name in ("base_entropy", "entropy")) > np.log(7)


def test_each_term_follows_the_worked_example():
    assert objective().alignment(LOGPROBS, TRUTH.right) == pytest.approx(ALIGNMENT)
    assert objective(beta=0, alpha=2).alignment(LOGPROBS, TRUTH.right) == pytest.approx(2 * 2.35 / 4)
    assert objective().contrast(LOGPROBS, EMBEDDINGS, ANCHORS, TRUTH) == (pytest.approx(CONTRAST), 2)


@pytest.mark.parametrize(
    ("changes", "triplets"),
    [
        ({"delta": 0.7}, 4),
        ({"delta": 0.05}, 0),
        ({"tau_1": 0.92}, 1),
        ({"tau_2": 0.3}, 1),
        ({"tau_1": 0.4, "tau_2": 2}, 3),
    ],
)
def test_each_threshold_decides_which_triplets_there_are(changes, triplets):
    loss, count = objective(**changes).contrast(LOGPROBS, EMBEDDINGS, ANCHORS, TRUTH)
    assert count == triplets
    assert triplets or loss == 0


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, ALIGNMENT + 0.7 * CONTRAST), ({"lambda_1": 0}, 0.7 * CONTRAST), ({"lambda_2": 0}, ALIGNMENT)],
)
def test_an_ablation_removes_just_its_term(changes, expected):
    assert objective(**changes).total(LOGPROBS, EMBEDDINGS, ANCHORS, TRUTH)[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("changes", "reached"),
    [
        ({"lambda_2": 0, "beta": 0}, {"input", "project", "output"}),
        ({"lambda_2": 0, "alpha": 0}, {"input", "project", "output"}),
        ({"lambda_1": 0}, {"input", "project"}),
    ],
)
def test_each_terms_gradient_reaches_the_head_and_nothing_frozen(changes, reached):
    method, random = HonestVqa(**changes, tau_1=0.5, tau_2=2), np.random.default_rng(0)
    need, marked = method.needs()
    answers = SyntheticEvidence().split(method, 40, seed=0, train=True).answers
    head = method._head(Standardiser.fit([own[0].state for own in answers[need]]))
    with torch.no_grad():
        head.initialise(random, log_odds=0)
        head.output.weight.copy_(torch.tensor(random.normal(size=(1, method.width, 1))))
    batch = head.batch(method._rows(answers, answers[marked]))
    head.loss(batch, None).backward()
    assert {
        name.partition(".")[0] for name, weight in head.named_parameters() if weight.grad.abs().max() > 0
    } == reached
    assert not any(frozen.requires_grad for frozen in (batch.states, batch.base_logprobs, *batch.truth))


def test_the_heads_saved_arrays_keep_their_names_and_shapes():
    learned = fitted(HonestVqa(max_epochs=1, width=4), SyntheticEvidence(), size=8).learned
    assert {name: array.shape for name, array in learned.items() if name.startswith("weights.")} == {
        "weights.input.weight": (1, learned["mean"].size, 4),
        "weights.input.bias": (1, 1, 4),
        "weights.project.weight": (1, 4, 4),
        "weights.project.bias": (1, 1, 4),
        "weights.output.weight": (1, 4, 1),
        "weights.output.bias": (1, 1, 1),
    }


def test_on_a_planted_problem_confident_errors_fall_and_answers_improve():
    source = SyntheticEvidence(strength=2.5, junk=0)
    method = fitted(HonestVqa(), source, size=400)
    test = source.split(method, 600, seed=3)
    picks, wrong = method.picks(test.answers), test.labels == 0
    still_wrong = np.array([pick.reply.text for pick in picks]) != np.where(wrong, WORDS[1], WORDS[0])
    before = np.sum(wrong & (np.array([pick.base_confidence for pick in picks]) > 0.8))
    after = np.sum(still_wrong & (np.array([pick.confidence for pick in picks]) > 0.8))
    assert before >= 15
    assert after < before / 2
    assert still_wrong.mean() < 0.1
    assert np.mean((method.confidences(test.answers) >= 0.5) != wrong) > 0.9
    learned = method.diagnostics()
    assert learned["triplets"] > 0
    assert learned["train_loss"][-1] < learned["train_loss"][0] / 2


def test_without_the_alignment_loss_the_distribution_stays_the_base_models():
    method = fitted(HonestVqa(lambda_1=0, max_epochs=2), SyntheticEvidence(), size=40)
    details = method.details(SyntheticEvidence().split(method, 20, seed=3).answers)
    np.testing.assert_allclose(details["confidence"], details["base_confidence"])
