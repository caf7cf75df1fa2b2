import csv
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import HarnessError
from harness.scoring import SCORERS, find_scorer
from harness.scoring.amounts import parse_amount
from harness.scoring.dates import read_dates

field = find_scorer("field").score


def pairs(table):
    """Each line is a text, then those that it is compared with."""
    rows = [line.split("|") for line in table.strip().splitlines()]
    return [(first, other) for first, *others in rows for other in others]


SAME = """
7.00|RM 7.00|rm7|$7.00|7.0|7|7,00|7.00 EUR|7.|+7|7. 00|Rs. 7|7.-|07.00
1234.5|1,234.50|1.234,50|1 234,50|1'234.50|1234,5
123456|1,23,456|123,456
-7.25|−7.25|7.25-|(7.25)|-$7.25|$-7.25|RM -7.25
0.5|.50|$.50
$7|USD 7|7 dollars
RM 7|MYR 7.00|7 ringgit
50 km/h|50KM/H|50.0 km/h
23/11/2021|2021-11-23|23 Nov 21|November 23rd, 2021|23.11.21|11/23/2021|20211123|23112021|23NOV2021
23/11/2021|2021年11月23日|Tuesday, 23 November 2021|(23/11/2021)
01/02/2021|1/2/21|1 Feb 2021|2021-02-01
Nov 2021|November, 2021
Acme (M) Sdn. Bhd.|ACME M SDN BHD|acme(m)sdnbhd
No.8 10,12 Elm Rd 3/4,50100|NO. 8, 10, 12, ELM RD 3/4, 50100.
030-555 0142|0305550142|(030) 5550142
INV-2021-004|inv2021004
9.30 pm|9:30 PM
東京 タワー|東京タワー。
МОСКВА|москва
٤٢|42
"""
DIFFERENT = """
7.00|700|70.0|-7.00|7.01|7:00|7 00|7%|.7|7 kg|7.00 8.00|(7.00)|
1,234|1.234|1,235
$7|€7|RM 7|$7 million
US$7|S$7
007|7|07|7.00
50 mph|50 km/h|50|5.0 mph
01/02/2021|02/01/2021|01/02/2022|01/02/1921|01/02
23/11/2021|Monday, 23 November 2021|Nov 2021
1/11/2021|11/1/2021|1112021
20211123|23112021
1/2|12|1:2|1-2|1.2
Elm Rd 3/4|Elm Rd 34
Gate 1-23|Gate 12-3
Low -5 C|Low 5 C
Pack of 1.5 kg|Pack of 15 kg|Pack of 1-5 kg
v1.10|v1.1
A+|A|A-
C#|C
Exit →|Exit ←
123456789012345678901234567890123|123456789012345678901234567890124
-123456789012345678901234567890123|-123456789012345678901234567890124
...||?|-
कल|काल
東京|京都
"""


@pytest.mark.parametrize(("one", "other"), pairs(SAME))
def test_field_accepts_other_spellings(one, other):
    assert field(one, [other]) == field(other, [one]) == 1


@pytest.mark.parametrize(("one", "other"), pairs(DIFFERENT))
def test_field_keeps_different_values_apart(one, other):
    assert field(one, [other]) == field(other, [one]) == 0


def test_an_unambiguous_gold_settles_the_reading_and_an_ambiguous_one_is_day_first():
    assert field("01/02/2021", ["2021-01-02"]) == field("01/02/2021", ["2021-02-01"]) == 1
    assert field("2021-01-02", ["01/02/2021"]) == 0


@given(st.integers(-(10**9), 10**9), st.integers(-(10**4), 10**4))
def test_amounts_agree_only_in_value(cents, gap):
    assert field(f"${cents / 100:,.2f}", [f"{(cents + gap) / 100:.2f}"]) == (gap == 0)


@given(st.dates().filter(lambda day: day.year >= 1000))
def test_a_date_agrees_with_itself_in_any_layout(day):
    for layout in ("%d/%m/%Y", "%m-%d-%Y", "%d %b %Y", "%A, %B %d, %Y"):
        assert field(day.strftime(layout), [day.isoformat()]) == 1


@pytest.mark.parametrize("name", [name for name, scorer in SCORERS.items() if scorer.plain_golds])
@given(*[st.text() | st.text("0123.,-/ $()rm")] * 2)
def test_scores_are_bounded_and_a_gold_is_right(name, prediction, gold):
    assert 0 <= SCORERS[name].score(prediction, [gold]) <= 1
    assert SCORERS[name].score(gold, [prediction, gold]) == 1


def test_real_receipts_parse_and_any_wrong_digit_is_wrong(shared_data):
    with (shared_data / "sroie" / "receipts.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert all(read_dates(row["date"].lower()) for row in rows)
    assert all(parse_amount(row["total"].lower()).unit == "" for row in rows if row["total"])
    for gold in {row[key] for row in rows for key in ("company", "date", "address", "total")} - {""}:
        assert field(gold, [gold]) == field(f"{gold.title()}.", [gold]) == 1
        for digit in re.finditer(r"\d", gold):
            for step in (1, 9):
                wrong = f"{gold[: digit.start()]}{(int(digit[0]) + step) % 10}{gold[digit.end() :]}"
                assert field(wrong, [gold]) == 0, (wrong, gold)


def test_anls_matches_the_official_scores(shared_data):
    with (shared_data / "docvqa" / "anls_vectors.jsonl").open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    scores = [find_scorer("anls").score(row["prediction"], row["answers"]) for row in rows]
    assert len(rows) == 1000
    assert scores == pytest.approx([row["anls"] for row in rows], abs=1e-6)


@pytest.mark.parametrize(
    ("prediction", "gold", "expected"),
    [("abxx", "ABCD", 0.5), ("axxx", "abcd", 0), ("", "", 1), ("abcx    ", "abcd", 7 / 8)],
)
def test_anls_worked_examples(prediction, gold, expected):
    assert find_scorer("anls").score(prediction, [gold]) == expected


def test_exact_ignores_case_and_spacing_but_not_punctuation():
    assert find_scorer("exact").score(" open  LATE", ["shut", "Open late"]) == 1
    assert find_scorer("exact").score("open.", ["open"]) == 0


def test_an_unknown_scorer_gets_the_nearest():
    with pytest.raises(HarnessError, match="did you mean 'anls'"):
        find_scorer("anl")


@pytest.mark.parametrize(
    ("prediction", "gold", "score"),
    [
        ("14/03/2021 8:05:41 PM", "14/03/2021", 1),
        ("14 Mar 2021, 20:05", "2021-03-14", 1),
        ("15/03/2021 20:05", "14/03/2021", 0),
        ("14/03/2021 20:05", "14/03/2021 20:06", 0),
        ("14/03/2021", "14/03/2021 20:05", 0),
    ],
)
def test_a_time_after_the_date_counts_only_if_the_gold_has_one(prediction, gold, score):
    assert field(prediction, [gold]) == score
