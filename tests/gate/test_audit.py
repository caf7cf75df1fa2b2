"""The audit's verdicts, and the rows that it goes by."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import harness
from benchmarks.gate_simulation import first_broken
from harness.gate import output
from harness.gate.audit import judge
from harness.gate.claims import Claim
from harness.gate.review import FieldReview

CLAIM = Claim(fields=("total",), max_error=0.1)


def test_a_sound_gate_is_seldom_called_broken_and_a_bad_one_soon_even_after_good_months():
    random = np.random.default_rng(0)
    assert np.mean([first_broken([0.1] * 12, 25, random) <= 12 for _ in range(200)]) <= 0.05
    assert max(first_broken([0.02] * 8 + [0.3] * 12, 50, random) for _ in range(20)) <= 8 + 4


def test_a_gate_over_its_target_is_seldom_said_to_hold_however_often_one_looks():
    runs = (np.random.default_rng(seed).random((300, 1)) > 0.101 for seed in range(200))
    verdicts = (
        {judge(CLAIM, run[:n].tolist(), 0.05, advise=False).verdict for n in range(10, 301, 10)} for run in runs
    )
    assert np.mean(["holds" in own for own in verdicts]) <= 0.05


def test_it_asks_for_as_many_more_as_it_takes():
    more = judge(CLAIM, [[True]] * 10, 0.05).more_documents
    assert [judge(CLAIM, [[True]] * (10 + count), 0.05).verdict for count in (more - 1, more)] == ["undecided", "holds"]
    assert judge(CLAIM, [], 0.05).more_documents == 10 + more
    assert judge(CLAIM, [[True]] * 9 + [[False]], 0.05).more_documents is None


def test_passing_over_the_doubtful_ones_sways_no_verdict():
    assert judge(CLAIM, ([[None]] + [[True]] * 4) * 60, 0.05).verdict == "undecided"
    assert judge(CLAIM, ([[False]] + [[None]] * 19) * 60, 0.05).verdict == "undecided"
    waiting = judge(CLAIM, [[True]] * 60 + [[None]] * 100, 0.05)
    assert (waiting.verdict, waiting.checked, waiting.unchecked) == ("holds", 60, 100)


def test_the_advice_allows_for_what_was_passed_over():
    start = [[None]] * 20 + [[True]] * 5
    more = (finding := judge(CLAIM, start, 0.05)).more_documents
    assert [judge(CLAIM, start + [[True]] * count, 0.05).verdict for count in (more - 1, more)] == [
        "undecided",
        "holds",
    ]
    assert "20 of them were passed over" in finding.describe()


def test_a_later_document_with_more_answers_does_not_mend_a_broken_promise():
    broken = [[own] for own in (False, True, False, False, True, False, False, False)]
    assert {judge(CLAIM, own, 0.05).verdict for own in (broken, [*broken, [True] * 6])} == {"broken"}


@pytest.fixture
def decided(desk, cli):
    """Forty accepted answers in answers.csv, all drawn."""
    desk.fit()
    assert cli(*desk.command(*map(desk.scan, range(1, 41)), "-o", "answers.csv", "--audit_share=100%")).status == 0
    with Path("answers.csv").open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["accepted"] == "true"]


def test_a_share_of_the_documents_is_drawn_and_always_the_same_ones(desk):
    desk.fit()
    paths = [*map(desk.scan, range(200, 300))]
    first, again = ([each.audit for each in desk.load(audit_share=0.3).apply(own)] for own in (paths, paths[::-1]))
    assert (first == again[::-1], 15 < sum(first) < 45) == (True, True)


def test_a_labelled_document_is_never_drawn(desk):
    desk.fit()
    assert [each.audit for each in desk.load(audit_share=1).apply(["scans/100.png", desk.scan(7)])] == [False, True]


def test_verdicts_from_the_review_are_judged_as_the_certificate_would(decided, desk, cli):
    assert "needs about" in cli("gate", "audit", "gate", "answers.csv").out
    with FieldReview(Path("answers.csv"), Path("out.csv")).open() as review:
        drawn = [item.decision for item in review.items.values() if item.decision.audit]
        for each in drawn:
            review.decide(each.key, f"${each.answer}.00")
        [finding] = harness.audit_gate("gate", ["answers.csv", "answers.csv"])
        assert (finding.verdict, finding.checked, finding.errors) == ("holds", len(decided), 0)
        for place, each in enumerate(drawn):
            review.decide(each.key, ("", "0.5")[place % 2])
    done = cli("gate", "audit", "gate", "answers.csv")
    assert (done.status, "The promise is broken" in done.out) == (4, True)
    cli(*desk.command(*(desk.scan(50 + own, name=f"scans/{own}.png") for own in range(1, 41)), "-o", "answers.csv"))
    assert cli("gate", "audit", "gate", "answers.csv").status == 4
    assert "answers.replaced.csv has" in cli("gate", "export", "answers.csv", "-o", "documents.csv").err


def test_rows_may_be_checked_and_sorted_in_a_spreadsheet(decided, cli):
    def save(rows):
        with Path("checked.csv").open("w", newline="", encoding="utf-8-sig") as file:
            writer = csv.DictWriter(file, rows[0], delimiter=";")
            writer.writeheader()
            writer.writerows(rows)
        return "checked.csv"

    as_excel = {"accepted": "TRUE", "audit": "TRUE", "confidence": "0,9"}
    rows = [row | as_excel | {"Correct": "No" if place % 5 == 0 else " yes"} for place, row in enumerate(decided)]
    findings = [harness.audit_gate("gate", save(own)) for own in (rows, sorted(rows, key=lambda row: row["Correct"]))]
    assert (findings[0] == findings[1], findings[0][0].errors) == (True, len(rows[::5]))
    assert harness.audit_gate("gate", save([row | {"audit": "FALSE"} for row in rows]))[0].checked == 0
    assert "write yes or no" in cli("gate", "audit", "gate", save([rows[0] | {"Correct": "maybe"}])).err
    assert "no decision of this gate" in cli("gate", "audit", "gate", save([rows[0] | {"gate": "g0"}])).err
    assert "holds no decisions" in cli("gate", "audit", "gate", save([{"file": "a.png", "answer": "1"}])).err


def test_each_row_names_its_gate_its_time_and_its_files_hash(desk):
    desk.fit()
    [decision] = desk.apply(desk.scan(7))
    row = json.loads(output.encode(decision, "jsonl"))
    assert (row["gate"], len(row["sha256"])) == (desk.load().identity(), 64)
    assert abs(np.datetime64(row["time"].removesuffix("Z")) - np.datetime64("now")) < np.timedelta64(10, "m")
