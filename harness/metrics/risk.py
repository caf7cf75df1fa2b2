"""Risk control: the loosest threshold at which the error among accepted answers is certified to be within a target.

Each document is one observation: (errors - target × accepted) / size, which is negative on average exactly when
the target is met. Each threshold is tested by betting (Waudby-Smith and Ramdas): unless the target is met, the wealth
reaches 1 / delta with probability at most `delta`. Thresholds are tested in a fixed sequence, up to the first failure.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.metrics.outcomes import Floats

THRESHOLDS = 100
MAX_BET = 0.99
MARGIN = 2
"""Advice asks for this many times the evidence that would just do, since luck varies."""
UNSEEN_ERRORS = 2
_TARGETS = np.arange(1, 100) / 100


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

    def thresholds(self) -> Floats:
        """Strictest first. The last accepts all that may be accepted."""
        if not (acceptable := self.confidence[np.isfinite(self.confidence)]).size:
            return acceptable
        return np.unique(np.quantile(acceptable, np.arange(THRESHOLDS) / THRESHOLDS))[::-1]

    def excess(self, thresholds: Floats, target: float) -> Floats:
        """[thresholds, documents], in [-target, 1 - target]. The thresholds go from strict to loose."""
        first, shape = np.searchsorted(-thresholds, -self.confidence), (len(thresholds) + 1, len(self))
        added = np.bincount(first * len(self) + self.document, self.wrong - target, math.prod(shape))
        return np.asarray(added.reshape(shape)[:-1].cumsum(axis=0) / self.size)


class Prospect(NamedTuple):
    """What the selection documents let one expect of the test."""

    threshold: float | None
    """The loosest that is likely to pass."""
    growth: float
    """The log-wealth that a document adds at the best threshold. The test needs log(1 / delta) in all."""


def certify(selection: Documents, calibration: Documents, target: float, delta: float = 0.05) -> float | None:
    """The threshold, or `None`. `calibration` must have had no part in fitting or selection."""
    if not len(thresholds := selection.thresholds()) or not len(calibration):
        return None
    size = max(selection.size, calibration.size)
    seen = replace(selection, size=size).excess(thresholds, target)
    start = int(_wary_growth(seen, target, size).argmax())
    excess = replace(calibration, size=size).excess(thresholds[start:], target)
    count = int(np.append(passes(excess, seen[start:], target, delta), False).argmin())
    return float(thresholds[start + count - 1]) if count else None


def passes(excess: Floats, earlier: Floats, target: float, delta: float) -> NDArray[np.bool_]:
    """For each row, whether the wealth reaches 1 / delta. `earlier` are other documents, which size the first bets.

    A bet is the one that would make this the most powerful test if the remaining documents were normal. It depends on
    earlier documents alone, so the test is valid whatever they are.
    """
    from scipy.special import ndtri

    variances = _variances(np.hstack([earlier, excess]))[:, earlier.shape[1] - 1 : -1]
    variances = variances.clip(max=target * (1 - target))  # the most that there can be at the target
    spreads = np.sqrt(variances * np.arange(excess.shape[1], 0, -1))
    progress = np.full(len(excess), delta)
    for own, spread in zip(excess.T, spreads.T, strict=True):
        level = progress.clip(1e-12, 1)  # at 1 the bet is 0
        bet = np.exp(-(ndtri(level) ** 2) / 2) / (math.sqrt(2 * math.pi) * level * spread)
        progress *= 1 - np.minimum(bet, MAX_BET / (1 - target)) * own
    return progress >= 1


def prospect(selection: Documents, documents: int, target: float, delta: float = 0.05) -> Prospect:
    """With so many calibration documents."""
    if not len(thresholds := selection.thresholds()):
        return Prospect(None, 0.0)
    wary = _wary_growth(excess := selection.excess(thresholds, target), target, selection.size)
    start = int(wary.argmax())
    count = int(np.append(documents * _growth(excess[start:], target) >= -math.log(delta), False).argmin())
    return Prospect(float(thresholds[start + count - 1]) if count else None, float(wary[start]))


def documents_needed(selection: Documents, target: float, delta: float = 0.05) -> int | None:
    """Roughly how many calibration documents like these would do, or `None` if no threshold meets the target."""
    growth = prospect(selection, 0, target, delta).growth
    return math.ceil(-MARGIN * math.log(delta) / growth) if growth > 0 else None


def lowest_target(selection: Documents, documents: int, delta: float = 0.05) -> float | None:
    """In whole percent: the first that so many calibration documents are likely to certify."""
    likely = (each for each in _TARGETS.tolist() if (documents_needed(selection, each, delta) or math.inf) <= documents)
    return next(likely, None)


def _variances(excess: Floats) -> Floats:
    """After each document: halfway between the one so far, and the one if more such errors just used up the target."""
    losses, seen = excess.clip(0), np.arange(1, excess.shape[1] + 1)
    usual_loss = np.square(losses).cumsum(axis=1) / losses.cumsum(axis=1).clip(1e-12)
    room = -excess.cumsum(axis=1).clip(max=0)
    return np.asarray(((np.square(excess).cumsum(axis=1) + room * usual_loss / 2) / seen).clip(1e-12))


def _wary_growth(excess: Floats, target: float, size: int) -> Floats:
    """With a few more errors than were seen, since the best of many thresholds has been lucky."""
    errors = min(UNSEEN_ERRORS, excess.shape[1] * size * target / 10)
    unlucky = np.pad(excess, ((0, 0), (0, UNSEEN_ERRORS)), constant_values=errors / UNSEEN_ERRORS * (1 - target) / size)
    return np.maximum(_growth(unlucky, target), _growth(excess, target) / 4)


def _growth(excess: Floats, target: float) -> Floats:
    """For each row, the log-wealth per document under a constant bet that is nearly the best."""
    bets = (-excess.mean(axis=1) / np.square(excess).mean(axis=1).clip(1e-12)).clip(0, MAX_BET / (1 - target))
    return np.asarray(np.max([np.log1p(-share * bets[:, None] * excess).mean(axis=1) for share in (1, 0.7)], axis=0))
