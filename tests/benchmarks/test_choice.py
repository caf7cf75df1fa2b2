import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import QuestionError
from harness.scoring import find_scorer

CHOICES = ["A bar chart", "Oslo", "-5", "D.C. area"]


def picked(reply, choices=CHOICES):
    letters = "ABCD"[: len(choices)]
    return "".join(letter for letter in letters if find_scorer("choice").score(reply, [letter], {"choices": choices}))


@pytest.mark.parametrize(
    "reply",
    [
        *("B", "b", " B.\n", "(B)", "[b]", "B)", "B:", "**B**", '"B"', "Ｂ", "Option B", "B. Oslo", "(B) Oslo"),
        *("B Oslo", "B.Oslo", "B (Oslo)", "B - Oslo", "B, since it lies north", "B is correct", "Oslo", "oslo."),
        *("Oslo (B)", "Answer: B", "**Answer:** B", "The correct option is (B).", "The answer is: Oslo", "It is B."),
        *("A looks close, but the answer is B", "I choose B", "答案：B", "B. The capital of Norway"),
    ],
)
def test_ordinary_spellings(reply):
    assert picked(reply) == "B"


@pytest.mark.parametrize(
    "reply",
    [
        *("", "Cannot tell", "Because", "A pie chart", "The answer is a map", "E", "AB", "A or B", "A, B", "(A) (B)"),
        *("A. Oslo", "Oslo (A)", "Not B", "B is wrong", "5", "A. A bar chart B. Oslo", "B.C. era", "Answer:"),
    ],
)
def test_an_unclear_reply_picks_nothing(reply):
    assert picked(reply) == ""


def test_options_that_look_like_letters():
    assert [picked(reply) for reply in ("A bar chart", "-5", "D.C. area", "D. D.C. area")] == ["A", "C", "D", "D"]
    assert [picked(reply, ["B", "A", "X"]) for reply in ("A", "A. B", "X")] == ["A", "A", "C"]
    assert [picked(reply, ["Oslo", "Rome", "Oslo"]) for reply in ("Oslo", "C")] == ["AC", "C"]


@pytest.mark.parametrize(("gold", "columns"), [("B", {}), ("E", {"choices": CHOICES}), ("Oslo", {"choices": CHOICES})])
def test_a_row_that_cannot_be_scored_fails(gold, columns):
    with pytest.raises(QuestionError, match=r"'choices'|from A to D"):
        find_scorer("choice").score("B", [gold], columns)


@given(st.lists(st.sampled_from([*"ABCDE().:, *\n", "Oslo", "answer is ", " or "])).map("".join))
def test_no_reply_picks_two_different_options(reply):
    assert len(picked(reply)) <= 1


@pytest.mark.parametrize("piece", ["(", "a ", " (a", "answer is ", "*"])
def test_the_longest_reply_is_scored(piece):
    assert picked(piece * (100_000 // len(piece))) == ""
