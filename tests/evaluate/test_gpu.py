"""Whole runs on a GPU."""

import numpy as np
import pytest
import torch

from tests.projects import by_method

pytestmark = pytest.mark.gpu

ON_GPU = {"device": "cuda", "sampler": "hf"}


def test_confidences_in_float32_are_the_cpus(project):
    methods = "token_prob,self_consistency,p_true,contextual_lens,rauq"
    on_cpu = by_method(project.run(methods=methods))
    exact = {"model_args": {"dtype": "float32"}, "cache_dir": project.folder / "other"}
    for name, result in by_method(project.run(methods=methods, **ON_GPU, **exact)).items():
        np.testing.assert_allclose(result.questions.confidence, on_cpu[name].questions.confidence, atol=1e-4)


def test_every_method_reports_with_its_cost(project, costs):
    brief = {name: {"max_steps": 2} for name in ("vlm_judge", "r_tuning")}
    run = project.run(methods="all", method_args=brief, perturb="noise", **ON_GPU)
    assert (run.complete, run.skipped) == (True, [])
    measured = {each.identity.method: each.cost for each in run.results if each.cost and each.cost.flops}
    assert {"self_consistency", "fused", "honestvqa", *brief} <= measured.keys()
    assert {cost.hardware for cost in measured.values()} == {torch.cuda.get_device_name()}
