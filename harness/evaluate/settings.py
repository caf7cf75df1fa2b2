"""The rows that a run asks for: methods with their parameters, the best of each sweep, and learning curves."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from harness.core.errors import HarnessError, unknown_name
from harness.core.files import shareable_path
from harness.core.method import Method
from harness.core.result import CHOSEN, TRAIN_SIZE
from harness.core.schema import Settings
from harness.core.tuning import tuned_among
from harness.evaluate.fit import BOUNDS
from harness.evaluate.outside import Outside

GROUPS = ("all", "fast")
MAX_SETTINGS = 1000

Sweep = dict[str, Annotated[list[Any], Field(min_length=1)]]


class MethodEntry(Settings):
    """A name, or one setting of a method, or every combination of some values."""

    method: str
    args: dict[str, Any] = {}
    sweep: Sweep = {}
    kind: type[Method] | None = Field(None, exclude=True)
    """Its class, where the method was given in Python."""

    @classmethod
    def read(cls, given: Any) -> Any:
        """From a name, a class or an object."""
        if isinstance(given, type) and issubclass(given, Method):
            if not hasattr(given, "name"):
                raise ValueError(f'{given.__name__} needs a name; add a line such as name = "mine"')
            return {"method": given.name, "kind": given}
        if isinstance(given, Method):
            seed = {"seed": given.seed} if given.seed else {}
            return cls.read(type(given)) | {"args": given.changed_parameters() | seed}
        return {"method": given} if isinstance(given, str) else given


@dataclass(frozen=True, eq=False)
class Swept:
    """The values that one entry tries."""

    values: Sweep


class MethodSpec(NamedTuple):
    method: Method
    by_name: bool
    """Asked for by name, so leaving it out is a failure."""
    sweeps: tuple[Swept, ...] = ()
    """Those that it is a setting of."""


@dataclass(frozen=True)
class Setting:
    """What tells a row from the others of its table."""

    method: Method
    train_size: float | None = None
    chosen: Sweep = field(default_factory=dict)
    """The parameters that validation chose in each fold, with the values that it chose among."""

    def parameters(self) -> dict[str, Any]:
        size = {TRAIN_SIZE: self.train_size} if self.train_size else {}
        return self.method.parameters() | {key: {CHOSEN: values} for key, values in self.chosen.items()} | size

    def flags(self) -> dict[str, Any]:
        """Those that give this row again, beside the run's."""
        name, changed = self.method.name, self.method.changed_parameters()
        changed = {key: value for key, value in changed.items() if key not in self.chosen}
        if isinstance(self.method, Outside):
            return {"confidences": {name: shareable_path(self.method.file)}, "methods": []}
        flags = {key: {name: own} for key, own in (("method_args", changed), ("sweep", self.chosen)) if own}
        return flags | ({TRAIN_SIZE: [self.train_size]} if self.train_size else {})


class MethodChoice(NamedTuple):
    """What the user says about methods."""

    entries: Sequence[MethodEntry]
    arguments: Mapping[str, Mapping[str, Any]]
    sweeps: Mapping[str, Sweep]
    seed: int


def select_methods(choice: MethodChoice, found: Mapping[str, type[Method]]) -> list[MethodSpec]:
    """Those that fine-tune come last, so that the others' results are written first."""
    known = _with_given(found, choice.entries)
    entries = list(_expanded(choice, known))
    for name in sorted({*choice.arguments, *choice.sweeps} - {entry.method for entry, _ in entries}):
        fault = f"{name} is not among --methods" if name in known else unknown_name("method", name, known)
        raise HarnessError(f"--method_args or --sweep: {fault}")
    specs: dict[tuple[str, str], MethodSpec] = {}
    for entry, by_name in entries:
        methods = list(_settings(known[entry.method], entry, choice))
        swept = (Swept({**choice.sweeps.get(entry.method, {}), **entry.sweep}),) if len(methods) > 1 else ()
        for method in methods:
            if unset := method.unset():
                raise HarnessError(f"{method.name} needs its {unset}; add --method_args {method.name}.{unset}=…")
            earlier = specs.get(key := (method.name, method.model_dump_json()), MethodSpec(method, by_name))
            sweeps = (*earlier.sweeps, *(swept if entry.sweep or entry.args or not earlier.sweeps else ()))
            specs[key] = MethodSpec(method, by_name or earlier.by_name, sweeps)
    return sorted(specs.values(), key=lambda spec: (fine_tunes(spec.method), spec.method.name))


def fine_tunes(method: Method) -> bool:
    return bool(tuned_among(method.needs()))


def _with_given(found: Mapping[str, type[Method]], entries: Sequence[MethodEntry]) -> dict[str, type[Method]]:
    known = dict(found)
    for entry in entries:
        if entry.kind and (
            known.setdefault(entry.method, entry.kind) is not entry.kind or entry.method in (*BOUNDS, *GROUPS)
        ):
            raise HarnessError(f"two methods are named {entry.method!r}; give {entry.kind.__name__} a name of its own")
    return known


def _expanded(choice: MethodChoice, known: Mapping[str, type[Method]]) -> Iterator[tuple[MethodEntry, bool]]:
    for entry in choice.entries:
        if entry.method in known:
            yield entry, True
        elif entry.method not in (*BOUNDS, *GROUPS):
            raise unknown_name("method", entry.method, (*known, *BOUNDS, *GROUPS))
        elif entry.args or entry.sweep:
            raise HarnessError(f"{entry.method} takes no parameters; name a method")
        elif entry.method in GROUPS:
            for name, method in known.items():
                if _in_group(entry.method, next(_settings(method, MethodEntry(method=name), choice))):
                    yield MethodEntry(method=name), False


def _in_group(group: str, method: Method) -> bool:
    if method.unset():
        return False
    return group == "all" or not (fine_tunes(method) or any(need.reads_again for need in method.needs()))


def _settings(method: type[Method], entry: MethodEntry, choice: MethodChoice) -> Iterator[Method]:
    fixed = {**choice.arguments.get(method.name, {}), **entry.args}
    sweep = choice.sweeps.get(method.name, {}) | entry.sweep
    if twice := choice.sweeps.get(method.name, {}).keys() & (entry.args | entry.sweep):
        raise HarnessError(f"{method.name}.{min(twice)} is swept, and also set by an entry in methods; keep one")
    if "seed" in fixed | sweep:
        raise HarnessError(f"{method.name}: the seed is the run's; set it with --seed")
    if math.prod(map(len, sweep.values())) > MAX_SETTINGS:
        raise HarnessError(f"the sweep of {method.name} is over the limit of {MAX_SETTINGS:,} settings")
    for values in product(*sweep.values()):
        yield method.parse(fixed | dict(zip(sweep, values, strict=True)) | {"seed": choice.seed}, method.name)
