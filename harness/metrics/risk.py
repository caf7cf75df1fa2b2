"""Risk control: the loosest threshold at which the error among accepted answers is certified to be within a target.

Each document is one observation: (errors - target × accepted) / size, which is negative on average exactly when
the target is met. Each threshold is tested by betting (Waudby-Smith and Ramdas): unless the target is met, the wealth
reaches 1 / delta with probability at most `delta`. Thresholds are tested in a fixed sequence, up to the first failure.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.metrics.outcomes import Floats

THRESHOLDS = 50
MAX_BET = 0.99
_BETS = np.linspace(0.05, 1, 20)
_TARGETS = np.arange(99, 0, -1) / 100


@dataclass(frozen=True, eq=False)
class Documents:
    """One entry per answer."""

    confidence: Floats
    """Minus infinity for an answer that is never accepted."""
    wrong: NDArray[np.bool_]
    document: NDArray[np.intp]
    """Numbered from 0 in the order of betting, which must not depend on the answers."""
    size: int
    """The most answers that a document has. One scale for all makes the claim one about answers."""

    def __len__(self) -> int:
        return int(self.document.max(initial=-1)) + 1

    def excess(self, thresholds: Floats, target: float) -> Floats:
        """[thresholds, documents], in [-target, 1 - target]."""
        losses = (self.confidence >= thresholds[:, None]) * (self.wrong - target)
        return np.stack([np.bincount(self.document, row) for row in losses]) / self.size


def certify(selection: Documents, calibration: Documents, target: float, delta: float = 0.05) -> float | None:
    """The threshold, or `None`. `calibration` must have had no part in fitting or selection."""
    if not np.isfinite(selection.confidence).any() or not len(calibration):
        return None
    order = _order(selection, target, delta, len(calibration))
    passed = betting_wealth(calibration.excess(order, target), target, delta) >= -math.log(delta)
    count = len(order) if passed.all() else int(passed.argmin())
    return float(order[count - 1]) if count else None


def betting_wealth(excess: Floats, target: float, delta: float) -> Floats:
    """For each row, the greatest log-wealth along the way. Each bet depends on the earlier documents alone."""
    count = excess.shape[1]
    seen = np.arange(2, count + 2)
    means = (0.5 - target + excess.cumsum(axis=1)) / seen
    variances = (0.25 + np.square(excess - means).cumsum(axis=1)) / seen
    before = np.pad(variances[:, :-1], ((0, 0), (1, 0)), constant_values=0.25)
    bets = np.minimum(np.sqrt(-2 * math.log(delta) / (count * before)), MAX_BET / (1 - target))
    return np.asarray(np.log1p(-bets * excess).cumsum(axis=1).max(axis=1))


def lowest_target(selection: Documents, calibration: Documents, delta: float = 0.05) -> float | None:
    """In whole percent: the last of an unbroken run of certified targets, from the loosest down."""
    lowest = None
    for target in _TARGETS.tolist():
        if certify(selection, calibration, target, delta) is not None:
            lowest = target
        elif lowest is not None:
            break
    return lowest


def documents_needed(seen: Documents, target: float, delta: float = 0.05) -> int | None:
    """Roughly how many calibration documents like these would do, or `None` if no threshold meets the target.

    It is twice what the best bet needs in hindsight, since the real bettor must learn it, and luck varies.
    """
    if not np.isfinite(seen.confidence).any():
        return None
    growth = _growth(seen.excess(_quantiles(seen), target), target).max()
    return math.ceil(-2 * math.log(delta) / growth) if growth > 0 else None


def _order(selection: Documents, target: float, delta: float, documents: int) -> Floats:
    """From where a bettor did best on the selection set, ever looser.

    A threshold that accepts too few answers could not pass even if all of them were right.
    """
    thresholds = _quantiles(selection)
    accepted = documents * (selection.confidence >= thresholds[:, None]).mean(axis=1)
    enough = accepted >= min(math.log(delta) / math.log1p(-target), accepted[-1])
    growth = _growth(selection.excess(thresholds, target), target)
    return thresholds[max(int(growth.argmax()), int(enough.argmax())) :]


def _quantiles(documents: Documents) -> Floats:
    """Strictest first. The last accepts all that may be accepted."""
    acceptable = documents.confidence[np.isfinite(documents.confidence)]
    return np.unique(np.quantile(acceptable, np.arange(THRESHOLDS) / THRESHOLDS))[::-1]


def _growth(excess: NDArray[Any], target: float) -> Floats:
    """For each row, the log-wealth per document under its best constant bet."""
    bets = _BETS * MAX_BET / (1 - target)
    return np.asarray(np.max([np.log1p(-bet * excess).mean(axis=1) for bet in bets], axis=0))
