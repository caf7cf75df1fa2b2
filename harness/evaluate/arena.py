"""Where fitted methods are tested: on their own task, on its perturbed test questions, or on another task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.core.errors import unknown_name
from harness.core.evidence import Features
from harness.core.example import Example
from harness.core.hashing import digest
from harness.core.perturbation import Perturbation
from harness.core.progress import progress_bar
from harness.data.near_duplicates import SIDE, any_alike, signature
from harness.data.perturbations import find_perturbations
from harness.evaluate.answer_set import AnswerSet, Sitting
from harness.evaluate.config import RunConfig
from harness.evaluate.folds import Fold, make_folds
from harness.evidence import Store
from harness.models import Backend


@dataclass(frozen=True)
class Arena:
    answer_set: AnswerSet
    folds: Sequence[Fold]
    """Fold for fold, those of the task that the methods were fitted on."""
    left_out: int = 0

    @classmethod
    def of(cls, answer_set: AnswerSet) -> "Arena":
        return cls(answer_set, make_folds(answer_set.groups, answer_set.sitting.splits), answer_set.sitting.left_out)


def chosen_perturbations(config: RunConfig) -> list[Perturbation]:
    known = find_perturbations(config.include_path)
    for name in config.perturb:
        if name not in (*known, "all"):
            raise unknown_name("perturbation", name, (*known, "all"))
    return [kind.parse({}, name) for name, kind in known.items() if name in config.perturb or "all" in config.perturb]


def perturbed(clean: Sitting, perturbation: Perturbation, config: RunConfig, backend: Backend) -> Sitting | str:
    """The questions that some fold tests, changed; or why none can be."""
    folds = make_folds([example.group for example in clean.task.examples], clean.splits)
    tested = [clean.task.examples[row] for row in sorted(row for fold in folds for row in fold.rows("test"))]
    changed = [perturbation.apply(example, config.seed) for example in tested if not perturbation.lacks(example)]
    if not changed:
        return f"no test question has {perturbation.lacks(tested[0])}" if tested else "the test split is empty"
    if not backend.continues_replies and any(example.opening for example in changed):
        return "this backend cannot be made to start its reply with given words"
    if perturbation.label is not None:  # the gold is another question's
        changed = [replace(example, answers=()) for example in changed]
    task = replace(clean.task, examples=changed, failures=())
    return Sitting(task, clean.labeller, clean.splits, perturbation, left_out=len(tested) - len(changed))


def transfer(source: Arena, target: Arena) -> Arena:
    """The target's test questions, without those whose image the same fold of the source was fitted on."""
    store = source.answer_set.evidence.collector.store
    seen, unseen = (_signatures(arena.answer_set.examples, store) for arena in (source, target))
    kept, tested = [], 0
    for fitted, fold in zip(source.folds, target.folds, strict=True):
        rows, known = fold.rows("test"), [*fitted.rows("train"), *fitted.rows("validation")]
        files = {source.answer_set.examples[row].media.sha256 for row in known}
        alike = any_alike(unseen[rows], np.unique(seen[known], axis=0))
        examples = target.answer_set.examples
        kept += [
            row for row, same in zip(rows, alike, strict=True) if not same and examples[row].media.sha256 not in files
        ]
        tested += len(rows)
    return replace(Arena.of(target.answer_set.take(sorted(kept))), left_out=tested - len(kept))


def _signatures(examples: Sequence[Example], store: Store) -> Features:
    """They are kept in the store, so each image is decoded for this once."""
    found = {}
    files = {example.media.sha256: example.media for example in examples}
    with progress_bar("Comparing images", len(files), "image") as bar:
        for sha256, media in files.items():
            key = digest("signature", SIDE, sha256)
            if (value := store.get(key)) is None:
                store.put(key, value := signature(media))
            found[sha256] = value
            bar.update()
    return np.array([found[example.media.sha256] for example in examples], np.float32).reshape(-1, SIDE**2)
