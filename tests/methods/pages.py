"""Pages of OCR text, written out or made up."""

import numpy as np

from harness.core.evidence import TokenLogprobs
from harness.core.example import Box, Word
from harness.core.method import Answers, Labelled
from harness.core.needs import GREEDY
from harness.core.ocr import Ocr, TextLine
from harness.methods.grounded import RightSpans
from tests.methods.synthetic import reply

SCRIPTS = {
    "English": ("What is due?", "Due", "Paid", "Tax", "0123456789"),
    "Chinese": ("应付多少？", "合计", "实收", "税额", "0123456789"),
    "Arabic": ("ما هو المبلغ؟", "المجموع", "المدفوع", "الضريبة", "٠١٢٣٤٥٦٧٨٩"),
}
"""A question, the label of its answer, two other labels, and the digits."""


def line(text, row, left=0.1, score=0.99):
    words, top = [], 0.05 * row
    for word in text.split():
        start = left + 0.01 * text.index(word)
        words.append(Word(word, Box(start, top, start + 0.01 * len(word), top + 0.04)))
    return TextLine(text, Box(left, top, left + 0.01 * len(text), top + 0.04), score, tuple(words))


def page(*texts):
    return tuple(line(text, row) for row, text in enumerate(texts))


def asked(pages, said, question="What is due?"):
    """The model is equally sure of every answer."""
    replies = [reply(text) for text in said]
    logprobs = [np.array(each.logprobs, np.float32) for each in replies]
    return Answers([question] * len(pages), {GREEDY: replies, Ocr(): pages, TokenLogprobs(): logprobs})


def bills(count, seed, script="English"):
    """A split and its golds. Of three amounts in any order, the model gives the right one, another, or none."""
    question, *labels, digits = SCRIPTS[script]
    random, pages, said, golds = np.random.default_rng(seed), [], [], []
    for number in range(count):
        values = random.choice(9000, 4, replace=False) + 1000
        amounts = [f"{value / 100:.2f}".translate(str.maketrans("0123456789", digits)) for value in values]
        pages.append(page(*(f"{labels[at]}: {amounts[at]}" for at in random.permutation(3))))
        said.append(amounts[(0, 1, 0, 3)[number % 4]])
        golds.append(amounts[0])
    answers = asked(pages, said, question)
    evidence = {**answers.evidence, RightSpans(): [{gold: (1.0, 1.0)} for gold in golds]}
    right = np.array([one == other for one, other in zip(said, golds, strict=True)], float)
    return Labelled(Answers(answers.questions, evidence), right, [*map(str, range(count))]), golds
