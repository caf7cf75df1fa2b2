"""From scored answers to claims, thresholds and advice, on simulated documents whose true error is known."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.gate_simulation import POPULATIONS, Population, certified, trial
from harness.gate.claims import Claim, Planner, ScoredAnswers
from harness.gate.forecast import make_forecast, obstacle


def scored(group, wrong, confidence, field="total", **marks):
    marks = {"blank": False, "near": False, "cause": ""} | marks
    wide = {name: np.broadcast_to(each, len(wrong)) for name, each in (marks | {"field": field}).items()}
    return ScoredAnswers(confidence=confidence, wrong=wrong, group=group, file=group, **wide)


def forecast_of(selection, target=0.05, alone=()):
    planner, fields = Planner(selection, 1.0), [*dict.fromkeys(selection.field.tolist())]
    claims = planner.claims(targets := dict.fromkeys(fields, target), alone)
    forecast = make_forecast(planner, claims, targets, dict.fromkeys(fields, "text"))
    return forecast, obstacle(planner, claims[0], forecast)[0]


@pytest.mark.parametrize("per_field", [False, True])
def test_the_whole_procedure_keeps_its_promise_with_correlated_fields(per_field):
    random = np.random.default_rng(0)
    broken, accepted = np.mean([trial(POPULATIONS["correlated"], random, 0.1, per_field) for _ in range(100)], axis=0)
    assert broken <= 0.05
    assert accepted > 0.25


@pytest.mark.parametrize("per_field", [False, True])
def test_a_hopeless_field_changes_nothing_for_another(per_field):
    population, random = Population(accuracy=(0.92, 0.3, 0.0), separation=(2.5, -1, 0)), np.random.default_rng(0)
    for _ in range(10):
        halves = [population.draw(250, random) for _ in range(2)]
        alone = [ScoredAnswers(**{name: own[half.field == "0"] for name, own in vars(half).items()}) for half in halves]
        assert certified(*halves, 0.1, per_field) == certified(*alone, 0.1, per_field) != {}


def test_what_a_field_certifies_hardly_hangs_on_the_draw():
    population, random = Population(accuracy=(0.92, 0.92, 0.4), separation=(2.5, 2.5, 0.5)), np.random.default_rng(0)
    found = [certified(population.draw(250, random), population.draw(250, random), 0.1, True) for _ in range(20)]
    assert {tuple(claim.fields for claim in own) for own in found} == {(("0",), ("1",))}


def test_a_field_with_its_own_target_is_a_claim_of_its_own():
    selection = Population(accuracy=(0.99, 0.95, 0.95), separation=(3, 3, 3)).draw(600, np.random.default_rng(0))
    claims = Planner(selection, 1.0).claims({"0": 0.02, "1": 0.1, "2": 0.1}, {"0"})
    assert claims == [Claim(fields=("0",), max_error=0.02), Claim(fields=("1", "2"), max_error=0.1)]


def test_flawless_fields_stay_together_even_if_there_are_too_few_documents():
    group, field = np.arange(8).repeat(3), np.tile(["a", "b", "c"], 8)
    selection = scored(group, np.zeros(24, bool), np.ones(24), field)
    assert Planner(selection, 1.0).claims(dict.fromkeys("abc", 0.05), ()) == [
        Claim(fields=("a", "b", "c"), max_error=0.05)
    ]


def test_a_few_large_and_bad_groups_cannot_hide_behind_many_small_ones():
    random = np.random.default_rng(0)
    sizes = np.where(np.arange(1000) % 50 == 0, 100, 1)
    group = np.arange(1000).repeat(sizes)
    wrong = random.random((2, len(group))) < np.where(sizes[group] == 100, 0.25, 0.01)
    assert certified(*(scored(group, own, random.random(len(group))) for own in wrong), 0.05, False) == {}


def test_the_forecast_counts_answers_and_whole_documents():
    """Of 100 documents, every date is right. The 20 least sure totals are wrong."""
    group, field = np.arange(100).repeat(2), np.tile(["date", "total"], 100)
    confidence = np.column_stack([np.ones(100), np.arange(100) / 100]).ravel()
    forecast, _ = forecast_of(scored(group, confidence < 0.2, confidence, field), target=0.1)
    assert (forecast.fields["date"].right, forecast.fields["total"].right) == (1, 0.8)
    assert forecast.fields["total"].accepted == [0.8, 0.81, 0.84, 0.88, 1]
    assert (forecast.all_fields.accepted[3], forecast.whole_documents.accepted[:2]) == (1, [0.81, 0.83])
    assert (forecast.all_fields.right, forecast.whole_documents.right) == (0.9, 0.8)
    assert 0.8 <= forecast.whole_documents.expected < 1


def test_advice_names_the_true_cause():
    random = np.random.default_rng(0)
    group = np.arange(100).repeat([29] + [1] * 99)
    sure = random.random(len(group))
    assert "one group has 29 answers where most have 1" in forecast_of(scored(group, sure < 0, sure))[1]
    assert "more labelled documents" in forecast_of(scored(group[-40:], sure[:40] < 0, sure[:40]))[1]

    halves = random.random(600) < 0.5
    plain = scored(np.arange(600), halves, random.random(600))
    assert "a better model" in forecast_of(plain)[1]
    assert "invents an answer" in forecast_of(replace(plain, blank=halves))[1]
    assert "check those labels" in forecast_of(replace(plain, near=halves))[1]
    assert "never be accepted, as it rains" in forecast_of(replace(plain, cause=np.full(600, "it rains")))[1]
