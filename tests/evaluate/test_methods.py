"""Sweeps, adapters, answer quality and costs, in whole runs."""

from pathlib import Path

import numpy as np
import pytest

import harness
from harness.core.candidates import ForcedState, WordDistances
from harness.evaluate import RunConfig
from harness.evaluate.config import methods_of
from harness.metrics import grounding_iou
from harness.models.hf import Tuner, lora
from tests.projects import by_method, timeless

CONFIGS = Path(__file__).parents[2] / "configs"
BRIEF = {"vlm_judge": {"max_steps": 2}}


def lined_up(file=None, **flags):
    return [spec.method for spec in methods_of(RunConfig.from_flags(flags, file))]


def test_fast_neither_fine_tunes_nor_reads_again_and_all_lacks_only_an_unnamed_second_model():
    everything, fast = ({method.name for method in lined_up(methods=group)} for group in ("all", "fast"))
    assert everything == harness.find_methods().keys() - {"cross_model"}
    assert everything - fast == {"vlm_judge", "r_tuning", "zoom", "view_consistency"}
    named = {"method_args": {"cross_model": {"model": "org/other"}}}
    assert {method.name for method in lined_up(methods="all", **named)} == harness.find_methods().keys()
    with pytest.raises(harness.HarnessError, match=r"needs its model; add --method_args cross_model\.model="):
        lined_up(methods="cross_model")


def test_each_setting_of_a_sweep_is_a_row_of_its_own(project, cli):
    flags = project.flags(
        methods="self_consistency,svar",
        limit=20,
        sweep="self_consistency.samples=1,2,self_consistency.temperature=1,0.5",
    )
    done = cli(*flags, "--sweep", "svar.layers=[0,1],[1,2]", "--method_args", "svar.search=[0,0.5]")
    assert done.status == 0
    assert len(harness.load_results(project.folder / "runs")) == 3 + (4 + 1) + (2 + 1)
    for name in (
        "self_consistency (samples=2) ",
        "(samples=1, temperature=0.5)",
        "svar (layers=[1, 2], search=[0.0, 0.5])",
    ):
        assert name in done.out


def test_the_shipped_configs_hold_the_papers_settings():
    ablations = [
        method.changed_parameters()
        for method in lined_up(CONFIGS / "honestvqa_ablations.yaml")
        if method.name == "honestvqa"
    ]
    assert ablations == [{}, {"lambda_1": 0}, {"lambda_2": 0}]
    swept = lined_up(CONFIGS / "honestvqa_sensitivity.yaml")
    assert len(swept) == 1 + 4 * 4
    assert {method.lambda_2 for method in swept} == {0.01, 0.03, 0.05, 0.07, 0.1}


def test_an_adapter_is_trained_once_per_fold_and_changes_no_other_evidence(project, costs, monkeypatch):
    trained, fine_tune = [], Tuner.fine_tune
    monkeypatch.setattr(Tuner, "fine_tune", lambda *args: trained.append(args[1]) or fine_tune(*args))
    settings = {"folds": 2, "method_args": BRIEF}
    with monkeypatch.context() as patch:
        patch.setattr(lora, "encode", lambda *_: pytest.fail("the images were encoded as they were answered"))
        first = by_method(project.run(methods="vlm_judge", log_samples=True, **settings))["vlm_judge"]
    assert len(trained) == 2
    for fold, course in enumerate(trained):
        tested = {row["media"] for row, own in zip(project.samples(), first.questions.fold, strict=True) if own == fold}
        seen = {each.prompt.media.name for each in (*course.train, *course.validation)}
        assert not seen & tested
    assert first.fits[0].diagnostics["budget"]["steps_run"] == 2
    assert not list((project.folder / "cache" / "training").glob("*/*"))

    after = by_method(project.run(methods="p_true,vlm_judge", **settings))
    alone = by_method(project.run(methods="p_true", folds=2, cache_dir=project.folder / "other"))
    np.testing.assert_allclose(after["p_true"].questions.confidence, alone["p_true"].questions.confidence, atol=1e-5)
    assert (len(trained), timeless([after["vlm_judge"]])) == (2, timeless([first]))
    assert after["vlm_judge"].cost.fit_seconds == pytest.approx(first.cost.fit_seconds, abs=0.05)
    assert after["vlm_judge"].cost.flops == first.cost.flops > 0

    project.write_rows([row | {"answer": "other"} if row["id"].endswith("1/0") else row for row in project.rows()])
    project.run(methods="vlm_judge", **settings)
    assert len(trained) > 2


def test_costs_are_measured_once_and_stay_true_from_the_store(project, costs, asked):
    settings = {"methods": "token_prob,self_consistency,svar,visual_attention,fused", "limit": 40}
    results = by_method(project.run(**settings))
    first = {name: result.cost for name, result in results.items()}
    [(train, validation)] = [(fit.train, fit.validation) for fit in results["svar"].fits]
    asked.clear()
    again = {name: result.cost for name, result in by_method(project.run(**settings | {"limit": 20})).items()}
    assert asked == []
    assert (first["token_prob"].flops, first["token_prob"].peak_bytes, first["oracle"]) == (0, 0, None)
    assert first["self_consistency"].flops > 2 * first["svar"].flops > 0
    assert first["fused"].flops < 1.2 * first["visual_attention"].flops
    assert {first[name].labels for name in ("token_prob", "svar", "visual_attention")} == {train + validation}
    for name in ("self_consistency", "svar"):
        kept = {"flops", "peak_bytes", "seconds_spread", "timed", "hardware"}
        assert again[name].model_dump(include=kept) == first[name].model_dump(include=kept)
        assert first[name].timed == 6


def test_answer_quality_has_base_and_calibrated_rows_and_gold_anchors_only_for_train(project, asked, cli):
    rows = [row | {"box": [0.0, 0.0, 0.5, 1.0]} for row in project.rows()]
    project.write_rows([row | {"answer": row["answer"] + "!"} for row in rows])
    with (project.folder / "signs.yaml").open("a") as file:
        file.write("doc_to_region: box\n")
    done = cli(*project.flags(methods="honestvqa", scorer="anls"))
    result = next(each for each in harness.load_results(project.folder / "runs") if each.role == "method")
    anchored = [
        request for request in asked if request and any(isinstance(need, ForcedState) for need in request.needs)
    ]
    assert len(anchored) == result.fits[0].train
    base, calibrated = result.quality["base"], result.quality["calibrated"]
    assert base.keys() == {"accuracy", "token_f1", "h_score", "auroc", "coverage_at_10", "iou", "low_iou"}
    assert calibrated.keys() == {*base, "accuracy_gain"}
    assert calibrated["accuracy_gain"].value == pytest.approx(calibrated["accuracy"].value - base["accuracy"].value)
    assert base["accuracy"] == pytest.approx(result.metrics["accuracy"], abs=1e-12)
    assert 0.1 < base["iou"].value < 0.9
    assert "Answer quality" in done.out
    assert any(isinstance(need, WordDistances) for request in asked if request for need in request.needs)
    assert asked.count(None) == 1  # the model is loaded once


def test_grounding_follows_a_worked_example():
    attention = np.array([[0.4, 0.2], [0.19, 0.0]])
    assert grounding_iou(attention, (0.25, 0.25, 0.75, 1.0)) == pytest.approx(0.125 / (0.5 + 0.375 - 0.125))
    assert grounding_iou(attention, (0, 0, 1, 0.5)) == 1
    assert grounding_iou(attention, (0, 0.5, 1, 1)) == grounding_iou(np.zeros((2, 2)), (0, 0, 1, 1)) == 0
