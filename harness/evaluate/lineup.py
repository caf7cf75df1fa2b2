"""Which methods a run compares, and in which settings."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product

from harness.core.errors import HarnessError, unknown_name
from harness.core.method import Method
from harness.core.progress import log
from harness.core.registry import find_methods
from harness.core.tuning import Tuned
from harness.evaluate.bounds import BOUNDS
from harness.evaluate.config import MethodEntry, RunConfig
from harness.models import Backend

GROUPS = ("all", "fast")
MAX_SETTINGS = 1000


@dataclass(frozen=True, eq=False)
class Entrant:
    method: Method
    by_name: bool
    """Asked for by name, so leaving it out is a failure."""


def line_up(config: RunConfig) -> list[Entrant]:
    """Those that fine-tune come last, so that the others' results are written first."""
    known = find_methods(config.include_path)
    entries = list(_entries(config, known))
    for name in sorted({*config.method_args, *config.sweep} - {entry.method for entry, _ in entries}):
        fault = f"{name} is not among --methods" if name in known else unknown_name("method", name, known)
        raise HarnessError(f"--method_args or --sweep: {fault}")
    entrants: dict[tuple[str, str], Entrant] = {}
    for entry, by_name in entries:
        for method in _settings(known[entry.method], entry, config):
            if (key := (method.name, method.model_dump_json())) not in entrants or by_name:
                entrants[key] = Entrant(method, by_name)
    return sorted(entrants.values(), key=lambda entrant: (fine_tunes(entrant.method), entrant.method.name))


def fine_tunes(method: Method) -> bool:
    return any(isinstance(need, Tuned) for need in method.needs())


def sort_out(entrants: list[Entrant], backend: Backend) -> tuple[list[Entrant], dict[str, str]]:
    """Those that the backend serves, and by name why not the others. It is an error if one was asked for by name."""
    served, refused = [], {}
    for entrant in entrants:
        method, reason = entrant.method, _refusal(entrant.method, backend)
        while reason and (reduced := method.reduced()) is not None:
            log.warning("%s runs with %s here: %s", method.name, reduced.changed_parameters(), reason)
            method, reason = reduced, _refusal(reduced, backend)
        if reason is None:
            served.append(replace(entrant, method=method))
        elif entrant.by_name:
            raise HarnessError(f"{method.name} cannot run on this backend: {reason}")
        else:
            refused[method.name] = reason
    return served, refused


def _refusal(method: Method, backend: Backend) -> str | None:
    return next(filter(None, map(backend.refusal, method.needs())), None)


def _entries(config: RunConfig, known: Mapping[str, type[Method]]) -> Iterator[tuple[MethodEntry, bool]]:
    for entry in config.methods:
        if entry.method in known:
            yield entry, True
        elif entry.method not in (*BOUNDS, *GROUPS):
            raise unknown_name("method", entry.method, (*known, *BOUNDS, *GROUPS))
        elif entry.args or entry.sweep:
            raise HarnessError(f"{entry.method} takes no parameters; name a method")
        elif entry.method in GROUPS:
            for name, method in known.items():
                if entry.method == "all" or not fine_tunes(method.parse(config.method_args.get(name, {}), name)):
                    yield MethodEntry(method=name), False


def _settings(method: type[Method], entry: MethodEntry, config: RunConfig) -> Iterator[Method]:
    fixed = config.method_args.get(method.name, {}) | entry.args
    sweep = config.sweep.get(method.name, {}) | entry.sweep
    if twice := config.sweep.get(method.name, {}).keys() & (entry.args | entry.sweep):
        raise HarnessError(f"{method.name}.{min(twice)} is swept, and also set by an entry in methods; keep one")
    if "seed" in fixed | sweep:
        raise HarnessError(f"{method.name}: the seed is the run's; set it with --seed")
    if math.prod(map(len, sweep.values())) > MAX_SETTINGS:
        raise HarnessError(f"the sweep of {method.name} is over the limit of {MAX_SETTINGS:,} settings")
    for values in product(*sweep.values()):
        yield method.parse(fixed | dict(zip(sweep, values, strict=True)) | {"seed": config.seed}, method.name)
