"""Groups, their splits, and which of them a limit keeps. Nothing here depends on row order."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from harness.core.errors import HarnessError
from harness.core.example import Split
from harness.core.hashing import unit_hash

_SHARES: dict[Split, int] = {"train": 3, "test": 1, "validation": 1}

Sizes = Mapping[str, int]
"""The number of questions, by group."""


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


def take_groups(sizes: Sizes, limit: int | None, seed: int, strata: Mapping[str, Sizes] | None = None) -> list[str]:
    """The longest start of one fixed order that holds at most `limit` questions, but at least one group.

    `strata` counts each group's questions by their `stratify_by` value, which the order then covers evenly.
    """
    taken: list[str] = []
    questions = 0
    for group in _evenly(strata, seed) if strata and len(strata) > 1 else _in_proportion(sizes, seed):
        questions += sizes[group]
        if taken and limit is not None and questions > limit:
            break
        taken.append(group)
    return taken


def _in_proportion(sizes: Sizes, seed: int) -> list[str]:
    """A seeded order in which the next group is always from the split that is furthest behind its share."""
    counts: dict[Split, int] = defaultdict(int)
    turns = {}
    for group in _shuffled(sizes, seed):
        split = split_of(group, seed)
        turns[group] = (counts[split] / _SHARES[split], list(_SHARES).index(split))
        counts[split] += sizes[group]
    return sorted(turns, key=turns.__getitem__)


def _evenly(strata: Mapping[str, Sizes], seed: int) -> Iterator[str]:
    """A seeded order in which the next group is always from the stratum that has the fewest questions so far.

    It is from the split that is furthest behind its share, in that stratum and in all of them together.
    """
    queues = {stratum: _by_split(sizes, seed) for stratum, sizes in strata.items()}
    untaken: dict[str, dict[str, int]] = defaultdict(dict)
    for stratum, sizes in strata.items():
        for group, size in sizes.items():
            untaken[group][stratum] = size
    counts: dict[str, Counter[Split]] = defaultdict(Counter)
    overall: Counter[Split] = Counter()
    turns = [(0, place, stratum) for place, stratum in enumerate(_shuffled(strata, seed))]
    while turns:
        questions, place, stratum = heapq.heappop(turns)
        if questions == counts[stratum].total():  # or else another stratum's group has added to it since
            if not (splits := [split for split, queue in queues[stratum].items() if queue]):
                continue
            split = _furthest_behind(splits, counts[stratum] + overall)
            if (group := queues[stratum][split].pop()) in untaken:
                for value, size in untaken.pop(group).items():
                    counts[value][split] += size
                    overall[split] += size
                yield group
        heapq.heappush(turns, (counts[stratum].total(), place, stratum))


def _by_split(groups: Iterable[str], seed: int) -> dict[Split, list[str]]:
    queues: dict[Split, list[str]] = {split: [] for split in _SHARES}
    for group in _shuffled(groups, seed):
        queues[split_of(group, seed)].append(group)
    return queues


def _furthest_behind(splits: Iterable[Split], counts: Counter[Split]) -> Split:
    return min(splits, key=lambda split: counts[split] * sum(_SHARES.values()) - _SHARES[split] * counts.total())


def _shuffled(names: Iterable[str], seed: int) -> list[str]:
    return sorted(names, key=lambda name: (unit_hash("order", seed, name), name))
