"""What a gate sets out to certify, chosen on the selection answers, and the thresholds that calibration then gives."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.core.method import Scores
from harness.core.schema import Settings
from harness.metrics.risk import Documents, Prospect, certify, prospect

DELTA = 0.05
"""δ: the chance that any claim of a certificate is false."""
HOPEFUL = 0.5
"""A claim is tested if it is expected to get this share of the evidence that it needs."""
CLEARLY = 1.05

Rows = NDArray[np.bool_]


@dataclass(frozen=True)
class ScoredAnswers:
    """Answers on documents that the method was not fitted on, one entry each."""

    confidence: Scores
    wrong: Rows
    group: NDArray[np.intp]
    """Its place in the seeded order of all groups. A group is a document, unless the data says otherwise."""
    file: NDArray[np.intp]
    field: NDArray[np.str_]
    blank: Rows
    """Whether the table says that the document has no such field."""
    near: Rows
    """Whether it differs from its label by a few characters at most."""
    cause: NDArray[np.str_]
    """Why it is never accepted, or empty."""

    def of(self, fields: Collection[str]) -> Rows:
        return np.isin(self.field, list(fields))

    def documents(self, rows: Rows) -> Documents:
        confidence = np.where(self.cause == "", self.confidence, -np.inf)[rows]
        groups = np.unique(self.group[rows], return_inverse=True)[1]
        return Documents(confidence, self.wrong[rows], groups, int(np.bincount(groups).max(initial=1)))

    def accepted(self, thresholds: Mapping[str, float | None]) -> Rows:
        least = [math.inf if (own := thresholds.get(field)) is None else own for field in self.field.tolist()]
        return np.asarray((self.cause == "") & (self.confidence >= np.array(least)))


class Claim(Settings):
    """That at most `max_error` of the accepted answers of these fields, taken together, are wrong."""

    fields: tuple[str, ...]
    max_error: float


@dataclass(frozen=True)
class Planner:
    """It sees no calibration answer."""

    selection: ScoredAnswers
    ratio: float
    """Calibration documents for each one of the selection."""

    def expected(self, rows: Rows) -> int:
        """The calibration documents that will have such answers."""
        return round(self.ratio * len(np.unique(self.selection.group[rows])))

    def prospect(self, claim: Claim, delta: float = DELTA) -> Prospect:
        rows = self.selection.of(claim.fields)
        return prospect(self.selection.documents(rows), self.expected(rows), claim.max_error, delta)

    def claims(self, targets: Mapping[str, float], alone: Collection[str]) -> list[Claim]:
        """Those that are worth testing, since each takes a share of δ. The fields that are not `alone` make one."""
        claims = [Claim(fields=(field,), max_error=target) for field, target in targets.items() if field in alone]
        if together := tuple(field for field in targets if field not in alone):
            claims.append(self._pruned(Claim(fields=together, max_error=targets[together[0]])))
        evidence = {own: self.expected(self.selection.of(own.fields)) * self.prospect(own).growth for own in claims}
        hopeful = [claim for claim in claims if evidence[claim] >= -HOPEFUL * math.log(DELTA)]
        return hopeful or [max(claims, key=evidence.__getitem__)]

    def _pruned(self, claim: Claim) -> Claim:
        """Without the fields that are never right, or with which fewer right answers would be accepted."""
        scored = self.selection
        counts = Counter(scored.field[~scored.wrong].tolist())
        right = {field: counts[field] / max(int((scored.field == field).sum()), 1) for field in claim.fields}
        worth = self._worth(claim)
        for field in sorted(claim.fields, key=right.__getitem__)[:-1]:
            without = claim.model_copy(update={"fields": tuple(each for each in claim.fields if each != field)})
            count, growth = self._worth(without)
            if not right[field] or count > worth[0] or (not worth[0] and growth > CLEARLY * worth[1]):
                claim, worth = without, (count, growth)
        return claim

    def _worth(self, claim: Claim) -> tuple[int, float]:
        """The right answers that it is expected to accept, and how fast it gathers evidence."""
        threshold, growth = self.prospect(claim)
        accepted = self.selection.accepted(dict.fromkeys(claim.fields, threshold))
        return int((accepted & ~self.selection.wrong).sum()), growth


def find_thresholds(
    claims: Sequence[Claim], selection: ScoredAnswers, calibration: ScoredAnswers
) -> dict[Claim, float]:
    """Of the claims that are certified. They share the chance of failure, so that all hold together."""
    found = {}
    for claim in claims:
        seen, unseen = (scored.documents(scored.of(claim.fields)) for scored in (selection, calibration))
        if (threshold := certify(seen, unseen, claim.max_error, DELTA / len(claims))) is not None:
            found[claim] = threshold
    return found
