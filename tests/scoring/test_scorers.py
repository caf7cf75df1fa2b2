import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import HarnessError
from harness.scoring import SCORERS, find_scorer


@pytest.mark.parametrize("name", [name for name, scorer in SCORERS.items() if scorer.plain_golds])
@given(*[st.text() | st.text("0123.,-/ $()rm")] * 2)
def test_scores_are_bounded_and_a_gold_is_right(name, prediction, gold):
    assert 0 <= SCORERS[name].score(prediction, [gold]) <= 1
    assert SCORERS[name].score(gold, [prediction, gold]) == 1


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
