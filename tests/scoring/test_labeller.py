import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.example import Example, Failure
from harness.core.media import InMemory, Media
from harness.scoring import SCORERS, Labeller, Scorer, extract_answer

SIGN = "What does the store sign say?"
TOTAL = "What is the total?"
ADDRESS = "What is the address?"


def example(*answers, question=SIGN, **fields):
    return Example("q1", "g1", Media.of("sign.png", InMemory(b"")), question, answers, **fields)


def label(scorer, reply, *answers, **fields):
    labeller, asked = Labeller(scorer), example(*answers, **fields)
    [answer] = labeller.extract([(asked, reply)])
    return labeller.label([(asked, answer)])[0]


@pytest.mark.parametrize(
    ("question", "reply", "expected"),
    [
        (TOTAL, " The total amount on the receipt is RM 4.20.", "RM 4.20"),
        (TOTAL, "Based on the image, the total is **4.20**.", "4.20"),
        (TOTAL, "Total: 4.20", "4.20"),
        (TOTAL, "**Answer:** -4.20.", "-4.20"),
        (TOTAL, "I'm not sure, but it is 4.20.", "4.20"),
        (TOTAL, "4.20\nThank you", "4.20"),
        (TOTAL, "4.20. The shop sells tea.", "4.20"),
        (TOTAL, "The total is not visible here.", "The total is not visible here"),
        ("Which gate?", "The gate is B7.", "B7"),
        ("Who issued it?", "The receipt was issued by Acme Ltd.", "Acme Ltd"),
        (SIGN, 'The word is "EXIT."', "EXIT"),
        (SIGN, 'The word that is after "this is it" is “EXIT”.', "EXIT"),
        (SIGN, 'The sign says "OPEN" in red letters.', "OPEN"),
        (SIGN, "The sign reads:\n\nOPEN\nLATE", "OPEN LATE"),
        (SIGN, "It says 'Jo's Diner'.", "Jo's Diner"),
        (SIGN, "OPEN.\nA red door stands below it.", "OPEN"),
        (SIGN, "The text is:\n```\nOPEN\n```", "OPEN"),
        (SIGN, 'The word that shows it is open is "WELCOME".', "WELCOME"),
        ("Which team won?", 'The team is the "Owls" side.', "Owls"),
        ("Name the chart.", 'The chart is titled "Rainfall."', "Rainfall"),
        (SIGN, "24\nHOURS", "24 HOURS"),
        (ADDRESS, "8 Elm St.\nOakton 50100.\n\nCome again", "8 Elm St. Oakton 50100"),
        (ADDRESS, "The address is 8 Elm St,\nOakton\nThe receipt is torn.", "8 Elm St, Oakton"),
    ],
)
def test_extraction(question, reply, expected):
    assert extract_answer(reply, question) == expected


BARE = """The Tea Shop|The sky is the limit|THE WORD IS OUT|The store is closed|Love is all|This is it
TOTAL: 4|1.1. The scope of work
It is what it is|"A" or "B"|Loading...|.|***|12"|.5|10:30|Answers in Stone|Answer:|"""


@pytest.mark.parametrize("answer", BARE.replace("\n", "|").split("|"))
def test_a_bare_answer_is_left_alone(answer):
    assert extract_answer(answer, SIGN) == answer


@pytest.mark.parametrize("piece", ["The is ", '"', "“", " ", "*", "1,", "1", "a\n", ". The a", "Answer: "])
def test_a_runaway_reply_is_simply_wrong(piece):
    assert label("field", "The word is " + piece * 10_000, "OPEN") == 0


@pytest.mark.parametrize("scorer", [name for name, scorer in SCORERS.items() if scorer.plain_golds])
@pytest.mark.parametrize("gold", ["Acme Ltd.", '"Fresh"', "The word is out", "U.S.A.", "OPEN\nLATE"])
def test_a_reply_that_copies_the_gold_is_right(scorer, gold):
    assert label(scorer, gold, gold) == 1


@given(st.text("aT he.\"'*:is\n1"))
def test_extraction_invents_nothing(reply):
    assert " ".join(extract_answer(reply, SIGN).split()) in " ".join(reply.split())


def test_a_refusal_is_wrong_unless_the_gold_is_one_too():
    assert SCORERS["anls"].score("I don't know", ["I don't snow"]) > 0.9
    assert label("anls", "I don't know.", "I don't snow") == 0
    assert label("anls", "Not found.", "not found") == 1


def test_what_cannot_be_scored_fails_alone():
    batch = [(example(), "I don't know"), (example("a"), "a" * 100_001), (example("a"), "a")]
    no_gold, too_long, fine = Labeller("anls").label(batch)
    assert no_gold == Failure("q1", "judge", "there is no gold answer to score against")
    assert "100,000 characters" in too_long.cause
    assert fine == 1


def test_identity_tells_scorers_apart():
    assert len({json.dumps(Labeller(name).identity()) for name in SCORERS}) == len(SCORERS)


def always(*_):
    return 1


def never(*_):
    return 0


def test_identity_covers_the_code_of_a_plugins_scorer_alone():
    assert Labeller(Scorer("own", 1, always)).identity() != Labeller(Scorer("own", 1, never)).identity()
    assert not any("scorer_code" in Labeller(name).identity() for name in SCORERS)


@pytest.fixture
def scored_by(monkeypatch):
    """Registers a rule as a scorer that takes its golds as given."""

    def register(rule):
        monkeypatch.setitem(SCORERS, "own", Scorer("own", 1, rule))
        return "own"

    return register


def test_other_scorers_get_their_golds_as_given(scored_by):
    golds = ("10", "10", "Acme Ltd.", '"90"')
    assert label(scored_by(lambda prediction, given, columns: tuple(given) == golds), "Acme Ltd.", *golds) == 1


@pytest.mark.parametrize(("reply", "expected"), [("Acme Ltd.", 1), ("Answer: Acme Ltd.", 1), ("ACME LTD.", 0)])
def test_extraction_costs_nothing_under_those_scorers_either(scored_by, reply, expected):
    assert label(scored_by(lambda prediction, golds, columns: golds[0] in prediction), reply, "Acme Ltd.") == expected


def test_a_structured_reply_and_its_gold_are_used_as_they_are():
    page = "The word is out.\n\nThis is page two."
    assert Labeller("exact").extract([(example(page, structured=True), page)]) == [page]
    assert label("exact", "Acme Ltd", "Acme Ltd.", structured=True) == 0


@pytest.mark.parametrize(
    ("reply", "gold", "expected"),
    [
        ("Chapter 1\nI don't know, she said.", "Chapter 1", 1),
        ("I don't know, she said.", "Chapter 1\nI don't know, she said.", 1),
        ("I don't know, she said. " + "And so on. " * 30, "Chapter 1", 1),
        ("I cannot read this page.", "Chapter 1", 0),
    ],
)
def test_a_page_is_no_refusal_for_holding_the_words_of_one(scored_by, reply, gold, expected):
    assert label(scored_by(lambda *_: 1), reply, gold, structured=True) == expected


def test_labels_lie_between_zero_and_one(scored_by):
    assert label(scored_by(lambda *_: -0.4), "a", "b") == 0
    assert label(scored_by(lambda *_: 1.0001), "a", "b") == 1
    assert isinstance(label(scored_by(lambda *_: float("nan")), "a", "b"), Failure)
