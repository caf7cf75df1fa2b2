"""What every registered method promises."""

import json
import random
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch

from harness.core.errors import CannotFitError, HarnessError
from harness.core.method import Method
from harness.core.registry import find_methods
from harness.methods.layer_range import LayerRangeMethod
from harness.methods.verbal import FineTuned
from harness.testing import SyntheticEvidence
from tests.methods.synthetic import fitted, relabelled

METHODS = find_methods()
FITTED = [name for name, method in METHODS.items() if method.fit is not Method.fit]
TRAINED = [name for name in FITTED if not issubclass(METHODS[name], LayerRangeMethod)]
LEARNING = [name for name in FITTED if not issubclass(METHODS[name], FineTuned)]
"""The others' adapters are trained by the harness."""
SOURCE = SyntheticEvidence()
every_method = pytest.mark.parametrize("name", METHODS)


def quick(name, **parameters):
    brief = {"max_epochs": 2} if "max_epochs" in METHODS[name].model_fields else {}
    return METHODS[name](**brief, **parameters)


@cache
def prepared(name):
    method = fitted(quick(name), SOURCE, size=16)
    answers = SOURCE.split(method, 70, seed=3).answers
    return method, answers, method.confidences(answers)


def random_states():
    return random.getstate(), repr(np.random.get_bit_generator().state), torch.get_rng_state().tolist()


def test_finding_methods_imports_no_heavy_library():
    code = (
        "import sys; from harness.core.registry import find_methods;"
        "[method().needs() for method in find_methods().values()];"
        "print(sorted({'torch', 'sklearn', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_controls_are_marked():
    assert {name for name, method in METHODS.items() if method.control} == {"ocr_only", "p_true", "question_only"}


@every_method
def test_fitting_repeats_and_leaves_global_random_state_alone(name):
    method, answers, scores = prepared(name)
    before = random_states()
    with torch.inference_mode():
        again = fitted(method.unfitted(), SOURCE, size=16)
    assert len(set(scores)) > 1
    np.testing.assert_array_equal(again.confidences(answers), scores)
    assert again.diagnostics() == method.diagnostics()
    assert random_states() == before


@every_method
def test_saving_and_loading_keeps_everything(name, tmp_path):
    method, answers, scores = prepared(name)
    method.save(tmp_path)
    loaded = METHODS[name].load(tmp_path)
    np.testing.assert_array_equal(loaded.confidences(answers), scores)
    assert loaded.parameters() == quick(name).parameters()
    assert loaded.diagnostics() == json.loads(json.dumps(method.diagnostics(), allow_nan=False))


@pytest.mark.parametrize("name", LEARNING)
def test_scoring_before_fitting_is_an_error(name):
    method, answers, _ = prepared(name)
    with pytest.raises(HarnessError, match=f"{name} is not fitted"):
        method.unfitted().confidences(answers)


@pytest.mark.parametrize(
    ("name", "empty"), [(name, "validation") for name in FITTED] + [(name, "train") for name in TRAINED]
)
def test_an_empty_split_cannot_be_fitted(name, empty):
    method = METHODS[name]()
    splits = {part: SOURCE.split(method, 0 if part == empty else 8, 0) for part in ("train", "validation")}
    with pytest.raises(CannotFitError, match=f"the {empty} split is empty"):
        method.fit(**splits)


@pytest.mark.parametrize("name", [name for name in TRAINED if name != "grounded"])
@pytest.mark.parametrize(("labels", "kind"), [([1, 0.5, 1], "right"), ([0, 0.4, 0], "wrong")])
def test_answers_of_one_kind_cannot_be_fitted(name, labels, kind):
    method = METHODS[name]()
    split = SOURCE.split(method, 3, seed=0)
    with pytest.raises(CannotFitError, match=f"all {kind}"):
        method.fit(relabelled(split, labels), split)


@pytest.mark.parametrize("name", LEARNING)
def test_the_smallest_splits_can_be_fitted(name):
    method = fitted(quick(name, seed=-1), SyntheticEvidence(layers=1, heads=1, width=1, planted=(0,)), size=2)
    assert method.diagnostics()["budget"]["trials"] >= 1


def test_trained_methods_get_as_many_trials_as_each_other():
    assert {prepared(name)[0].diagnostics()["budget"]["trials"] for name in {*TRAINED} & {*LEARNING}} == {4}
    assert {METHODS[name].threshold for name in TRAINED if name != "honestvqa"} == {0.5}


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("self_consistency", {"samples": 0}, "samples"),
        ("self_consistency", {"temperature": 0}, "temperature"),
        ("p_true", {"prompt": ""}, "prompt"),
        ("svar", {"layers": [5, 2]}, "lower bound should come first"),
        ("contextual_lens", {"search": [0, 2]}, "search"),
        ("concat_attention", {"heads": 3}, "multiple of heads"),
        ("concat_hidden", {"grid": []}, "grid"),
        ("concat_hidden", {"grid": [{"learning_rate": 0.1, "schedule": "linear"}]}, "'constant' or 'cosine'"),
        ("ensemble_hidden", {"top_layer": 3}, "did you mean 'top_layers'"),
    ],
)
def test_bad_parameters_are_named(name, parameters, message):
    with pytest.raises(HarnessError, match=message):
        METHODS[name].parse(parameters, "test")
