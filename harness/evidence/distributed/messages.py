"""What a worker says to the driver. It waits for each answer, so nothing piles up between them."""

from dataclasses import dataclass

from harness.core.errors import HarnessError
from harness.models import Outcome


@dataclass(frozen=True)
class Begin:
    shard: int


@dataclass(frozen=True)
class Borrow:
    """Answered with the shard's next visits, or with none."""

    shard: int


@dataclass(frozen=True)
class Report:
    shard: int
    outcomes: list[Outcome]


Message = Begin | Borrow | Report | HarnessError
