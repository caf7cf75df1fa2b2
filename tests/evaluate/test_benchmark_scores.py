"""Scores by kind of question, boxes on the model's own scale, and images of extreme sizes."""

import json

import pytest
from PIL import Image

import harness
from harness.core.evidence import VisualAttention
from harness.core.example import Example
from harness.core.needs import GREEDY
from harness.evaluate.dataset import _with_box_frame
from harness.models import ModelConfig, find_backend
from harness.scoring import Labeller
from tests.models.reference import collect, requests_for
from tests.pictures import as_media, sign


def test_results_are_broken_down_by_tag(project):
    """Each image's first question is right and its second wrong."""
    task = project.folder / "signs.yaml"
    task.write_text(task.read_text() + "tags: [kind]\nreport_by: [kind]\n")
    kinds = {"0": "en/first", "1": "en/second"}
    rows = [row | {"kind": "cn/odd" if row["id"] == "7/1" else kinds[row["id"][-1]]} for row in project.rows()]
    project.write_rows(rows)
    run = project.run(methods="token_prob", folds=2)
    parts = next(each for each in run.results if each.identity.method == "always_abstain").breakdown["kind"]
    assert {value: (part.questions, part.accuracy, part.a_acc) for value, part in parts.items()} == {
        "cn/odd": (1, 0, 1),
        "en/first": (40, 1, 0),
        "en/second": (39, 0, 1),
    }
    assert "Unweighted means: cn 0.000 (over 1), en 0.500 (over 2)." in harness.render(run.results)
    assert json.loads(harness.render(run.results, "json"))[0]["breakdown"]["kind"]["en/first"]["tested"] == 40


@pytest.mark.parametrize(
    ("family", "arguments", "reply"),
    [
        ("qwen2_5_vl", {}, "[0, 294, 602, 588]"),  # its processor makes 1200 x 600 into 1204 x 588
        ("qwen2_5_vl", {"longest_edge": 560}, "[0, 140, 280, 280]"),
        ("qwen2_5_vl", {"boxes": "thousandths"}, "[0, 500, 500, 1000]"),
        ("qwen3_vl", {}, "[0, 500, 500, 1000]"),
        ("gemma3", {"boxes": "pixels"}, "[0, 300, 600, 600]"),
    ],
)
def test_boxes_are_scored_on_the_models_own_scale(tiny_model, tmp_path, family, arguments, reply):
    backend = find_backend(ModelConfig(model=str(tiny_model(family)), model_args=arguments, device="cpu"), tmp_path)
    columns = {"type": "text grounding en", "question": "Where is it?", "eval": "None"}
    example = Example("a", "a", as_media(sign("EXIT", (1200, 600))), "?", ("0", "500", "500", "1000"), columns=columns)
    labeller = Labeller("ocrbench_v2")
    assert labeller.label([(_with_box_frame(example, backend, labeller), reply)]) == [pytest.approx(1)]


@pytest.fixture(scope="module")
def extreme_images():
    """A scan, an infographic and a crop."""
    sizes = [(6250, 9375), (900, 13_000), (19, 10)]
    return [
        as_media(Image.linear_gradient("L").resize(size, Image.Resampling.NEAREST), format="JPEG") for size in sizes
    ]


@pytest.mark.parametrize("family", ["idefics3", "qwen2_5_vl", "qwen3_vl", "gemma3"])
def test_images_of_extreme_sizes_are_answered(tiny_model, tmp_path, extreme_images, family):
    choice = ModelConfig(model=str(tiny_model(family)), model_args={"longest_edge": 384}, device="cpu")
    visits = [requests_for(media, ["Why?"], (GREEDY, VisualAttention()), max_new_tokens=2) for media in extreme_images]
    assert [values[VisualAttention()].shape for values in collect(find_backend(choice, tmp_path), visits).values()] == [
        (3, 4)
    ] * 3
