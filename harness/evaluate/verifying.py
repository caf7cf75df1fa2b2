"""`harness verify`: computes stored results again from a bundle, and says whether they are the same."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from itertools import starmap
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

from tabulate import tabulate

from harness.core.errors import HarnessError
from harness.core.files import as_paths, default_cache_dir
from harness.core.result import TRAIN_SIZE, Result, TaskDescription
from harness.evaluate.bundle import task_names
from harness.evaluate.bundle_file import BundleFile, bundles_in
from harness.evaluate.config import RunConfig
from harness.evaluate.finished import Run
from harness.evaluate.fit import BOUNDS
from harness.evaluate.protocol import evaluate
from harness.metrics import estimate
from harness.report.choosing import Chosen
from harness.report.escaping import for_terminal
from harness.report.loading import outcomes_of
from harness.report.ranking import conditions_of, method_name, table_titles

TOLERANCE = 1e-4
"""For confidences and metrics, since processors round in different ways."""
NO_TABLE = "the table is in no bundle"
_UNCHECKED = {"format", "created", "cost", "versions", "identity", "fingerprints"}
"""The last two are what it is matched by."""


class Recomputed(NamedTuple):
    table: str
    method: str
    outcome: Literal["same", "differs", "not covered"]
    detail: str = ""


def verify(
    results: Iterable[Result], bundle: Path | str, *, include_path: Iterable[Path | str] = (), **chosen: Any
) -> list[Recomputed]:
    """A verdict on each result. `bundle` may be a folder of them, and `chosen` takes `methods` and `tasks`."""
    asked, folders = Chosen.parse(chosen, "verify").among(results), as_paths(include_path)
    found: dict[int, Recomputed] = {}
    for path in bundles_in(str(bundle), default_cache_dir()):
        settled = {key for key, each in found.items() if each.outcome != "not covered"}
        found |= _on_bundle([each for each in asked if id(each) not in settled], path, folders)
    if not found:
        raise HarnessError(f"none of these results is on the answers that {bundle} holds")
    return [found.get(id(each)) or Recomputed(*_names(each), "not covered", NO_TABLE) for each in asked]


def passes(verdicts: Sequence[Recomputed], *, strict: bool) -> bool:
    """Nothing may differ, and some method's row must have been computed again. If `strict`, every row must."""
    outcomes = {each.outcome for each in verdicts if each.outcome != "same" or each.method not in BOUNDS}
    return outcomes == {"same"} or (outcomes == {"same", "not covered"} and not strict)


def describe_verdicts(verdicts: Sequence[Recomputed]) -> str:
    counts = Counter(each.outcome for each in verdicts)
    shown = [map(for_terminal, each) for each in verdicts if each.detail != NO_TABLE]
    elsewhere = f" (for {count:,} of them, {NO_TABLE})" if (count := len(verdicts) - len(shown)) else ""
    totals = f"{counts['same']:,} the same, {counts['differs']:,} different, {counts['not covered']:,} not covered"
    return f"{tabulate(shown, ['Table', 'Method', 'Outcome', ''])}\n\n{totals}{elsewhere}."


def _on_bundle(results: Sequence[Result], path: Path, include_path: list[Path]) -> dict[int, Recomputed]:
    """By the `id` of each result on one of its tables. Tasks run alone unless the bundle crosses them."""
    file, found = BundleFile(path), dict[int, Recomputed]()
    names = sorted(task_names(file).values())
    crosses = file.manifest["config"].get("cross") and any(
        each.identity.fitted_on != each.identity.task for each in results
    )
    for tasks in (
        [names] if crosses else ([name] for name in names if any(each.identity.task == name for each in results))
    ):
        flags = {"bundle": path, "tasks": tasks, "include_path": include_path}
        tables = {conditions_of(each) for each in _computed(flags, []).results}
        if stored := [each for each in results if conditions_of(each) in tables]:
            found |= _verdicts(stored, flags)
    return found


def _verdicts(stored: Sequence[Result], flags: Mapping[str, Any]) -> dict[int, Recomputed]:
    """If the methods cannot run together, each runs alone, so that one's fault does not hide the others' verdicts."""
    try:
        again = _computed(flags, stored)
    except HarnessError as error:
        if len(names := {*map(method_name, stored)}) == 1:
            return {id(each): Recomputed(*_names(each), "not covered", str(error)) for each in stored}
        parts = (_verdicts([each for each in stored if method_name(each) == name], flags) for name in sorted(names))
        return {key: verdict for part in parts for key, verdict in part.items()}
    return {id(each): _verdict(each, again) for each in stored}


def _computed(flags: Mapping[str, Any], results: Sequence[Result]) -> Run:
    """Of what a result says about itself, only its method's settings are used."""
    entries = {"": {"method": "always_answer"}}
    for result in results:
        name, config = result.identity.method, result.config
        own = {key: config.get(flag, {}).get(name, {}) for key, flag in (("args", "method_args"), ("sweep", "sweep"))}
        entries[json.dumps([name, own], sort_keys=True)] = {"method": name, **own}
    sizes = [size for result in results for size in result.config.get(TRAIN_SIZE, ())]
    with TemporaryDirectory() as folder:
        methods = {"methods": [*entries.values()], TRAIN_SIZE: sizes}
        return evaluate(RunConfig.parse({**flags, **methods, "output_path": folder}, "verify"))


def _names(result: Result) -> tuple[str, str]:
    return table_titles([result])[0], method_name(result)


def _verdict(stored: Result, again: Run) -> Recomputed:
    if twin := next((each for each in again.results if each.identity == stored.identity), None):
        difference = _difference(stored, twin)
        return Recomputed(*_names(stored), "differs" if difference else "same", difference)
    if reason := next((each.reason for each in again.skipped if each.method == stored.identity.method), None):
        return Recomputed(*_names(stored), "not covered", reason)
    return Recomputed(*_names(stored), "differs", "the method's parameters have changed")


def _difference(stored: Result, computed: Result) -> str:
    """The first that there is. Nearly equal confidences could be in another order, so they are scored too."""
    if stored.created and computed.created and stored.created > computed.created + timedelta(days=1):
        return "its date is in the future"
    if stored.format < 4 and stored.about == TaskDescription():  # it was not recorded then
        computed = computed.model_copy(update={"about": stored.about})
    own, theirs = map(_checked, (stored, computed))
    if (found := _unequal(own, theirs, "")) or stored.questions.confidence == computed.questions.confidence:
        return found
    scored = estimate(outcomes_of(stored), stored.identity.seed)
    return _unequal(scored, {name: computed.metrics[name] for name in scored}, "by its own confidences, ")


def _checked(result: Result) -> dict[str, Any]:
    """Without the folders in which plugins were found."""
    fields = result.model_dump(mode="json", exclude=_UNCHECKED)
    fields["config"].pop("include_path", None)
    return {"metrics": fields.pop("metrics"), **fields, "labels": result.cost and result.cost.labels}


def _unequal(stored: Any, computed: Any, place: str) -> str:
    if stored == computed:
        return ""
    if isinstance(stored, dict) and isinstance(computed, dict):
        parts = ((stored.get(key), computed.get(key), f"{place}{key}.") for key in stored | computed)
    elif isinstance(stored, list | tuple) and isinstance(computed, list | tuple) and len(stored) == len(computed):
        parts = ((one, other, place) for one, other in zip(stored, computed, strict=True))
    elif isinstance(stored, float) and isinstance(computed, float) and abs(stored - computed) <= TOLERANCE:
        return ""
    else:
        return f"{place.removesuffix('.')} is stored as {stored!r:.30}, and comes out as {computed!r:.30}"
    return next(filter(None, starmap(_unequal, parts)), "")
