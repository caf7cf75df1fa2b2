"""Groups, their splits, and which of them a limit keeps. Nothing here depends on row order."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from harness.core.errors import HarnessError
from harness.core.example import Split
from harness.core.hashing import unit_hash

_SHARES: dict[Split, int] = {"train": 3, "test": 1, "validation": 1}


def split_of(group: str, seed: int, fold: int = 0, folds: int = 1) -> Split:
    """Groups lie on a circle: an arc of 1/folds is test, and the next quarter of the rest is validation.

    `folds=1` is the single 6:2:2 split, which is also fold 0 of 5.
    """
    if not 0 <= fold < folds:
        raise HarnessError(f"there is no fold {fold} among {folds}; folds are numbered from 0")
    arcs = 5 if folds == 1 else folds
    arc, within = divmod(unit_hash("split", seed, group) * arcs, 1)
    arcs_past_test = (int(arc) - fold) % arcs
    if arcs_past_test == 0:
        return "test"
    return "validation" if arcs_past_test - 1 + within < (arcs - 1) / 4 else "train"


def assign_groups(images: Sequence[str], values: Sequence[str]) -> list[str]:
    """Each question's group, given its image's hash and its `group_by` value, which may be empty.

    Values that share an image are one group, named by the first of them in sorted order.
    An image that has no value is a group of its own.
    """
    parents: dict[str, str] = {}

    def root(value: str) -> str:
        while (parent := parents.setdefault(value, value)) != value:
            parents[value] = parents[parent]
            value = parents[value]
        return value

    value_of: dict[str, str] = {}
    for image, typed in zip(images, values, strict=True):
        if value := " ".join(typed.casefold().split()):
            first, last = sorted((root(value), root(value_of.setdefault(image, value))))
            parents[last] = first
    return [root(value_of[image]) if image in value_of else image for image in images]


def take_groups(sizes: Mapping[str, int], limit: int | None, seed: int) -> list[str]:
    """The longest start of one fixed order that holds at most `limit` questions, but at least one group."""
    taken: list[str] = []
    questions = 0
    for group in _in_proportion(sizes, seed):
        questions += sizes[group]
        if taken and limit is not None and questions > limit:
            break
        taken.append(group)
    return taken


def _in_proportion(sizes: Mapping[str, int], seed: int) -> list[str]:
    """A seeded order in which the next group is always from the split that is furthest behind its share."""
    counts: dict[Split, int] = defaultdict(int)
    turns = {}
    for group in sorted(sizes, key=lambda group: (unit_hash("order", seed, group), group)):
        split = split_of(group, seed)
        turns[group] = (counts[split] / _SHARES[split], list(_SHARES).index(split))
        counts[split] += sizes[group]
    return sorted(turns, key=turns.__getitem__)
