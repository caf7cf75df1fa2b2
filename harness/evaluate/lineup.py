"""Which methods a run compares."""

from dataclasses import dataclass

from harness.core.errors import HarnessError, unknown_name
from harness.core.method import Method
from harness.core.registry import find_methods
from harness.evaluate.bounds import BOUNDS
from harness.evaluate.config import RunConfig
from harness.models import Backend


@dataclass(frozen=True, eq=False)
class Entrant:
    method: Method
    by_name: bool
    """Asked for by name, so leaving it out is a failure."""


def line_up(config: RunConfig) -> list[Entrant]:
    known = find_methods(config.include_path)
    for name in config.methods:
        if name not in (*known, *BOUNDS, "all"):
            raise unknown_name("method", name, (*known, *BOUNDS, "all"))
    return [
        Entrant(method.parse({"seed": config.seed}, name), by_name=name in config.methods)
        for name, method in known.items()
        if name in config.methods or "all" in config.methods
    ]


def refusals(entrants: list[Entrant], backend: Backend) -> dict[Entrant, str]:
    """Why the backend cannot serve some of the methods. It is an error if one was asked for by name."""
    refused = {}
    for entrant in entrants:
        if reason := next(filter(None, map(backend.refusal, entrant.method.needs())), None):
            if entrant.by_name:
                raise HarnessError(f"{entrant.method.name} cannot run on this backend: {reason}")
            refused[entrant] = reason
    return refused
