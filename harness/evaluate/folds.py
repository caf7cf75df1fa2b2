"""Which rows each fold fits on, chooses on and tests."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.example import Split
from harness.data import split_of


@dataclass(frozen=True)
class Fold:
    splits: Sequence[Split]
    """One per row."""
    only: bool
    """Whether it is the run's single split rather than one of several."""

    def rows(self, split: Split) -> list[int]:
        return [row for row, own in enumerate(self.splits) if own == split]

    @property
    def reported(self) -> list[int]:
        """The rows whose confidence in the result comes from this fold."""
        return list(range(len(self.splits))) if self.only else self.rows("test")


def make_folds(groups: Sequence[str], seed: int, count: int) -> list[Fold]:
    return [Fold([split_of(group, seed, fold, count) for group in groups], count == 1) for fold in range(count)]


def reported_places(folds: Sequence[Fold]) -> tuple[list[Split], list[int]]:
    """Each row's split in the result, and the fold that scored it."""
    scored_by = {row: number for number, fold in enumerate(folds) for row in fold.reported}
    numbers = [scored_by[row] for row in range(len(scored_by))]
    return [folds[number].splits[row] for row, number in enumerate(numbers)], numbers
