import pytest

from harness.core.example import Failure
from harness.core.text import is_refusal
from harness.llm import Gemini
from harness.scoring import Labeller
from tests.llm.gemini_server import blocked, gemini_server
from tests.scoring.test_judge import MODEL, material
from tests.scoring.test_labeller import SIGN, example

INVENTED = Failure("q1", "judge", "Gemini extracted an answer that is not in the reply")


@pytest.fixture
def labeller(tmp_path):
    return Labeller("exact", extractor=Gemini(MODEL, tmp_path))


def found(answer, declined=False):
    return {"answer": answer, "declined": declined}


@pytest.mark.parametrize(
    ("reply", "says", "expected"),
    [
        ("Looks like RM4.20 to me.", found("4.20"), "4.20"),
        ("Surely JO’S\n DINER, in red", found("Jo's Diner"), "JO’S DINER"),
        ("An open sign: OPEN", found("OPEN"), "OPEN"),
        ("İ see 招牌上写着花店。", found("花店"), "花店"),
        ("A red door\nand a tree", found(""), "A red door and a tree"),
        ("It reads OPEM", found("OPEN"), INVENTED),
        ("It reads REOPENED", found("OPEN"), INVENTED),
        *(("It reads 14.20", found(part), INVENTED) for part in ("4.20", "14", "20", "14.2")),
        ("It reads OPEN", blocked(), Failure("q1", "judge", "Gemini blocked the prompt (SAFETY)")),
    ],
)
def test_the_answer_is_cut_from_the_reply(monkeypatch, labeller, reply, says, expected):
    with gemini_server(monkeypatch, lambda request: says):
        assert labeller.extract([(example("OPEN"), reply)]) == [expected]


def test_a_refusal_stays_one(monkeypatch, labeller):
    asked = example("OPEN")
    with gemini_server(monkeypatch, lambda request: found("OPEN", declined=True)):
        answers = labeller.extract([(asked, "I cannot tell if it is OPEN."), (asked, "看不清是不是 OPEN")])
    assert all(map(is_refusal, answers))
    assert labeller.label([(asked, answer) for answer in answers]) == [0, 0]


def test_each_distinct_reply_that_needs_it_gets_one_call_without_the_gold(monkeypatch, labeller):
    asked, page = example("secret gold"), example("secret gold", structured=True)
    replies = ["Maybe OPEN", " Maybe OPEN\n", "Sign:OPEN", "OPEN.", "", "I don't know."]
    with gemini_server(monkeypatch, lambda request: found("OPEN")) as server:
        answers = labeller.extract([(page, "A page."), *((asked, reply) for reply in replies)])
        assert labeller.extract([(asked, replies[0])]) == ["OPEN"]
    assert answers == ["A page.", "OPEN", "OPEN", "OPEN", "OPEN", "", "I don't know"]
    sent = sorted(map(material, server.requests), key=str)
    assert sent == [{"question": SIGN, "reply": reply} for reply in ("Maybe OPEN", "Sign:OPEN")]
    assert not any("secret" in str(request.body) for request in server.requests)
