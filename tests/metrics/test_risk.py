"""The certificate, on simulated documents whose true error is known."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.stats import binom, norm

from harness.metrics import auroc
from harness.metrics.risk import Documents, _order, betting_wealth, certify, documents_needed, lowest_target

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
    """The same order of thresholds, but each answer counts as independent."""
    order = _order(selection, target, 0.05, len(calibration))
    accepted = calibration.confidence >= order[:, None]
    passed = binom.cdf((accepted & calibration.wrong).sum(1), accepted.sum(1), target) <= 0.05
    count = int(np.append(passed, False).argmin())
    return order[count - 1] if count else None


def test_wealth_follows_a_worked_example():
    """The variance starts at 1/4; after x = -0.1 the mean is 0.15, and the variance (0.25 + 0.25²) / 2."""
    bets = np.sqrt(2 * np.log(1 / 0.9) / (2 * np.array([0.25, 0.15625])))
    wealth = betting_wealth(np.array([[-0.1, -0.1], [-0.1, 0.9]]), target=0.1, delta=0.9)
    np.testing.assert_allclose(wealth, [np.log1p(0.1 * bets).sum(), np.log1p(0.1 * bets[0])])
    capped = betting_wealth(np.array([[-0.1]]), target=0.1, delta=1e-9)
    assert capped == pytest.approx([np.log(1 + 0.1 * 0.99 / 0.9)])


def test_the_guarantee_survives_strong_correlation_and_a_pooled_binomial_does_not():
    population = Population(accuracy=0.9, likeness=0.95)
    wrong = population.draw(20_000, np.random.default_rng(1)).wrong.reshape(-1, FIELDS)
    assert np.corrcoef(wrong[:, 0], wrong[:, 1])[0, 1] > 0.7
    ours, pooled = (np.mean(population.trials(test, 2000, 300)[1] > 0.05) for test in (certify, pooled_binomial))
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
    lowest = lowest_target(selection, calibration)
    assert certify(selection, calibration, 0.05) is certify(selection, calibration, lowest - 0.01) is None
    assert certify(selection, calibration, lowest) is not None
    needed = int(np.median([documents_needed(population.draw(250, random), 0.05) for _ in range(9)]))
    assert np.mean(population.trials(certify, 40, needed)[0] > 0) > 0.7
    assert np.mean(population.trials(certify, 40, needed // 3)[0] > 0) < 0.3
    assert documents_needed(Population(0.5, 0.5, separation=0).draw(2000, random), 0.05) is None


def test_documents_with_few_answers_weigh_by_their_answers():
    """Four answers in five lie in full documents and are wrong one time in seven; lone answers are all right."""
    sizes = np.tile([4, 1], 3000)
    document = np.arange(len(sizes)).repeat(sizes)
    documents = Documents(np.ones(len(document)), (sizes[document] == 4) & (document % 14 == 0), document, 4)
    assert documents.wrong.mean() == pytest.approx(0.114, abs=0.001)
    assert certify(documents, documents, 0.1) is None
    assert certify(documents, documents, 0.14) == 1
