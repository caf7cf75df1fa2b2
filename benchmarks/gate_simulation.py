"""How often a gate's certificate is false, and how its audit behaves, on made-up documents whose true error is known.

python -m benchmarks.gate_simulation [--runs 2000]
"""

import argparse
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri
from tabulate import tabulate

from harness.gate.audit import judge
from harness.gate.claims import DELTA, Claim, Planner, ScoredAnswers, find_thresholds

TARGET, MONTHS = 0.1, 12


@dataclass(frozen=True)
class Population:
    """A document's fields share `likeness` of what decides their rightness, and of their confidence's noise."""

    accuracy: tuple[float, ...]
    separation: tuple[float, ...]
    """By how many deviations a right answer's confidence lies above a wrong one's."""
    likeness: float = 0.6

    def draw(self, count: int, random: np.random.Generator) -> ScoredAnswers:
        fields = len(self.accuracy)
        shared, own = random.normal(size=(2, count, 1)), random.normal(size=(2, count, fields))
        luck, noise = self.likeness**0.5 * shared + (1 - self.likeness) ** 0.5 * own
        wrong, group = luck > ndtri(self.accuracy), np.arange(count).repeat(fields)
        never, names = np.zeros(wrong.size, bool), np.tile(np.arange(fields).astype(str), count)
        confidence = (noise - np.array(self.separation) * wrong).ravel()
        return ScoredAnswers(confidence, wrong.ravel(), group, group, names, never, never, np.full(wrong.size, ""))

    def truth(self, claim: Claim, threshold: float) -> tuple[float, float]:
        """The answers that a document has accepted, and wrongly accepted."""
        accuracy, separation = (np.array(own)[[*map(int, claim.fields)]] for own in (self.accuracy, self.separation))
        wrong = ((1 - accuracy) * ndtr(-threshold - separation)).sum()
        return (accuracy * ndtr(-threshold)).sum() + wrong, wrong


POPULATIONS = {
    "correlated": Population((0.9, 0.85, 0.8, 0.6), (1.8, 1.8, 1.8, 1.8), 0.6),
    "strongly correlated": Population((0.85, 0.85, 0.85, 0.85), (1.8, 1.8, 1.8, 1.8), 0.95),
    "just over the target, with a useless method": Population((0.895,) * 4, (0,) * 4, 0.6),
}


def certified(
    selection: ScoredAnswers, calibration: ScoredAnswers, target: float, per_field: bool
) -> dict[Claim, float]:
    targets = dict.fromkeys(selection.field.tolist(), target)
    return find_thresholds(
        Planner(selection, 1.0).claims(targets, targets if per_field else ()), selection, calibration
    )


def trial(population: Population, random: np.random.Generator, target: float, per_field: bool) -> tuple[bool, float]:
    """On 500 labelled documents: whether any claim is false, and the share of all answers that is accepted."""
    found = certified(population.draw(250, random), population.draw(250, random), target, per_field)
    truths = [population.truth(claim, threshold) for claim, threshold in found.items()]
    accepted = sum(count for count, _ in truths) / len(population.accuracy)
    return any(wrong > target * count for count, wrong in truths), accepted


def first_broken(errors: list[float], per_month: int, random: np.random.Generator) -> float:
    """The month, from 1, in which a monthly audit first says so. Each month has its own true error."""
    claim, documents = Claim(fields=("0", "1", "2", "3"), max_error=TARGET), []
    for month, error in enumerate(errors, 1):
        right = ~Population((1 - error,) * 4, (0,) * 4).draw(per_month, random).wrong.reshape(-1, 4)
        documents += [row[: random.integers(2, 5)] for row in right.tolist()]
        if judge(claim, documents, DELTA, advise=False).verdict == "broken":
            return month
    return np.inf


def audits(runs: int, per_month: int, random: np.random.Generator) -> list[object]:
    sound = np.mean([first_broken([TARGET] * MONTHS, per_month, random) <= MONTHS for _ in range(runs)])
    row: list[object] = [per_month, f"{sound:.1%}"]
    for good_months in (0, 6):
        errors = [0.7 * TARGET] * good_months + [3 * 0.7 * TARGET] * 2 * MONTHS
        months = np.array([first_broken(errors, per_month, random) for _ in range(runs // 10)]) - good_months
        row.append(" and ".join(f"{month:g}" for month in np.quantile(months, [0.5, 0.9], method="higher")))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    runs, random, rows = parser.parse_args().runs, np.random.default_rng(0), []
    for name, population in POPULATIONS.items():
        for per_field in (False, True):
            broken, accepted = np.mean([trial(population, random, TARGET, per_field) for _ in range(runs)], axis=0)
            rows.append([name, per_field, f"{broken:.2%}", f"{accepted:.1%}"])
    print(tabulate(rows, ["Fields", "--per_field", "False certificates", "Accepted"], "github"), end="\n\n")
    headers = [
        "Checked a month",
        "Sound, but called broken",
        "Months to catch 21% (median, 90%)",
        "After 6 good months",
    ]
    print(tabulate([audits(runs, per_month, random) for per_month in (25, 100)], headers, "github"))


if __name__ == "__main__":
    main()
