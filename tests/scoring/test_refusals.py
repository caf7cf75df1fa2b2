import pytest

from harness.core.text import is_refusal

REFUSALS = """I don't know|I don’t know.|i dont know|I do not know the total.|**I DON'T KNOW**|I'm not sure
I am not entirely sure.|Unanswerable.|The question is unanswerable|I cannot read the text.|I can't see a date
Sorry, I can't determine that.|I'm sorry, but I am unable to read it|Not enough information.|Unknown
There is no text in the image.|There is no date on this receipt.|The image does not contain a price.
The total is not visible.|It cannot be determined.|Answer: I don't know|not found|i can't find it|No idea
I'm sorry, but I can't transcribe this document.|I'm unable to process this image.|I won't be able to read that
I can't help with reading personal documents.|I'm not allowed to share that.|The total is not present in the image.
The image does not include a total.|No total is shown.|There is no invoice number visible.|I did not find a total.
The receipt doesn't list a due date.|The date isn't printed on this receipt.|No PO number found|I see no total
There doesn't appear to be a date.|The page is blank.|The total does not appear in the image.|Total not visible
No total is shown. The page is torn.|I can't read it. It looks like a receipt.|There is no total. It says THANK YOU
I'm not sure. I cannot read it.|The supplier is not listed.|No supplier shown
The total cannot be found in the image.|It's too blurry to read|I can't assist with that.
As an AI language model, I cannot view images.|Apologies, I cannot open the file.|I can't complete this request.
I'm having trouble reading the text.|Unable to extract text from this image.|Please provide a clearer image.
I cannot make it out.|The receipt does not display a tip.|The tax ID is missing.|The total is covered by a stamp.
The image shows a cat. There is no total.|The image you provided does not contain a total.|It doesn't say.|None found
Looking at the image, I don't see a total.|It appears that there is no total.|The text is too small to read."""
ANSWERS = """NO PARKING|Sorry, we're closed|Unknown Pleasures|No|No entry|None|NOT FOR SALE|Know Your Rights
I can't believe it's not butter|There is no place like home|No refunds on this ticket|Not Sure Records
Cannot be exchanged|I'm not sure, but it is 4.20|The total is 4.20 and the date is not visible|No texting
This ticket does not include parking|INSUFFICIENT FUNDS|No refunds given|No fault found|The tip is not included
I can't help falling in love|This offer is not available in stores|There is no charge|No name Saloon
I'm not sure. It looks like 9.00|I can't see the currency, but the total is 42.10.|Not found. Try again|
Please provide your ID at the desk|This is not a bill|I won't back down|It doesn't matter|The card does not expire"""


@pytest.mark.parametrize("text", REFUSALS.replace("\n", "|").split("|"))
def test_refusals(text):
    assert is_refusal(text)


@pytest.mark.parametrize("text", ANSWERS.replace("\n", "|").split("|"))
def test_print_and_hedged_answers_are_not_refusals(text):
    assert not is_refusal(text)
