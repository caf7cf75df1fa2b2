"""Distribution shifts: what was fitted on a clean task is tested on its perturbed questions, or on another task."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from harness.core.calls import Features
from harness.core.errors import unknown_name
from harness.core.example import Example
from harness.core.hashing import digest
from harness.core.perturbation import Perturbation
from harness.core.progress import progress_bar
from harness.data.near_duplicates import SIDE, any_alike, signature
from harness.data.perturbations import find_perturbations
from harness.evaluate.config import RunConfig
from harness.evaluate.dataset import EvalSet, TaskVariant
from harness.evidence import Store
from harness.models import Backend


def chosen_perturbations(config: RunConfig) -> list[Perturbation]:
    known = find_perturbations(config.include_path)
    for name in config.perturb:
        if name not in (*known, "all"):
            raise unknown_name("perturbation", name, (*known, "all"))
    return [kind.parse({}, name) for name, kind in known.items() if name in config.perturb or "all" in config.perturb]


def perturbed(clean: TaskVariant, perturbation: Perturbation, seed: int, backend: Backend) -> TaskVariant | str:
    """The questions that some fold tests, changed; or why none can be."""
    groups = clean.in_some_fold("test")
    tested = [example for example in clean.task.examples if example.group in groups]
    changed = [perturbation.apply(example, seed) for example in tested if not perturbation.lacks(example)]
    if not changed:
        return f"no test question has {perturbation.lacks(tested[0])}" if tested else "the test split is empty"
    if not backend.continues_replies and any(example.opening for example in changed):
        return "this backend cannot be made to start its reply with given words"
    if perturbation.label is not None:  # the gold is another question's
        changed = [replace(example, answers=()) for example in changed]
    task = replace(clean.task, examples=changed, failures=())
    return replace(clean, task=task, perturbation=perturbation, left_out=len(tested) - len(changed))


def transfer(source: EvalSet, target: EvalSet) -> EvalSet:
    """The target's test questions, without those whose image the same fold of the source was fitted on."""
    seen, unseen = (_signatures(each.examples, source.collector.store) for each in (source, target))
    kept, tested = [], 0
    for fold in range(len(source.variant.splits)):
        rows, known = target.rows(fold, "test"), source.rows(fold, "train", "validation")
        files = {source.examples[row].media.sha256 for row in known}
        alike = any_alike(unseen[rows], np.unique(seen[known], axis=0))
        copies = alike | np.array([target.examples[row].media.sha256 in files for row in rows], bool)
        kept += [row for row, copy in zip(rows, copies, strict=True) if not copy]
        tested += len(rows)
    return replace(target.take(sorted(kept)), variant=replace(target.variant, left_out=tested - len(kept)))


def _signatures(examples: Sequence[Example], store: Store) -> Features:
    """They are kept in the store, so each image is decoded for this once."""
    found = {}
    files = {example.media.sha256: example.media for example in examples}
    with progress_bar("Comparing images", len(files), "image") as bar:
        for sha256, media in files.items():
            if (entry := store.get(key := digest("signature", SIDE, sha256))) is None:
                store.put(key, entry := {"features": signature(media).astype(np.float32)})
            found[sha256] = entry["features"]
            bar.update()
    return np.array([found[example.media.sha256] for example in examples], np.float32).reshape(-1, SIDE**2)
