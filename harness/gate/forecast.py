"""What `fit` tells an engineer, whether it certifies or not. It comes from the selection answers alone."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from tabulate import tabulate

from harness.core.schema import Settings
from harness.gate.claims import DELTA, Claim, Planner, Rows, ScoredAnswers
from harness.metrics.risk import Documents, documents_needed, lowest_target
from harness.report.escaping import for_terminal

RATES = (0.01, 0.02, 0.05, 0.1, 0.2)
ENOUGH = 0.9
"""A field with this share accepted needs no help."""
NOTABLE = 0.15
"""As a share of a field's answers."""
LEAST_ACCEPTED = 10
"""An error rate on fewer answers says nothing."""


class Outlook(Settings):
    """Each is a share of the answers, or of the documents."""

    right: float
    accepted: list[float]
    """At each of `RATES`, with the threshold set in hindsight."""
    expected: float
    """Under the certificate that was asked for."""

    def cells(self) -> list[str]:
        return [f"{share:.0%}" for share in (self.right, *self.accepted, self.expected)]


class FieldOutlook(Outlook):
    type: str
    advice: str


class Forecast(Settings):
    documents: int
    fields: dict[str, FieldOutlook]
    all_fields: Outlook
    whole_documents: Outlook

    def describe(self) -> str:
        rows = [[for_terminal(name), own.type, *own.cells()] for name, own in self.fields.items()]
        rows += [["all fields", "", *self.all_fields.cells()], ["whole documents", "", *self.whole_documents.cells()]]
        headers = ["Field", "Type", "Right", *(f"At {rate:.0%}" for rate in RATES), "Expected"]
        table = tabulate(rows, headers, colalign=["left"] * 2 + ["right"] * (len(headers) - 2), disable_numparse=True)
        advice = "\n".join(f"  {for_terminal(name)}: {own.advice}." for name, own in self.fields.items())
        return (
            f"On {self.documents:,} documents outside calibration, each read by a fit that had not seen it:\n\n"
            f"{table}\n\n"
            '"At" is the share that could be accepted at that error. A certificate needs a margin, so "Expected" is '
            f"less.\nWhat would help most:\n{advice}"
        )


def make_forecast(
    planner: Planner, claims: Sequence[Claim], targets: Mapping[str, float], types: Mapping[str, str]
) -> Forecast:
    scored = planner.selection
    likely = {field: planner.prospect(own, DELTA / len(claims)).threshold for own in claims for field in own.fields}
    expected, everything = scored.accepted(likely), np.ones(len(scored.wrong), bool)
    fields = {}
    for field in dict.fromkeys(scored.field.tolist()):
        rows = scored.field == field
        shares = _shares([own[rows] for own in (~scored.wrong, *_in_hindsight(scored, rows), expected)])
        advice = _field_advice(planner, rows, targets[field], shares.expected)
        fields[field] = FieldOutlook(**shares.model_dump(), type=types[field], advice=advice)
    columns = [~scored.wrong, *_in_hindsight(scored, everything), expected]
    files = np.unique(scored.file, return_inverse=True)[1]
    whole = _shares([np.bincount(files, ~column) == 0 for column in columns])
    return Forecast(documents=int(files.max()) + 1, fields=fields, all_fields=_shares(columns), whole_documents=whole)


def obstacle(planner: Planner, claim: Claim, forecast: Forecast) -> tuple[str, float | None, int | None]:
    """What stands in a claim's way, the lowest rate that is likely to pass, and the further documents that would do."""
    scored, rows = planner.selection, planner.selection.of(claim.fields)
    lowest = lowest_target(scored.documents(rows), planner.expected(rows), DELTA)
    sizes = np.bincount(scored.group[rows], minlength=1)
    if sizes.max() > 3 * (typical := int(np.median(sizes[sizes > 0])) if sizes.any() else 0):
        advice = (
            f"one group has {sizes.max():,} answers where most have {typical:,}, and the test is as weak as if all "
            "were that large; split the large groups, or keep only a few rows of each"
        )
        return advice, lowest, None
    if more := _more_documents(planner, rows, claim.max_error):
        return f"it needs about {more:,} more labelled documents", lowest, more
    causes = (
        f"for {for_terminal(field)}, {own.advice}" for field, own in forecast.fields.items() if field in claim.fields
    )
    return next(causes, "no document outside calibration has these fields"), lowest, None


def _shares(columns: Sequence[Rows]) -> Outlook:
    right, *accepted, expected = (round(float(column.mean()), 4) for column in columns)
    return Outlook(right=right, accepted=accepted, expected=expected)


def _in_hindsight(scored: ScoredAnswers, rows: Rows, rates: Sequence[float] = RATES) -> list[Rows]:
    """For each rate, what the loosest threshold that meets it on these rows would accept."""
    own = scored.documents(rows)
    return [rows & (scored.cause == "") & (scored.confidence >= _loosest(own, rate)) for rate in rates]


def _loosest(documents: Documents, rate: float) -> float:
    levels, places, counts = np.unique(-documents.confidence, return_inverse=True, return_counts=True)
    accepted, errors = counts.cumsum(), np.bincount(places, documents.wrong).cumsum()
    meets = np.isfinite(levels) & (errors <= rate * accepted) & (accepted >= min(LEAST_ACCEPTED, len(places)))
    return float(-levels[meets][-1]) if meets.any() else math.inf


def _field_advice(planner: Planner, rows: Rows, target: float, expected: float) -> str:
    scored = planner.selection
    if expected >= ENOUGH:
        return "nothing, as nearly all its answers would be accepted"
    possible = _in_hindsight(scored, rows, [target])[0].sum() / rows.sum()
    errors = rows & scored.wrong & (scored.cause == "")
    sure = errors & (scored.confidence >= np.median(scored.confidence[errors])) if errors.any() else errors
    if possible - expected >= max(1 - possible, NOTABLE):
        return f"more labelled documents, as {possible:.0%} could be accepted and the test is too weak to show it"
    if 2 * (sure & scored.blank).sum() > sure.sum():
        return (
            f"the model invents an answer on {(errors & scored.blank).sum():,} documents where the cell is blank; use "
            "another model, or say --blanks unlabelled if those cells were not filled in"
        )
    if (absent := int((rows & scored.blank).sum())) > max(errors.sum(), NOTABLE * rows.sum()):
        return f"it is not on {absent:,} of {rows.sum():,} documents, and a person has to confirm that each time"
    [(cause, count)] = Counter(scored.cause[rows & (scored.cause != "")].tolist()).most_common(1) or [("", 0)]
    if count > max(errors.sum(), NOTABLE * rows.sum()):
        return f"{count:,} of {rows.sum():,} answers can never be accepted, as {cause}"
    if 2 * (near := int((sure & scored.near).sum())) > sure.sum():
        return (
            f"{near:,} of its {sure.sum():,} surest errors differ from the label by a few characters; check those "
            "labels against the scans, or scan more sharply"
        )
    surest = "many of its answers are wrong" if possible else "even its surest answers are wrong too often"
    return f"{surest}, so it needs a better model, or more labelled documents for the method to learn from"


def _more_documents(planner: Planner, rows: Rows, target: float) -> int | None:
    """Rounded up to two digits."""
    if (needed := documents_needed(planner.selection.documents(rows), target, DELTA)) is None:
        return None
    have = planner.expected(rows)
    count = max(needed - have, have / 4, 1) * (1 + 1 / planner.ratio)
    step = 10 ** max(len(str(int(count))) - 2, 0)
    return int(math.ceil(count / step) * step)
