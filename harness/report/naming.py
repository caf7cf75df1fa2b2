"""Names for tables and rows that say just enough to tell them apart."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from harness.core.result import Result


def table_titles(results: Sequence[Result]) -> list[str]:
    """A title for each table, given one result from each."""
    titles = [_title(result) for result in results]
    settings = [
        _flatten(result.identity.model_settings) | _flatten({"task": result.identity.task_settings})
        for result in results
    ]
    titles = _tell_apart(titles, settings)
    return _number_twins(_tell_apart(titles, [_short_fingerprints(result) for result in results]))


def row_names(results: Sequence[Result]) -> list[str]:
    """Each method's name, with the parameters that were changed or in which it differs from its namesakes."""
    names = [method_name(result) for result in results]
    return _number_twins(_tell_apart(names, [_flatten(result.identity.parameters) for result in results]))


def method_name(result: Result) -> str:
    method = result.identity.method
    changed = _flatten(result.config.get("method_args", {}).get(method, {}))
    return f"{method} ({', '.join(f'{key}={value}' for key, value in sorted(changed.items()))})" if changed else method


def _title(result: Result) -> str:
    identity = result.identity
    parts = [f"{identity.task}{' (synthetic)' if result.synthetic else ''}", identity.model]
    if identity.fitted_on != identity.task:
        parts.append(f"fitted on {identity.fitted_on}")
    if identity.perturbation is not None:
        parts.append(f"perturbed by {identity.perturbation}")
    if identity.folds > 1:
        parts.append(f"{identity.folds} folds")
    if identity.group_by is not None:
        parts.append(f"grouped by {identity.group_by}")
    if identity.limit is not None:
        parts.append(f"limit {identity.limit}")
    return ", ".join([*parts, f"seed {identity.seed}"])


def _short_fingerprints(result: Result) -> dict[str, str]:
    return {name: fingerprint[:8] for name, fingerprint in result.fingerprints}


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return flat


def _tell_apart(names: list[str], details: list[dict[str, str]]) -> list[str]:
    """Adds to equal names the details on which they disagree."""
    told = list(names)
    for twins in _positions(names):
        keys = sorted({key for at in twins for key in details[at]})
        telling = [key for key in keys if len({details[at].get(key) for at in twins}) > 1]
        for at in twins:
            if shown := [f"{key}={details[at][key]}" for key in telling if key in details[at]]:
                told[at] += f" ({', '.join(shown)})"
    return told


def _number_twins(names: list[str]) -> list[str]:
    """The last resort, as for one run repeated into two folders with other library versions."""
    numbered = list(names)
    for twins in _positions(names):
        for number, at in enumerate(twins[1:], start=2):
            numbered[at] += f" #{number}"
    return numbered


def _positions(names: list[str]) -> list[list[int]]:
    positions = defaultdict(list)
    for at, name in enumerate(names):
        positions[name].append(at)
    return list(positions.values())
