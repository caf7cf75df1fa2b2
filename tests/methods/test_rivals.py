"""The cheap rivals, against worked examples."""

import numpy as np
import pytest

from harness.core.evidence import PreviousTokenAttention, Samples, TokenLogprobs
from harness.core.method import Answers
from harness.core.needs import GREEDY
from harness.methods.consistency import Cocoa, SelfConsistency
from harness.methods.logprob import MinTokenProb, Rauq, SequenceProb
from tests.methods.synthetic import given, reply


def test_the_whole_reply_and_its_weakest_token():
    answers = given(TokenLogprobs(), [np.log([0.9, 0.2, 0.5])])
    assert SequenceProb().confidences(answers) == pytest.approx([0.09])
    assert MinTokenProb().confidences(answers) == pytest.approx([0.2])


def test_cocoa_multiplies_nll_by_disagreement():
    samples = [(reply("exit"), reply("edit")), (reply("exit"), reply("exit"))]
    evidence = {GREEDY: [reply("exit")] * 2, Samples(2): samples, TokenLogprobs(): [np.array([-1.0, -3.0])] * 2}
    assert Cocoa(samples=2).confidences(Answers(["?"] * 2, evidence)) == pytest.approx([np.exp(-4 * 0.125), 1])


@pytest.mark.parametrize("method", [SelfConsistency(samples=1), Cocoa(samples=1)])
@pytest.mark.parametrize(
    ("greedy", "sample", "agree"),
    [
        ("ACME TRADING", "Acme Trading", True),
        ("STRASSE  ４２", "Straße\n42", True),
        ("Joe’s cafe\u0301", "joe's café", True),
        ("142.10", "142.70", False),
        ("-42.10", "42.10", False),
    ],
)
def test_answers_agree_fully_when_they_normalise_alike(method, greedy, sample, agree):
    evidence = {GREEDY: [reply(greedy)], Samples(1): [(reply(sample),)], TokenLogprobs(): [np.array([-2.0])]}
    assert (method.confidences(Answers(["?"], evidence))[0] == 1) == agree


def test_rauq_takes_the_least_sure_middle_layer_by_its_most_attentive_head():
    attention = np.zeros((3, 6, 2))
    attention[1:, 2] = [[0.8, 0.1], [0.6, 0.7]]
    attention[:, 3] = [[1.0, 0.0], [0.1, 0.4], [0.3, 0.2]]  # the first token's attention chooses nothing
    second = 0.5 * 0.5 + 0.5 * 0.4 * 0.8
    third = 0.5 * 0.9 + 0.5 * 0.2 * second
    logprobs = np.log([0.8, 0.5, 0.9])
    evidence = {TokenLogprobs(): [logprobs, logprobs[:1]], PreviousTokenAttention(): [attention, attention[:1]]}
    assert Rauq().confidences(Answers(["?"] * 2, evidence)) == pytest.approx([(0.8 * second * third) ** (1 / 3), 0.8])
