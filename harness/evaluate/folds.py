"""Which rows each fold fits on, chooses on and tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.core.example import Split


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


def make_folds(groups: Sequence[str], splits: Sequence[Mapping[str, Split]]) -> list[Fold]:
    return [Fold([own[group] for group in groups], len(splits) == 1) for own in splits]


def reported_places(folds: Sequence[Fold]) -> tuple[list[Split], list[int]]:
    """Each row's split in the result, and the fold that scored it."""
    scored_by = {row: number for number, fold in enumerate(folds) for row in fold.reported}
    numbers = [scored_by[row] for row in range(len(scored_by))]
    return [folds[number].splits[row] for row, number in enumerate(numbers)], numbers
