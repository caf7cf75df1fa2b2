"""Groups, their splits, and which of them a limit keeps. Nothing here depends on row order."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from harness.core.errors import HarnessError
from harness.core.example import Split
from harness.core.hashing import derive_seed, unit_hash

_SHARES: dict[Split, int] = {"train": 3, "test": 1, "validation": 1}

Sizes = Mapping[str, int]
"""The number of questions, by group."""


def split_of(group: str, seed: int) -> Split:
    """A group's place in the single 6:2:2 split, whatever the other groups are."""
    fifth = int(unit_hash("split", seed, group) * 5)
    return "test" if fifth == 0 else "validation" if fifth == 1 else "train"


def assign_splits(groups: Sequence[str], seed: int, folds: int = 1) -> list[dict[str, Split]]:
    """For each fold, the split of each group. `groups` has an entry per question.

    The folds' test splits are as even as whole groups allow, and a quarter of the rest is for validation.
    A few groups are split in that way too if `split_of` would leave a split empty.
    """
    sizes = Counter(groups)
    if folds == 1:
        single = {group: split_of(group, seed) for group in sizes}
        return [single if len(set(single.values())) == 3 or len(sizes) < 3 else _balanced(sizes, seed, 5)[0]]
    if 0 < len(sizes) < folds:
        raise HarnessError(
            f"--folds {folds} needs as many groups of questions, and there are {len(sizes)}; "
            "lower it, raise --limit or change --group_by"
        )
    return _balanced(sizes, seed, folds)


def _balanced(sizes: Sizes, seed: int, folds: int) -> list[dict[str, Split]]:
    found: list[dict[str, Split]] = []
    for fold, test in enumerate(_deal(sizes, folds, seed)):
        rest = {group: size for group, size in sizes.items() if group not in test}
        quarters = [part for part in _deal(rest, 4, derive_seed(seed, fold)) if part] or [{}]
        validation = min(quarters, key=lambda part: abs(4 * sum(part.values()) - sum(rest.values())))
        found.append(
            {group: "test" if group in test else "validation" if group in validation else "train" for group in sizes}
        )
    return found


def _deal(sizes: Sizes, count: int, seed: int) -> list[dict[str, int]]:
    """Each group goes to the smallest part so far: large ones first, and those of a like size in a seeded order."""
    parts: list[dict[str, int]] = [{} for _ in range(count)]
    totals = [0] * count
    for group in sorted(sizes, key=lambda group: (-sizes[group].bit_length(), unit_hash("folds", seed, group))):
        smallest = totals.index(min(totals))
        parts[smallest][group] = sizes[group]
        totals[smallest] += sizes[group]
    return parts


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
