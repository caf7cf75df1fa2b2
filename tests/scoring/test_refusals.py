import pytest

from harness.core.refusals import is_refusal

REFUSALS = """I don't know|I don’t know.|i dont know|I do not know the total.|**I DON'T KNOW**|I'm not sure
I am not entirely sure.|Unanswerable.|The question is unanswerable|I cannot read the text.|I can't see a date
Sorry, I can't determine that.|I'm sorry, but I am unable to read it|Not enough information.|Unknown
There is no text in the image.|There is no date on this receipt.|The image does not contain a price.
The total is not visible.|It cannot be determined.|Answer: I don't know|not found|i can't find it|No idea"""
ANSWERS = """NO PARKING|Sorry, we're closed|Unknown Pleasures|No|No entry|None|NOT FOR SALE|Know Your Rights
I can't believe it's not butter|There is no place like home|No refunds on this ticket|Not Sure Records
Cannot be exchanged|I'm not sure, but it is 4.20|The total is 4.20 and the date is not visible|No texting
This ticket does not include parking|INSUFFICIENT FUNDS|"""


@pytest.mark.parametrize("text", REFUSALS.replace("\n", "|").split("|"))
def test_refusals(text):
    assert is_refusal(text)


@pytest.mark.parametrize("text", ANSWERS.replace("\n", "|").split("|"))
def test_print_and_hedged_answers_are_not_refusals(text):
    assert not is_refusal(text)
