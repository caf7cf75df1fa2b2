"""The certificate, on simulated documents whose true error is known."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.stats import binom, norm

from harness.metrics import auroc
from harness.metrics.risk import Documents, certify, documents_needed, lowest_target, passes, prospect

FIELDS = 4


@dataclass(frozen=True)
class Population:
    """A document's fields share `likeness` of what decides their rightness, and of their confidence's noise."""

    accuracy: float
    likeness: float
    separation: float = 2**0.5 * norm.ppf(0.9)
    """For an AUROC of 0.9."""

    def draw(self, count, random):
        shared, own = random.normal(size=(2, count, 1)), random.normal(size=(2, count, FIELDS))
        luck, noise = (self.likeness**0.5 * shared + (1 - self.likeness) ** 0.5 * own).reshape(2, -1)
        wrong = luck > norm.ppf(self.accuracy)
        return Documents(noise - self.separation * wrong, wrong, np.arange(count).repeat(FIELDS), FIELDS)

    def truth(self, threshold):
        """The share accepted, and the error among it."""
        if threshold is None:
            return 0.0, 0.0
        wrong = (1 - self.accuracy) * norm.sf(threshold + self.separation)
        return (accepted := self.accuracy * norm.sf(threshold) + wrong), wrong / accepted

    def trials(self, test, count, documents, target=0.05):
        random = np.random.default_rng(0)
        found = (test(self.draw(documents, random), self.draw(documents, random), target) for _ in range(count))
        return np.array([self.truth(threshold) for threshold in found]).T


def pooled_binomial(selection, calibration, target):
    """A fixed sequence too, but each answer counts as independent."""
    order = selection.thresholds()[30:]
    accepted = calibration.confidence >= order[:, None]
    passed = binom.cdf((accepted & calibration.wrong).sum(1), accepted.sum(1), target) <= 0.05
    count = int(np.append(passed, False).argmin())
    return order[count - 1] if count else None


def test_flawless_documents_pass_just_when_the_largest_bet_allows():
    """Each multiplies the wealth by 1 + 0.99 × 0.1 / 0.9 = 1.11, and 1.11²⁹ is the first power over 20."""
    earlier = np.full((1, 50), -0.1)
    assert [passes(np.full((1, count), -0.1), earlier, 0.1, 0.05)[0] for count in (28, 60)] == [False, True]


@pytest.mark.parametrize(("documents", "earlier"), [(40, 0.001), (40, 0.9), (600, 0.3)])
def test_at_the_target_itself_it_passes_at_most_delta_whatever_sized_its_bets(documents, earlier):
    excess = (np.random.default_rng(0).random((4000, documents)) < 0.1) - 0.1
    assert passes(excess, np.full((4000, 30), earlier), 0.1, 0.05).mean() <= 0.05 + 0.007


def test_excess_is_each_documents_errors_less_the_target():
    random = np.random.default_rng(0)
    documents = Population(0.7, 0.5).draw(20, random)
    documents.confidence[::7] = -np.inf
    for threshold, row in zip(documents.thresholds(), documents.excess(documents.thresholds(), 0.2), strict=True):
        losses = (documents.confidence >= threshold) * (documents.wrong - 0.2)
        np.testing.assert_allclose(row, losses.reshape(20, FIELDS).mean(axis=1), atol=1e-12)


def test_the_guarantee_survives_strong_correlation_and_a_pooled_binomial_does_not():
    population = Population(accuracy=0.9, likeness=0.95)
    wrong = population.draw(20_000, np.random.default_rng(1)).wrong.reshape(-1, FIELDS)
    assert np.corrcoef(wrong[:, 0], wrong[:, 1])[0, 1] > 0.7
    ours, pooled = (np.mean(population.trials(test, 500, 300)[1] > 0.05) for test in (certify, pooled_binomial))
    print(f"exceeded: {ours:.2%} by betting, {pooled:.2%} pooled")
    assert ours <= 0.05 < pooled


def test_400_documents_are_enough_to_accept_most_answers():
    population = Population(accuracy=0.9, likeness=0.55)
    sample = population.draw(20_000, np.random.default_rng(1))
    assert auroc(sample.confidence, ~sample.wrong) == pytest.approx(0.9, abs=0.005)
    assert np.corrcoef(*sample.wrong.reshape(-1, FIELDS).T[:2])[0, 1] == pytest.approx(0.3, abs=0.04)
    accepted, errors = population.trials(certify, 500, 400)
    print(f"accepted {accepted.mean():.2%}, exceeded {np.mean(errors > 0.05):.2%}")
    assert accepted.mean() >= 0.78


def test_a_refusal_names_a_rate_that_passes_and_a_size_that_mostly_would():
    population, random = Population(accuracy=0.55, likeness=0.55), np.random.default_rng(0)
    selection, calibration = population.draw(125, random), population.draw(125, random)
    assert prospect(selection, 125, 0.05).threshold is certify(selection, calibration, 0.05) is None
    pairs = [(population.draw(125, random), population.draw(125, random)) for _ in range(20)]
    assert np.mean([certify(*pair, lowest_target(pair[0], 125)) is not None for pair in pairs]) >= 0.7
    needed = int(np.median([documents_needed(population.draw(250, random), 0.05) for _ in range(9)]))
    assert np.mean(population.trials(certify, 40, needed)[0] > 0) > 0.7
    assert np.mean(population.trials(certify, 40, needed // 4)[0] > 0) < 0.3
    assert documents_needed(Population(0.5, 0.5, separation=0).draw(2000, random), 0.05) is None


def test_documents_with_few_answers_weigh_by_their_answers():
    """Four answers in five lie in full documents and are wrong one time in seven; lone answers are all right."""
    sizes = np.tile([4, 1], 3000)
    document = np.arange(len(sizes)).repeat(sizes)
    documents = Documents(np.ones(len(document)), (sizes[document] == 4) & (document % 14 == 0), document, 4)
    assert documents.wrong.mean() == pytest.approx(0.114, abs=0.001)
    assert certify(documents, documents, 0.1) is None
    assert certify(documents, documents, 0.14) == 1
