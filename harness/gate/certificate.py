"""What a gate promises, and the refusal to write one."""

from tabulate import tabulate

from harness.core.errors import HarnessError
from harness.core.schema import Settings
from harness.gate.claims import Claim
from harness.gate.forecast import Forecast
from harness.report.escaping import for_terminal


class NotCertifiedError(HarnessError):
    """The data cannot certify the target, so no gate is written."""

    def __init__(
        self,
        message: str,
        lowest: float | None = None,
        more_documents: int | None = None,
        forecast: Forecast | None = None,
    ) -> None:
        super().__init__(message)
        self.lowest, self.more_documents, self.forecast = lowest, more_documents, forecast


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
    """The loosest of its claims'."""
    confidence: float
    per_field: bool
    claims: list[Claim]
    thresholds: dict[str, float | None]
    """By field. With `None`, none of its answers is accepted."""
    documents: dict[str, int]
    """How many were for fitting and for calibration, and how many had corrections."""
    fields: dict[str, Counts]
    grouped_by: str | None
    """The column whose groups stood for documents."""
    blanks: int
    """Questions with no gold answer, on which any answer counted as wrong."""
    failures: int
    task: str
    scorer: str
    copies: int = 0
    """Files that show the same document as another, and did not count again."""
    forecast: Forecast | None = None

    @property
    def is_one_claim(self) -> bool:
        """Whether it covers every field alike, so that it does not matter which one an answer is for."""
        return not self.per_field and {*self.claims[0].fields} == self.thresholds.keys()

    def threshold(self, field: str) -> float | None:
        return next(iter(self.thresholds.values())) if self.is_one_claim else self.thresholds.get(field)

    def describe(self) -> str:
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
        counts = ", ".join(f"{count:,} for {use}" for use, count in self.documents.items())
        unit = f"Groups by {for_terminal(self.grouped_by)}" if self.grouped_by else "Documents"
        copies = f" {self.copies:,} files were copies of others." if self.copies else ""
        promises = "".join(f"  {promise(claim)}\n" for claim in self.claims)
        return (
            f"Certified with {self.confidence:.0%} confidence, on documents like these:\n{promises}"
            f"{unit}: {counts}. {self.failures:,} questions failed, and {self.blanks:,} were blank.{copies}\n"
            f"In calibration:\n\n{table}" + (f"\n\n{self.forecast.describe()}" if self.forecast else "")
        )


def promise(claim: Claim) -> str:
    together = ", taken together," if len(claim.fields) > 1 else ""
    fields = for_terminal(", ".join(claim.fields))
    return f"at most {100 * claim.max_error:g}% of the accepted answers for {fields}{together} are wrong"
