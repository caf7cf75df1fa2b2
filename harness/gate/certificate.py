"""From scored answers to thresholds, or to the reason why there are none; and whether new answers look alike."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

from harness.core.errors import HarnessError
from harness.core.method import Scores
from harness.core.progress import log
from harness.core.schema import Settings
from harness.metrics.risk import Documents, certify, documents_needed, lowest_target
from harness.report.escaping import for_terminal

DELTA = 0.05
"""δ: the chance that a certificate is false."""
MOST_QUANTILES = 500
FALSE_ALARM = 0.001
LEAST_GAP = 0.15
"""Of drift. With enough documents any gap is certain, so a small one is let pass."""

Rows = NDArray[np.bool_]


class NotCertifiedError(HarnessError):
    """The data cannot certify the target, so no gate is written."""

    def __init__(self, message: str, lowest: float | None = None, more_documents: int | None = None) -> None:
        super().__init__(message)
        self.lowest, self.more_documents = lowest, more_documents


class Counts(Settings):
    """On the calibration documents."""

    answers: int
    accepted: int
    errors: int
    """Among those accepted."""

    def cells(self) -> list[str]:
        share = f"{self.accepted:,} ({self.accepted / max(self.answers, 1):.1%})"
        wrong = f"{self.errors:,} ({self.errors / self.accepted:.1%})" if self.accepted else "n/a"
        return [f"{self.answers:,}", share, wrong]


class Certificate(Settings):
    max_error: float
    confidence: float
    per_field: bool
    thresholds: dict[str, float | None]
    """By field. With `None`, none of its answers is accepted."""
    documents: dict[str, int]
    """How many were for training, selection and calibration."""
    fields: dict[str, Counts]
    grouped_by: str | None
    """The column whose groups stood for documents."""
    blanks: int
    """Questions with no gold answer, on which any answer counted as wrong."""
    failures: int
    task: str
    scorer: str
    copies: int = 0
    """Images that show the same document as another, and did not count again."""

    def threshold(self, field: str) -> float | None:
        return self.thresholds.get(field) if self.per_field else next(iter(self.thresholds.values()), None)

    def describe(self) -> str:
        scope = "of each certified field " if self.per_field else ""
        total = Counts(**{key: sum(getattr(own, key) for own in self.fields.values()) for key in Counts.model_fields})
        rows = [
            [for_terminal(field), "not certified" if least is None else f"{least:.3f}", *self.fields[field].cells()]
            for field, least in self.thresholds.items()
        ]
        table = tabulate(
            [*rows, ["all fields", "", *total.cells()]],
            ["Field", "Threshold", "Answers", "Accepted", "Wrong among them"],
            colalign=["left"] + ["right"] * 4,
            disable_numparse=True,
        )
        counts = ", ".join(f"{count:,} for {split}" for split, count in self.documents.items())
        unit = f"Groups by {for_terminal(self.grouped_by)}" if self.grouped_by else "Documents"
        copies = f" {self.copies:,} images were copies of others." if self.copies else ""
        return (
            f"Certified: with {self.confidence:.0%} confidence, at most {100 * self.max_error:g}% of the "
            f"accepted answers {scope}are wrong, on documents like these.\n"
            f"{unit}: {counts}. {self.failures:,} questions failed, and {self.blanks:,} were blank.{copies}\n"
            f"In calibration:\n\n{table}"
        )


@dataclass(frozen=True)
class RiskTarget:
    max_error: float
    per_field: bool
    calibration_share: float


@dataclass(frozen=True)
class HeldOut:
    """The selection and calibration answers, one entry each."""

    confidence: Scores
    wrong: Rows
    document: NDArray[np.intp]
    """Its place in the seeded order of all documents."""
    field: NDArray[np.str_]
    calibrates: Rows
    blank: Rows
    """Whether the table says that the document has no such field."""
    cause: NDArray[np.str_]
    """From `review_cause`. It is empty where the answer may be accepted."""

    def documents(self, among: Rows, part: Rows | bool = True) -> Documents:
        """`among` are the rows that the certificate covers, and `part` those of them that are wanted."""
        size = int(np.bincount(self.document[among]).max(initial=1))
        rows = among & part
        confidence = np.where(self.cause == "", self.confidence, -np.inf)
        return Documents(
            confidence[rows], self.wrong[rows], np.unique(self.document[rows], return_inverse=True)[1], size
        )

    def counts(self, field: str, threshold: float | None) -> Counts:
        own = self.documents(self.field == field, self.calibrates)
        accepted = own.confidence >= (math.inf if threshold is None else threshold)
        return Counts(answers=len(accepted), accepted=int(accepted.sum()), errors=int(own.wrong[accepted].sum()))

    def quantiles(self, field: str) -> list[float]:
        """Of its calibration confidences, for `Drift`."""
        values = self.confidence[self.calibrates & (self.field == field)]
        count = min(len(values), MOST_QUANTILES)
        return [*map(float, np.quantile(values, (np.arange(count) + 0.5) / count, method="inverted_cdf"))]


def find_thresholds(held: HeldOut, fields: Sequence[str], target: RiskTarget) -> dict[str, float | None]:
    """Fields that are certified on their own share the chance of failure, so that all their claims hold together."""
    parts = [[field] for field in fields] if target.per_field else [list(fields)]
    thresholds: dict[str, float | None] = {}
    errors = []
    for part in parts:
        among, delta = np.isin(held.field, part), DELTA / len(parts)
        selection, calibration = (held.documents(among, rows) for rows in (~held.calibrates, held.calibrates))
        thresholds |= dict.fromkeys(part, threshold := certify(selection, calibration, target.max_error, delta))
        if threshold is None:
            lowest = lowest_target(selection, calibration, delta)
            reach = "no rate at all can be" if lowest is None else f"the lowest rate that can is {100 * lowest:g}%"
            scope = f" for {for_terminal(part[0])}" if target.per_field else ""
            advice, more = _advice(held, among, target, delta)
            message = (
                f"an error of at most {100 * target.max_error:g}%{scope} cannot be certified on "
                f"{len(calibration):,} calibration documents ({reach}); {advice}"
            )
            errors.append(NotCertifiedError(message, lowest, more))
    if len(errors) == len(parts):
        nearest = min(errors, key=lambda error: error.lowest or 1)
        others = (str(error) for error in errors if error is not nearest)
        raise NotCertifiedError(".\nAlso, ".join([str(nearest), *others]), nearest.lowest, nearest.more_documents)
    for error in errors:
        log.warning("%s. All its answers go to review", error)
    return thresholds


def _advice(held: HeldOut, among: Rows, target: RiskTarget, delta: float) -> tuple[str, int | None]:
    """What stands in the way, and how many more documents would do, if that is all.

    A cause is named if the target would need under half the documents without its rows.
    """

    def needed(rows: Rows) -> float:
        return documents_needed(held.documents(rows), target.max_error, delta) or math.inf

    now = needed(among)
    for rows, advice in _likely_causes(held, among):
        if not (among & ~rows).any() or 2 * needed(among & ~rows) < now:
            return advice, None
    if now < math.inf:
        have = len(held.documents(among, held.calibrates))
        more = _roughly(max(now - have, have / 4, 1) / target.calibration_share)
        return f"it needs about {more:,} more labelled documents", more
    [(cause, count)] = Counter(held.cause[among].tolist()).most_common(1)
    if cause:
        return f"{count:,} of {among.sum():,} answers can never be accepted, as {cause}", None
    return "even the surest answers are wrong more often than that, so it needs a better model, not more labels", None


def _likely_causes(held: HeldOut, among: Rows) -> Iterator[tuple[Rows, str]]:
    sizes = np.bincount(held.document[among])
    typical = int(np.median(sizes[sizes > 0]))
    if sizes.max() > 3 * typical:
        yield (
            np.isin(held.document, np.flatnonzero(sizes > 3 * typical)),
            f"one group has {sizes.max():,} answers where most have {typical:,}, and the test is as weak as if all "
            "were that large; split the large groups, or keep only a few rows of each",
        )
    errors = among & held.wrong & (held.cause == "")
    if 2 * (invented := errors & held.blank).sum() > errors.sum():
        [(field, count)] = Counter(held.field[invented].tolist()).most_common(1)
        yield (
            held.blank,
            f"the model invents an answer for {for_terminal(field)} on {count:,} documents where its cell is blank; "
            "leave that field out or use another model, or say --blanks unlabelled if those cells were not filled in",
        )
    if errors.any() and len(set(held.field[among].tolist())) > 1:
        [(field, count)] = Counter(held.field[errors].tolist()).most_common(1)
        if 2 * count > errors.sum():
            yield (
                held.field == field,
                f"most wrong answers are for {for_terminal(field)}; leave that field out, or say --per_field",
            )


def _roughly(count: float) -> int:
    """Rounded up to two digits."""
    step = 10 ** max(len(str(int(count))) - 2, 0)
    return int(math.ceil(count / step) * step)


class Drift:
    """A Kolmogorov-Smirnov test on each field's confidences, in constant memory."""

    def __init__(self, reference: Mapping[str, Sequence[float]]) -> None:
        self.reference = {name: np.asarray(values) for name, values in reference.items()}
        self.counts = {name: np.zeros(len(values) + 1, int) for name, values in reference.items()}

    def add(self, field: str, confidence: float) -> None:
        if field in self.reference:
            self.counts[field][np.searchsorted(self.reference[field], confidence - 1e-9)] += 1

    def finding(self) -> str | None:
        if not (moved := [f"{for_terminal(name)} ({way})" for name in self.reference if (way := self._moved(name))]):
            return None
        return (
            f"The confidences are clearly unlike those that the gate was certified on, for {', '.join(moved)}. "
            "The certificate may not hold for these documents; label some, and fit the gate again"
        )

    def _moved(self, name: str) -> str | None:
        reference, counts = self.reference[name], self.counts[name]
        if not (seen := int(counts.sum())):
            return None
        gaps = counts.cumsum()[:-1] / seen - np.searchsorted(reference, reference, "right") / len(reference)
        critical = math.sqrt(math.log(2 * len(self.reference) / FALSE_ALARM) / 2 * (1 / seen + 1 / len(reference)))
        if abs(widest := gaps[np.abs(gaps).argmax()]) < max(critical, LEAST_GAP):
            return None
        return "lower" if widest > 0 else "higher"
