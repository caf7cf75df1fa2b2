"""Where the rules find an answer, and what they must leave alone."""

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.text import is_refusal
from harness.scoring import extract_answer
from tests.scoring.test_labeller import SIGN, label

HOW = " in this image?\nAnswer with only the text as it is printed."
TOTAL, DATE, SUPPLIER = (f"What is the {field}{HOW}" for field in ("total", "date", "supplier"))
CITIES = ["Oslo", "Lima", "Cairo", "Perth"]
CHOICE = "Which city is marked?\nA. Oslo\nB. Lima\nC. Cairo\nD. Perth\nAnswer with the letter."

AROUND_A_TOTAL = {
    "reasoning": [
        "<think>\nThe sum is on the last line.\n</think>\n\n@",
        "The answer is 7.00, or is it?\n</think>\n\nThe total is @.",
        "[THINK]Last line.[/THINK]@",
        "<think></think><answer>@</answer>",
    ],
    "markup": [
        *("<answer>@</answer>", "It is on the last line. <ANSWER> @ </ANSWER>", "<answer>@", "\\boxed{@}", "\\(@\\)"),
        *("So we get $\\boxed{\\text{@}}$.", "<|begin_of_box|>@<|end_of_box|>", "```text\n@\n```", "<b>@</b>"),
        *("<total>@</total>", "<result>@</result>", "<answer>@</answer><output>7.00</output>", "$\\text{@}$", "@</s>"),
        *('{"reasoning": "the last line", "answer": "@"}', "{'total': '@', 'tax': 2}", "Assistant: @", "答案：@"),
        "<|begin_of_thought|>Is it 7.00?<|end_of_thought|><|begin_of_solution|>@<|end_of_solution|>",
        *('{"answer": "@"}', '```json\n{"total": "@"}\n```'),
    ],
    "preface": [
        "Here is the total as printed:\n\n@",
        "Sure! Here's the total: @",
        "Certainly.\n\n@",
        "The items come to 40.00 before tax.\n\nAnswer: @",
        "The items come to 40.00 before tax.\n\n**Final Answer:** @",
        "The items come to 40.00 before tax. Therefore, the answer is @.",
        "The subtotal is 40.00 and tax is added. So the total is @.",
        "I looked at the last line.\n\n**@**",
        "Step 1: find the line\nStep 2: read it\nAnswer: @",
        "Let me read the receipt.\n\n### Answer\n@",
    ],
    "lead-in": [
        "Based on the image provided, the total is @.",
        "Looking at the receipt, the total is @.",
        "From the image you provided, I can see that the total comes to @.",
        "The total, including tax, is @.",
        "The receipt shows a total of @.",
        *("Judging by the photo, the total is @.", "The image shows that the total is @.", "I read the total as @."),
        *("Your total is @.", "TOTAL @", "Subtotal: 7.00\nTax: 2.10\nTotal: @", "Total: 7.00\nGrand Total: @"),
        "The items have a total of 7.00, and with tax the total is @.",
        *("Total Amount: @", "**Grand Total:** @", "Total (incl. GST): @", "Amount Due: @", "- Total: @"),
    ],
    "remark": [
        *("The total is @, including tax.", "@ (including VAT)", "The total is @, as shown at the bottom."),
        *("@\n\nThe answer is based on the last line.", "@\nQuestion: What is the tax on it.\nAnswer: 2.10"),
    ],
    "clause": [
        *("The total is @ and the tax is 2.10.", "The total is @, of which 2.10 is tax.", "@ is the total."),
        *("The total is **@** (bottom line).", "The total is @. Before tax, the total is 7.00."),
    ],
    "correction": [
        *("The total is 7.00. Wait, no. The total is @.", "7.00\n\nCorrection: @", "Answer: 7.00\nFinal answer: @"),
    ],
    "hedge": [
        *("Although the image is blurry, the total is @.", "I'm not sure, maybe @"),
        "I can't see the currency, but the total is @.",
        "The text is blurry, but the total is @.",
        "The total is @, but it is hard to read.",
        "I'm not sure. It looks like @",
        "It is hard to read, but my best guess is @.",
        "The image is unclear. However, the total appears to be @.",
    ],
}
FORMS = [form for forms in AROUND_A_TOTAL.values() for form in forms]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("total", ["42.10", "-9.00", "RM 1,118.40"])
def test_a_total_is_found(form, total):
    assert extract_answer(form.replace("@", total), TOTAL) == total


@given(st.sampled_from(FORMS), st.decimals(-9999, 9999, places=2))
def test_no_form_changes_a_label(form, total):
    reply = form.replace("@", str(total))
    assert [label("field", reply, str(gold), question=TOTAL) for gold in (total, total + 1)] == [1, 0]


@pytest.mark.parametrize(
    ("question", "reply", "expected"),
    [
        (DATE, "The stamp is at the top right.\n</think>\n\n3 May 2031", "3 May 2031"),
        (DATE, "The date is 3 May 2031, printed at the top.", "3 May 2031"),
        (TOTAL, "\\boxed{\\$1{,}118.40}", "$1,118.40"),
        (SUPPLIER, "Hale & Co.\nTrading Ltd", "Hale & Co. Trading Ltd"),
        (SUPPLIER, "Brightwell Pty.\nLtd.", "Brightwell Pty. Ltd"),
        (SUPPLIER, "J.R.\nOakes Bros.\nBakery", "J.R. Oakes Bros. Bakery"),
        (SUPPLIER, "Hale & Co.\n8 Elm Street", "Hale & Co"),
        (SUPPLIER, "Hale & Co.\nThey sell tea there.", "Hale & Co"),
        (SUPPLIER, "Hale Ltd.\nThank you", "Hale Ltd"),
        (SUPPLIER, "Brightwell.\nThank you", "Brightwell"),
        (SUPPLIER, "The supplier is Hale Ltd, as shown at the top.", "Hale Ltd"),
        (SUPPLIER, "Nowak Sp.\nz o.o.", "Nowak Sp. z o.o"),
        (SUPPLIER, "From what I can see, the supplier is Rain or Shine, as printed at the top.", "Rain or Shine"),
        (SUPPLIER, "Supplier Name: Hale Ltd", "Hale Ltd"),
    ],
)
def test_other_fields(question, reply, expected):
    assert extract_answer(reply, question) == expected


@pytest.mark.parametrize(
    "reply",
    [
        *("The pin sits on the west coast.\n\nThe correct answer is (B).", "The correct option is:\n\nB. Lima"),
        *("Answer: $B", "Answer: $B$", "\\boxed{B}", "\\boxed{\\textbf{(B)}}", "<answer>B</answer>"),
        *("<think>A or C?</think>B", "A is too far north. The best choice is B.", "It lies in Peru.\n\nB", "B.\nLima"),
        *("It lies in Peru.\n\nB. Lima", "Lima is in Peru, so the answer is B."),
        *("It is in Peru, which is option B.", "I'd go with B.", "Therefore, B.", "It is Lima. Option B is correct."),
    ],
)
def test_a_choice_is_found(reply):
    labels = [label("choice", reply, gold, question=CHOICE, columns={"choices": CITIES}) for gold in "ABCD"]
    assert labels == [0, 1, 0, 0]


@pytest.mark.parametrize("reply", ["<think>The answer is B", "B, but maybe D.", "B) is wrong", "I would not choose B."])
def test_an_option_that_is_only_mentioned_is_not_picked(reply):
    assert label("choice", reply, "B", question=CHOICE, columns={"choices": CITIES}) == 0


@pytest.mark.parametrize(
    "reply",
    [
        *("42.10\nor 48.10", "The total is 42.10, but it could be 48.10.", "The total is 42.10. It may also be 48.10."),
        *("I don't think the total is 42.10.", "If the total is 42.10, then I owe more.", "Total -42.10"),
        *("The total is 42.10 (in thousands).", "The total is 42.10, no wait, 48.10.", '{"total": null, "tax": 42.10}'),
        "I see a total of 48.10.\nThe cash given is:\n42.10",
        "<think>It could be so.\n\nAnswer: 42.10",
        "The total is 42.10, or 43.10 including tax.",
        "The total is 42.10, including tax, or maybe 48.10.",
        "The total is not 42.10.",
        "I can't see a total, but the tax is 42.10.",
    ],
)
def test_what_is_no_answer_gets_no_marks(reply):
    assert label("field", reply, "42.10", question=TOTAL) == 0


def test_an_offer_of_another_field_is_still_a_refusal():
    assert is_refusal(extract_answer("I can't see a total, but the date is 3 May 2031.", TOTAL))


PRINT = """Here is my heart: take it|Sure, why not|So the story goes|I think therefore I am|Total Amount: 4.20
4.20, including tax|Yes, we are open|Looking at the stars, we dream|$5|Ask us anything. The answer is yes
I can't help falling in love|Of course! 4.20"""


@pytest.mark.parametrize("text", PRINT.replace("\n", "|").split("|"))
def test_print_that_looks_like_a_lead_in_is_left_alone(text):
    assert extract_answer(text, SIGN) == text


@pytest.mark.parametrize(
    "piece", ["the total is 1, so ", "\\boxed{", "<answer>", "</think>", "a b. ", "a b ", "So, ", "\nAnswer: a b.", "$"]
)
def test_a_runaway_reply_is_simply_wrong(piece):
    assert label("field", "It is so. " + piece * 5_000, "42.10", question=TOTAL) == 0


def test_a_real_gold_given_as_the_reply_is_right(shared_data):
    rows = [json.loads(line) for line in (shared_data / "docvqa/anls_vectors.jsonl").read_text().splitlines()]
    asked = {(row["question"], gold) for row in rows for gold in row["answers"]}
    with (shared_data / "sroie/receipts.csv").open(newline="") as file:
        asked |= {
            (f"What is the {name}{HOW}", row[name]) for row in csv.DictReader(file) for name in ("company", "total")
        }
    assert [gold for question, gold in asked if gold and label("exact", gold, gold, question=question) != 1] == []
