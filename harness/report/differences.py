"""Paired differences over several tables, resampled alike for the leaderboard, `harness compare` and the claims."""

from collections.abc import Iterable

from harness.core.hashing import derive_seed
from harness.metrics import Interval
from harness.report.ranking import Ranking

FLOOR = "the floor"
"""The name of a further row: the better of always answering and always abstaining, on each table."""


def seed_in_mean(ranking: Ranking) -> int:
    """Tables on the same groups draw the same resamples, as two models' do. Others draw independent ones."""
    return derive_seed(_tested_groups(ranking))


def count_groups(rankings: Iterable[Ranking]) -> int:
    """Tables on the same groups count once."""
    return sum(map(len, set(map(_tested_groups, rankings))))


def is_ahead(gap: Interval) -> bool:
    return gap.low is not None and gap.low > 0


def is_behind(gap: Interval) -> bool:
    return gap.high is not None and gap.high < 0


def is_beyond_chance(gap: Interval) -> bool:
    return is_ahead(gap) or is_behind(gap)


def _tested_groups(ranking: Ranking) -> tuple[str, ...]:
    return tuple(sorted(set(map(str, ranking.rows[0].outcomes.groups))))
