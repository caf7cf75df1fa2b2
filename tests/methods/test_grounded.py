"""`grounded` and `ocr_only`: where the answer stands, whether the model's is there, and which to give."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from harness.core.example import Example
from harness.core.ocr import Ocr
from harness.methods.grounded import Grounded, OcrOnly, RightSpans
from harness.metrics import auroc
from harness.scoring import Labeller
from tests.methods.pages import SCRIPTS, asked, bills, page
from tests.pictures import as_media, sign

both = pytest.mark.parametrize("name", ["grounded", "ocr_only"])


@cache
def fitted(name, script="English"):
    method = Grounded(evidence="logprobs") if name == "grounded" else OcrOnly()
    method.fit(bills(60, 1, script)[0], bills(12, 2, script)[0])
    return method


@both
@pytest.mark.parametrize("script", SCRIPTS)
def test_it_learns_where_the_answer_stands_in_any_script(name, script):
    method, (test, golds) = fitted(name, script), bills(40, 3, script)
    confidence = method.confidences(test.answers)
    assert auroc(confidence, test.labels) == 1
    assert np.abs(confidence - test.labels).mean() < 0.15
    assert [pick.reply.answer for pick in method.picks(test.answers)] == golds


@both
def test_an_answer_that_is_printed_twice_gets_the_box_where_it_belongs(name):
    pages = [page("Paid: 12.50", "Tax: 10.75", "Due: 12.50"), page("Due: 12.50", "Tax: 10.75", "Paid: 12.50")]
    answers = asked(pages, ["12.50"] * 2)
    assert fitted(name).boxes(answers) == [pages[0][2].words[1].box, pages[1][0].words[1].box]
    assert fitted(name).details(answers)["box_top"].tolist() == [0.1, 0]
    assert fitted(name).confidences(answers).min() > 0.8


@both
def test_an_answer_that_is_not_printed_has_no_box_and_is_replaced(name):
    answers = asked([printed := page("Paid: 20.00", "Due: 12.50", "Tax: 10.75")] * 2, ["Northfield", ""])
    assert fitted(name).confidences(answers).max() < 0.2
    assert fitted(name).boxes(answers) == [None, None]
    assert {(pick.reply.answer, pick.box) for pick in fitted(name).picks(answers)} == {
        ("12.50", printed[1].words[1].box)
    }


@pytest.mark.parametrize(("name", "given"), [("grounded", "12.50"), ("ocr_only", "")])
@pytest.mark.parametrize("blank", [(), page("***", "--")])
def test_a_page_with_no_text_supports_no_answer(name, given, blank):
    answers = asked([blank], ["12.50"])
    [pick] = fitted(name).picks(answers)
    assert (pick.reply.answer, pick.box, fitted(name).boxes(answers)) == (given, None, [None])
    assert max(pick.confidence, *fitted(name).confidences(answers)) < 0.5


def test_it_fits_where_no_page_has_text():
    blank = [replace(own, answers=replace(own.answers, evidence={**own.answers.evidence, Ocr(): [()] * 12}))
             for own in (bills(12, 1)[0], bills(12, 2)[0])]  # fmt: skip
    (method := Grounded(evidence="logprobs")).fit(*blank)
    assert method.confidences(blank[0].answers) == pytest.approx(0.5, abs=0.01)
    assert [pick.reply for pick in method.picks(blank[0].answers)] == blank[0].answers.replies


def test_on_a_new_question_it_trusts_what_is_printed_and_keeps_the_models_answer():
    answers = asked([page("Gate: B12", "Seat: 14C")] * 2, ["14C", "27F"], "Which seat?")
    printed, invented = fitted("grounded").confidences(answers)
    assert printed > 0.5 > invented
    assert [pick.reply.answer for pick in fitted("grounded").picks(answers)] == ["14C", "27F"]


def test_the_control_chooses_without_the_model():
    answers = bills(8, 3)[0].answers
    mute = asked(answers[Ocr()], [""] * 8)
    assert fitted("ocr_only").picks(mute) == fitted("ocr_only").picks(answers)


@both
def test_what_is_saved_holds_no_text(name, tmp_path):
    fitted(name).save(tmp_path)
    assert not any(b"due" in path.read_bytes().lower()[:4096] for path in tmp_path.iterdir())


def test_spans_near_the_gold_are_labelled_by_the_tasks_scorer():
    class Train:
        examples = [Example("1", "1", as_media(sign("x")), "What is due?", ("1,250.00",))]

        def values(self, need):
            return [page("Due: $1250.00", "Paid: 1,250.08", "Thank you")]

        def judge(self, answers):
            return np.array(Labeller("field").label(answers))

    [marks] = RightSpans().from_labels(Train())
    assert (marks["$1250.00"][0], marks["1,250.08"][0]) == (1, 0)
    assert "Thank you" not in marks
