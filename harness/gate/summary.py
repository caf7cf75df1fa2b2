"""A certificate in words, and decisions as lines of JSON or CSV."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, fields
from typing import TextIO

from tabulate import tabulate

from harness.gate.gate import Decision
from harness.gate.record import Certificate, Tally
from harness.report.escaping import for_spreadsheet, for_terminal


def describe(certificate: Certificate) -> str:
    scope = "of each certified field " if certificate.per_field else ""
    tallies = certificate.fields
    total = Tally(**{name: sum(getattr(each, name) for each in tallies.values()) for name in Tally.model_fields})
    rows = [
        [for_terminal(field), _threshold(certificate.thresholds[field]), *_cells(each)]
        for field, each in tallies.items()
    ]
    table = tabulate(
        [*rows, ["all fields", "", *_cells(total)]],
        ["Field", "Threshold", "Answers", "Accepted", "Wrong among them"],
        colalign=["left"] + ["right"] * 4,
        disable_numparse=True,
    )
    counts = ", ".join(f"{count:,} for {split}" for split, count in certificate.documents.items())
    unit = f"Groups by {for_terminal(certificate.grouped_by)}" if certificate.grouped_by else "Documents"
    return (
        f"Certified: with {certificate.confidence:.0%} confidence, at most {100 * certificate.max_error:g}% of the "
        f"accepted answers {scope}are wrong, on documents like these.\n"
        f"{unit}: {counts}. {certificate.failures:,} questions failed, and {certificate.blanks:,} were blank.\n"
        f"In calibration:\n\n{table}"
    )


def written(decisions: Iterable[Decision], output: TextIO, format: str) -> Iterator[Decision]:
    """Passes each on once it is out."""
    writer = csv.writer(output, lineterminator="\n")
    if format == "csv":
        writer.writerow(field.name for field in fields(Decision))
    for decision in decisions:
        if format == "csv":
            writer.writerow(map(_cell, asdict(decision).values()))
        else:
            output.write(json.dumps(asdict(decision)) + "\n")
        output.flush()
        yield decision


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return json.dumps(value)
    return for_spreadsheet(value) if isinstance(value, str) and not re.fullmatch(r"[-+][\d.,]+", value) else value


def _threshold(value: float | None) -> str:
    return "not certified" if value is None else f"{value:.3f}"


def _cells(tally: Tally) -> list[str]:
    wrong = f"{tally.errors:,} ({tally.errors / tally.accepted:.1%})" if tally.accepted else "n/a"
    return [f"{tally.answers:,}", f"{tally.accepted:,} ({tally.accepted / tally.answers:.1%})", wrong]
