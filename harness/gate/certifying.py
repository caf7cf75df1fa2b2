"""From scored answers to thresholds, or to the reason why there are none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.core.errors import HarnessError
from harness.core.method import Scores
from harness.core.progress import log
from harness.gate.record import Tally
from harness.metrics.risk import Documents, certify, documents_needed, lowest_target

RISK = 0.05


class NotCertifiedError(HarnessError):
    """The data cannot certify the target, so no gate is written."""

    def __init__(self, message: str, lowest: float | None, more_documents: int | None) -> None:
        super().__init__(message)
        self.lowest, self.more_documents = lowest, more_documents


@dataclass(frozen=True)
class Scored:
    """The selection and calibration answers, one entry each."""

    confidence: Scores
    wrong: NDArray[np.bool_]
    document: NDArray[np.intp]
    """Its place in the seeded order of all documents."""
    field: NDArray[np.str_]
    calibrates: NDArray[np.bool_]

    def documents(self, rows: NDArray[np.bool_], among: NDArray[np.bool_]) -> Documents:
        """`among` are the rows that the certificate covers, and `rows` the part of them that is wanted."""
        size = int(np.bincount(self.document[among]).max(initial=1))
        rows = rows & among
        return Documents(
            self.confidence[rows], self.wrong[rows], np.unique(self.document[rows], return_inverse=True)[1], size
        )

    def tally(self, field: str, threshold: float | None) -> Tally:
        rows = self.calibrates & (self.field == field)
        accepted = rows & (self.confidence >= (math.inf if threshold is None else threshold))
        return Tally(answers=int(rows.sum()), accepted=int(accepted.sum()), errors=int((accepted & self.wrong).sum()))


@dataclass(frozen=True)
class Aim:
    max_error: float
    per_field: bool
    calibration_share: float


def find_thresholds(scored: Scored, fields: Sequence[str], aim: Aim) -> dict[str, float | None]:
    """Fields that are certified on their own share the risk, so that all their claims hold together."""
    parts = [[field] for field in fields] if aim.per_field else [list(fields)]
    thresholds: dict[str, float | None] = {}
    refusals = []
    for part in parts:
        among, risk = np.isin(scored.field, part), RISK / len(parts)
        selection, calibration = (scored.documents(rows, among) for rows in (~scored.calibrates, scored.calibrates))
        thresholds |= dict.fromkeys(part, threshold := certify(selection, calibration, aim.max_error, risk))
        if threshold is None:
            lowest = lowest_target(selection, calibration, risk)
            needed = documents_needed(scored.documents(among, among), aim.max_error, risk)
            refusals.append(_refusal(f" for {part[0]}" if aim.per_field else "", len(calibration), lowest, needed, aim))
    if len(refusals) == len(parts):
        raise min(refusals, key=lambda refusal: refusal.lowest or 1)
    for refusal in refusals:
        log.warning("%s. All its answers go to review", refusal)
    return thresholds


def _refusal(scope: str, documents: int, lowest: float | None, needed: int | None, aim: Aim) -> NotCertifiedError:
    more = None if needed is None else _roughly(max(needed - documents, documents / 4, 1) / aim.calibration_share)
    reach = "no rate at all can be" if lowest is None else f"the lowest rate that can is {100 * lowest:g}%"
    remedy = (
        "even the surest answers are wrong more often than that, so it needs a better model, not more labels"
        if more is None
        else f"it needs about {more:,} more labelled documents"
    )
    target = f"an error of at most {100 * aim.max_error:g}%{scope}"
    return NotCertifiedError(
        f"{target} cannot be certified on {documents:,} calibration documents ({reach}); {remedy}", lowest, more
    )


def _roughly(count: float) -> int:
    """Rounded up to two digits."""
    step = 10 ** max(len(str(int(count))) - 2, 0)
    return int(math.ceil(count / step) * step)
