"""What a kind of evidence costs. It is measured when the evidence is collected, and stored beside it."""

from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

from harness.core.evidence import Need

TIMED_QUESTIONS = 6


class Measurement(TypedDict):
    """For one question alone, once its greedy answer is written."""

    seconds: float
    hardware: str
    flops: NotRequired[int]
    peak_bytes: NotRequired[int]


@dataclass(frozen=True)
class CostOf(Need[Measurement]):
    """It is asked for only together with `need`."""

    need: Need[Any]
    kind = "cost"
    about_answer = False

    def identity(self) -> dict[str, object]:
        """One adapter costs what another does."""
        return {"kind": self.kind, "version": self.version, "of": self.need.identity() | {"adapter": None}}


def subject(need: Need[Any]) -> Need[Any]:
    """The need itself, or the one whose cost it is."""
    return need.need if isinstance(need, CostOf) else need
