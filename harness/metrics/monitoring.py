"""Whether the error among accepted answers is within a target, judged on a stream that may be looked at any time.

As in `risk`, each document gives an excess in [-target, 1 - target], and the evidence is a bettor's wealth. By Ville's
inequality each verdict is wrong with probability at most `delta`, however often it is asked for.
"""

import math

import numpy as np

from harness.metrics.outcomes import Floats

BETS = np.geomspace(0.02, 0.95, 8)
"""As shares of the most that can be staked."""
HALF_LIFE = 100
"""Half of the stake against the target is placed within so many documents, and the rest on ever later starts."""
MOST_DOCUMENTS = 20_000


def is_within(excess: Floats, target: float, delta: float) -> bool:
    return bool(len(excess) and _wealth_within(excess, target)[-1] >= -math.log(delta))


def is_beyond(excess: Floats, target: float, delta: float) -> bool:
    """Whether the error was shown to be over the target, at any time so far."""
    return bool((_wealth_beyond(excess, target) >= -math.log(delta)).any())


def further_documents(at_best: Floats, at_worst: Floats, target: float, delta: float) -> int | None:
    """How many more would bring a verdict, or `None` if that is over `MOST_DOCUMENTS`.

    They are taken to be like those so far whose excess is known, which is where its two bounds agree.
    """
    known = at_best[at_best == at_worst]
    coming = np.resize(np.random.default_rng(0).permutation(known) if len(known) else [-target], MOST_DOCUMENTS)
    within = _wealth_within(np.append(at_worst, coming), target)
    wealth = np.maximum(within, _wealth_beyond(np.append(at_best, coming), target))[len(at_best) :]
    return 1 + int(enough.argmax()) if (enough := wealth >= -math.log(delta)).any() else None


def _wealth_within(excess: Floats, target: float) -> Floats:
    """The log-wealth after each document, averaged over constant bets."""
    return _mixed(np.log1p(-BETS[:, None] / (1 - target) * excess).cumsum(axis=1))


def _wealth_beyond(excess: Floats, target: float) -> Floats:
    """Also averaged over the document at which betting starts, so that good months do not hide a bad one."""
    gains = np.log1p(BETS[:, None] / target * excess)
    totals, starts = gains.cumsum(axis=1), HALF_LIFE + np.arange(len(excess))
    stakes = np.log(HALF_LIFE / (starts * (starts + 1.0)))
    return _mixed(totals + np.logaddexp.accumulate(stakes - (totals - gains), axis=1))


def _mixed(by_bet: Floats) -> Floats:
    return np.asarray(np.logaddexp.reduce(by_bet, axis=0) - math.log(len(BETS)))
