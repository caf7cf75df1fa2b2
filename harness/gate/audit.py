"""`harness gate audit`: whether the accepted answers that were drawn at random, and checked, bear the promise out."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from harness.core.errors import HarnessError
from harness.core.example import Example
from harness.core.files import as_paths
from harness.core.golds import DATE_ORDER, DECIMAL_MARK
from harness.core.media import Media
from harness.core.progress import log
from harness.gate.certificate import promise
from harness.gate.claims import DELTA, Claim
from harness.gate.decisions import Decision, read_decisions, replaced_beside
from harness.gate.labelled import WHOLLY
from harness.gate.storage import read_record
from harness.gate.values import kind_of, same_value
from harness.gate.verdicts import Journal
from harness.metrics.monitoring import MOST_DOCUMENTS, further_documents, is_beyond, is_within
from harness.scoring import Labeller, find_scorer

CORRECT = "correct"
"""A column that a person may add to the decisions, in place of the review page."""
_SAID = {**dict.fromkeys(("true", "yes", "y", "1"), True), **dict.fromkeys(("false", "no", "n", "0"), False)}

Checked = Sequence[bool | None]
"""Whether each of a document's drawn answers is right. `None` is not checked yet."""


@dataclass(frozen=True)
class AuditFinding:
    claim: Claim
    verdict: Literal["holds", "broken", "undecided"]
    checked: int
    errors: int
    unchecked: int
    passed_over: int
    """Those of the unchecked that came before a checked one. These four count answers."""
    more_documents: int | None
    """While it is undecided: about how many more must be checked. `None` is over `MOST_DOCUMENTS`."""

    def describe(self) -> str:
        rate = f" ({self.errors / self.checked:.1%})" if self.checked else ""
        more = f"about {self.more_documents:,}" if self.more_documents else f"over {MOST_DOCUMENTS:,}"
        verdict = {
            "holds": "The promise holds",
            "broken": "The promise is broken; label new documents, and fit the gate again",
            "undecided": f"It is too early to say, and needs {more} more checked documents",
        }[self.verdict]
        waiting = f" {self.unchecked:,} more are drawn and wait to be checked." if self.unchecked else ""
        if self.passed_over:
            waiting += f" {self.passed_over:,} of them were passed over, which delays a verdict; check those first."
        return (
            f"Promised: {promise(self.claim)}.\n"
            f"Checked: {self.checked:,} answers, of which {self.errors:,} were wrong{rate}.{waiting}\n{verdict}."
        )


def audit_gate(
    gate: Path | str, decisions: Iterable[Path | str] | Path | str, *, include_path: Iterable[Path | str] = ()
) -> list[AuditFinding]:
    """One finding for each claim of the certificate. `decisions` are all the files that the gate has written."""
    record, _ = read_record(Path(gate).expanduser())
    identities = {record.identity(separate_pages=own) for own in (False, True)}
    labeller = Labeller(find_scorer(record.certificate.scorer, as_paths(include_path)))
    drawn = _drawn(as_paths(decisions), identities, labeller)
    findings = []
    for claim in record.certificate.claims:
        documents = defaultdict(list)
        for decision, right in drawn:
            if decision.field in claim.fields or record.certificate.is_one_claim:
                documents[decision.sha256, decision.own_page].append(right)
        findings.append(judge(claim, [*documents.values()], DELTA / len(record.certificate.claims)))
    return findings


def judge(claim: Claim, documents: Sequence[Checked], delta: float, *, advise: bool = True) -> AuditFinding:
    """The documents are in the order of their decisions.

    An answer that was passed over counts against whichever verdict is being tested, so skipping cannot sway one.
    With `advise`, it also works out how many more would settle it.
    """
    counts = np.array([[len(own), own.count(False), own.count(None)] for own in documents], int).reshape(-1, 3)
    started = np.flatnonzero(counts[:, 2] < counts[:, 0])
    answers, errors, unchecked = counts[: started.max(initial=-1) + 1].T
    target, size = claim.max_error, np.maximum.accumulate(np.maximum(answers, len(claim.fields)))
    at_best, at_worst = ((own - target * answers) / size for own in (errors, errors + unchecked))
    verdict: Any = "broken" if is_beyond(at_best, target, delta) else "undecided"
    verdict = "holds" if verdict != "broken" and is_within(at_worst, target, delta) else verdict
    more = further_documents(at_best, at_worst, target, delta) if advise and verdict == "undecided" else None
    totals = (answers - unchecked, errors, counts[:, 2], unchecked)
    checked, wrong, waiting, passed_over = (int(own.sum()) for own in totals)
    return AuditFinding(claim, verdict, checked, wrong, waiting, passed_over, more)


def _drawn(paths: Sequence[Path], identities: set[str], labeller: Labeller) -> list[tuple[Decision, bool | None]]:
    """Each once, by time. No order of the rows, and no other row that was checked, plays a part."""
    files = dict.fromkeys([*paths, *filter(Path.exists, map(replaced_beside, paths))])
    rows = [(decision, row, path) for path in files for decision, row in read_decisions(path)]
    own = [each for each in rows if each[0].gate in identities]
    if not own:
        raise HarnessError(f"{', '.join(map(str, paths))} holds no decision of this gate; a refit makes a new gate")
    if len(own) < len(rows):
        log.warning("%d rows are another gate's, and do not count", len(rows) - len(own))
    verdicts = {key: verdict.text for path in paths for key, verdict in Journal(path).read().verdicts.items()}
    found: dict[str, tuple[Decision, bool | None]] = {}
    for decision, row, path in sorted(own, key=lambda each: (each[0].time, each[0].sha256 or "", each[0].key)):
        if decision.audit and decision.accepted:
            right = _said(row, path)
            if right is None and decision.key in verdicts:
                right = _is_right(decision, verdicts[decision.key], labeller)
            first, earlier = found.get(decision.key, (decision, None))
            found[decision.key] = first, right if earlier is None else earlier
    return list(found.values())


def _said(row: Mapping[str, Any], path: Path) -> bool | None:
    if (cell := row.get(CORRECT)) is None or not (text := str(cell).strip().casefold()):
        return None
    if (said := _SAID.get(text.removesuffix(".0"))) is None:
        raise HarnessError(f"{path}: the column {CORRECT!r} holds {cell!r:.40}; write yes or no, or leave it empty")
    return said


def _is_right(decision: Decision, verdict: str, labeller: Labeller) -> bool:
    """By the rule of the certificate, with the person's text as the label."""
    answer = decision.answer or ""
    if not verdict or verdict.split() == answer.split():
        return bool(verdict)
    convention = decision.type.partition(":")[2]
    columns = (
        {DATE_ORDER: convention} if kind_of(decision.type) == "date" else {DECIMAL_MARK: ","} if convention else {}
    )
    example = Example("", "", Media("", Path(), ""), decision.question, (verdict,), columns=columns)
    [label] = labeller.label([(example, answer)])
    return isinstance(label, float) and label >= WHOLLY and same_value(answer, [verdict], decision.type) is not False
