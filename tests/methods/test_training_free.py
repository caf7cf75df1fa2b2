import numpy as np
import pytest

from harness.core.errors import HarnessError
from harness.core.evidence import (
    FirstTokenAttention,
    Greedy,
    ImageSimilarity,
    Reprompt,
    Samples,
    TokenLogprobs,
)
from harness.methods.consistency import SelfConsistency
from harness.methods.layer_range import ContextualLens, Svar
from harness.methods.logprob import TokenProb
from harness.methods.verbal import AskCalibration, PromptAbstain, PTrue
from harness.metrics import auroc
from harness.testing import SyntheticEvidence
from tests.methods.synthetic import fitted, given, reply, shuffled


def scores(method, values):
    return method.confidences(given(*method.needs(), np.array(values, dtype=np.float32)))


def logprobs_of(greedy):
    return TokenLogprobs().compute(None, {Greedy(): greedy})


def test_token_prob_is_the_geometric_mean():
    replies = [reply("a", np.log([0.9, 0.4])), reply("", [1e-7]), reply("b", [np.log(0.5)] * 5000)]
    logprobs = [logprobs_of(each) for each in replies]
    assert TokenProb().confidences(given(TokenLogprobs(), logprobs)) == pytest.approx([0.6, 1, 0.5])


def test_missing_probabilities_never_become_a_confidence():
    with pytest.raises(HarnessError, match="without the log-probabilities"):
        logprobs_of(reply("a", []))
    with pytest.raises(HarnessError, match="token_prob"):
        scores(TokenProb(), [[np.nan]])


def test_ask_calibration_maps_the_likeliest_rating():
    assert AskCalibration().needs()[0].options == ("1", "2", "3", "4", "5")
    assert scores(AskCalibration(), np.log(0.1 + 0.05 * np.eye(5))).tolist() == [0, 0.25, 0.5, 0.75, 1]


def test_p_true_weighs_true_against_false():
    assert PTrue().needs()[0].options == ("True", "False")
    logprobs = [np.log([0.3, 0.1]), [-2000, -2000], [-np.inf, -1]]
    assert scores(PTrue(), logprobs) == pytest.approx([0.75, 0.5, 0])


@pytest.mark.parametrize("method", [PTrue(), AskCalibration()])
@pytest.mark.parametrize("value", [-np.inf, np.nan])
def test_a_follow_up_without_probabilities_is_an_error(method, value):
    with pytest.raises(HarnessError, match="no probability"):
        scores(method, [[value] * len(method.options)])


def test_self_consistency_compares_extracted_answers():
    greedy = [reply("It says kitten.", extracted="kitten"), reply("")]
    samples = [
        (reply("kitten.", extracted="kitten"), reply("sitting"), reply("Kitten")),
        (reply(""), reply("a"), reply("")),
    ]
    found = SelfConsistency(samples=3, temperature=0.7).confidences(given(Samples(3, 0.7), samples, greedy))
    assert found == pytest.approx([(1 + 4 / 7 + 1) / 3, 2 / 3])


def test_prompt_abstain_keeps_its_answers_and_gives_up_its_refusals():
    method = PromptAbstain(instruction="Say so if unsure.")
    replies = [
        reply("It says exit.", extracted="exit"),
        reply("I don’t know."),
        reply("i do not know"),
        reply(""),
    ]
    answers = given(Reprompt("Say so if unsure."), replies)
    assert method.confidences(answers).tolist() == [1, 0, 0, 1]
    assert method.own_answers(answers) == ["exit", None, None, ""]


def test_svar_averages_over_heads_and_its_layers():
    assert scores(Svar(layers=(1, 2)), [[[1, 1], [0.1, 0.3], [0.5, 0.7], [0, 0]]]) == pytest.approx([0.4])


def test_contextual_lens_maps_the_greatest_cosine_of_its_layers():
    cosines = [[0.9, -0.2, 0.5, 0.9], [0, -1, -1, 0], [0, 1.000001, 0, 0]]
    assert scores(ContextualLens(layers=(1, 2)), cosines) == pytest.approx([0.75, 0, 1])


@pytest.mark.parametrize(("kind", "strength"), [(Svar, 0.7), (ContextualLens, 1.5)])
def test_the_planted_range_is_chosen(kind, strength):
    method = fitted(kind(), SyntheticEvidence(layers=12, planted=(4, 5, 6), strength=strength), size=3000)
    assert method.diagnostics()["layers"] == [4, 5, 6]


def test_contextual_lens_keeps_to_the_middle_unless_told():
    source = SyntheticEvidence(planted=(0,), strength=4)
    assert set(fitted(ContextualLens(), source).diagnostics()["layers"]) <= {2, 3, 4, 5}
    assert 0 in fitted(ContextualLens(search=(0, 1)), source).diagnostics()["layers"]


@pytest.mark.parametrize("method", [Svar(), ContextualLens()])
def test_a_chosen_range_stays_at_chance_on_shuffled_labels(method):
    train, validation, test = (shuffled(SyntheticEvidence().split(method, 600, seed), seed + 9) for seed in range(3))
    method.fit(train, validation)
    assert auroc(method.confidences(test.answers), test.labels) == pytest.approx(0.5, abs=0.08)


def test_layers_that_the_model_lacks_are_an_error():
    with pytest.raises(HarnessError, match="no layer 3; set `layers` within 0 to 2"):
        Svar(layers=(1, 3)).confidences(given(FirstTokenAttention(), [np.zeros((3, 2))]))
    with pytest.raises(HarnessError, match="fit it on this model"):
        fitted(ContextualLens(), SyntheticEvidence()).confidences(given(ImageSimilarity(), [np.zeros(30)]))
