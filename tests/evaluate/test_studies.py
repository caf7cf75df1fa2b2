"""Transfer between tasks, perturbations and bundles, in whole runs."""

import io
import json
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

import harness
from harness.core.errors import QuestionError
from harness.core.example import Box, Example, Word
from harness.core.media import InMemory, Media, load_image
from harness.data.near_duplicates import any_alike, signature
from harness.data.perturbations import find_perturbations
from harness.evaluate.bundle import migrate
from harness.metrics import auroc
from harness.models.chat import Chat
from harness.report import rank
from harness.report.commands import repeat
from harness.report.comparing import matrices, perturbation_studies
from tests.pictures import as_media, sign, speckled
from tests.projects import timeless

BRIEF = {"vlm_judge": {"max_steps": 1}, "ensemble_hidden": {"max_epochs": 1}}


def find(run, method, task="signs", fitted_on=None, perturbation=None):
    wanted = (method, task, fitted_on or task, perturbation)
    [found] = (
        each
        for each in run.results
        if (own := each.identity) and (own.method, own.task, own.fitted_on, own.perturbation) == wanted
    )
    return found


@pytest.fixture
def two_tasks(project):
    """Of the second task's 40 images, the first 20 are the first task's, as larger JPEG files."""
    for index in range(40):
        speckled(index).save(project.folder / f"{index}.png")
        speckled(index + 100 * (index >= 20)).resize((140, 70)).save(project.folder / f"{index}.jpg", quality=80)
    project.run(methods="token_prob", log_samples=True)
    said = {sample["id"]: sample["prediction"] or "never" for sample in project.samples()}
    rows = [row | {"answer": said[row["id"]]} if row["id"][-1] == "0" else row for row in project.rows()]
    project.write_rows(rows)
    others = "".join(json.dumps(row | {"image": row["image"].replace("png", "jpg")}) + "\n" for row in rows)
    (project.folder / "others.jsonl").write_text(others)
    task = (project.folder / "signs.yaml").read_text().replace("signs", "others").replace("rows.", "others.")
    (project.folder / "others.yaml").write_text(task)
    shutil.rmtree(project.folder / "runs")
    return {"tasks": [str(project.folder / f"{name}.yaml") for name in ("signs", "others")], "cross": True}


def test_a_targets_labels_move_neither_the_fit_nor_the_threshold_and_shared_images_are_dropped(project, two_tasks):
    settings = two_tasks | {"methods": "token_prob,ensemble_hidden,vlm_judge", "method_args": BRIEF}
    before = project.run(**settings, log_samples=True)
    path = project.folder / "others.jsonl"
    path.write_text(
        "".join(json.dumps(json.loads(row) | {"answer": "x"}) + "\n" for row in path.read_text().splitlines())
    )
    after = project.run(**settings | {"scorer": "exact"})
    for method in settings["methods"].split(","):
        one, other = (find(run, method, "others", "signs") for run in (before, after))
        assert one.fingerprints != other.fingerprints
        assert one.fits == other.fits == find(before, method).fits
        assert one.questions.confidence == other.questions.confidence

    def images(result, splits):
        [log] = (project.folder / "runs").rglob(f"samples-{result.fingerprints.answers}-*")
        rows = map(json.loads, log.read_text().splitlines())
        return {int(row["media"].partition(".")[0]) for row in rows if row["split"] in splits}

    crossed = find(before, "token_prob", "others", "signs")
    fitted, tested = (
        images(find(before, "oracle"), ("train", "validation")),
        images(find(before, "oracle", "others"), ("test",)),
    )
    shared = {index for index in fitted & tested if index < 20}
    assert shared
    assert (images(crossed, ("test",)), crossed.left_out) == (tested - shared, 2 * len(shared))
    assert len(find(before, "ensemble_hidden").layers) == 3
    assert "unseen" in harness.render(before.results)


def test_a_task_that_is_left_out_meets_one_fit_on_all_the_others(project, two_tasks, cli):
    third = (project.folder / "signs.yaml").read_text().replace("task: signs", "task: third")
    (project.folder / "third.yaml").write_text(third.replace("scorer: exact", "scorer: anls"))
    tasks = [*two_tasks["tasks"], str(project.folder / "third.yaml")]
    settings = {"tasks": tasks, "cross": "leave_one_out", "methods": "token_prob,grounded,prompt_abstain", "folds": 2}
    before = project.run(**settings)
    assert {each.identity.fitted_on for each in before.results} == {"signs", "others", "third", "the other tasks"}
    left_out = find(before, "grounded", "others", "the other tasks")
    own = [find(before, "grounded", task).fits for task in ("signs", "third")]
    assert [fit.train for fit in left_out.fits] == [one.train + other.train for one, other in zip(*own, strict=True)]
    assert left_out.left_out > 0  # half of its images are the other tasks'
    assert left_out.n + left_out.left_out == 80

    path = project.folder / "others.jsonl"
    rows = path.read_text()
    path.write_text("".join(json.dumps(json.loads(row) | {"answer": "x"}) + "\n" for row in rows.splitlines()))
    after = project.run(**settings, output_path=project.folder / "again")
    path.write_text(rows)
    for method in settings["methods"].split(","):
        one, other = (find(run, method, "others", "the other tasks") for run in (before, after))
        assert (one.fits, one.questions.confidence) == (other.fits, other.questions.confidence)

    [matrix] = matrices(rank(before.results))
    [source] = matrix.sources
    assert (source.name, source.targets) == ("the other tasks", ["others", "signs", "third"])
    assert "Mean AUROC-within" in harness.render(before.results)
    [command] = repeat([left_out])
    assert "--cross leave_one_out" in command
    flags = project.flags(tasks=",".join(tasks), methods="token_prob", folds=2, output_path=project.folder / "typed")
    assert cli(*flags, "--cross", "leave_one_out").status == 0
    assert "the other tasks" in (project.folder / "typed" / "leaderboard" / "transfer.html").read_text()


def test_a_fit_that_lost_questions_never_replaces_a_complete_one_on_other_questions(project, monkeypatch):
    settings = {"methods": "token_prob", "perturb": "noise", "limit": 30, "log_samples": True}
    project.run(**settings | {"perturb": []})
    lost = next(sample["media"] for sample in project.samples() if sample["split"] == "train")
    complete, process = find(project.run(**settings), "token_prob", perturbation="noise"), Chat.process

    def failing(self, name, *rest):
        if name == lost:
            raise QuestionError(f"{name}: refused")
        return process(self, name, *rest)

    monkeypatch.setattr(Chat, "process", failing)
    partial = find(project.run(**settings | {"methods": "token_prob,p_true"}), "token_prob", perturbation="noise")
    assert (partial.fingerprints, partial.fits[0].train) == (complete.fingerprints, complete.fits[0].train - 2)
    [table] = (each for each in rank(harness.load_results(project.folder / "runs")) if not each.is_in_domain)
    assert [row.result.fits for row in table.rows if row.name.startswith("token_prob")] == [complete.fits]


def test_real_receipts_are_known_again_when_re_encoded_and_told_apart_otherwise(shared_data):
    paths = sorted((shared_data / "sroie" / "images").glob("*.jpg"))[20:140]
    originals = np.stack([signature(Media.of(path.name, path)) for path in paths])
    for row, path in enumerate(paths[:30]):
        image = Image.open(path)
        image.resize((image.width * 2 // 3, image.height * 2 // 3)).save(copy := io.BytesIO(), "JPEG", quality=40)
        alike = any_alike(originals, signature(Media.of("copy", InMemory(copy.getvalue())))[None])
        assert np.flatnonzero(alike).tolist() == [row]


def test_perturbed_questions_are_answered_again_and_scored_by_the_clean_fits(project, asked):
    rows = [row | {"box": [0.1, 0.2, 0.9, 0.8] if row["id"][-1] == "0" else None} for row in project.rows()]
    project.write_rows(rows)
    with (project.folder / "signs.yaml").open("a") as file:
        file.write("doc_to_region: box\n")
    settings = {
        "methods": "token_prob,vlm_judge",
        "method_args": {"vlm_judge": BRIEF["vlm_judge"]},
        "limit": 40,
        "perturb": "all",
    }
    run = project.run(**settings)
    assert [(each.method, each.reason) for each in run.skipped] == [
        ("unanswerable", "no test question has an unanswerable twin")
    ]
    assert run.complete
    for method in ("token_prob", "vlm_judge"):
        clean = find(run, method)
        tested = {own: at for at, own in enumerate(clean.questions.id) if clean.questions.split[at] == "test"}
        for name in ("occlusion", "noise", "blur", "hedge"):
            result = find(run, method, perturbation=name)
            assert result.fits == clean.fits
            assert (result.n, result.left_out) == ((clean.n / 2,) * 2 if name == "occlusion" else (clean.n, 0))
            assert result.questions.confidence != [
                clean.questions.confidence[tested[own]] for own in result.questions.id
            ]
            both = [
                [*getattr(result.questions, column), *np.take(getattr(clean.questions, column), [*tested.values()])]
                for column in ("confidence", "label")
            ]
            assert result.metrics["auroc_with_clean"].value == pytest.approx(auroc(*both))
    asked.clear()
    assert timeless(project.run(**settings).results) == timeless(run.results)
    assert asked == []


def test_an_unanswerable_twin_is_wrong_even_when_the_reply_equals_the_gold(project):
    with (project.folder / "signs.yaml").open("a") as file:
        file.write("doc_to_twin: question\n")
    run = project.run(methods="prompt_abstain", perturb="unanswerable", limit=20, folds=2, log_samples=True)
    assert [sample["answers"] for sample in project.samples()] == [[]] * 20
    assert find(run, "oracle").metrics["accuracy"].value > 0
    for method in ("oracle", "prompt_abstain"):
        assert find(run, method, perturbation="unanswerable").questions.label == [0] * 20


def test_perturbed_tables_are_not_shown_beside_a_clean_one_with_corrected_labels(project):
    settings = {"methods": "token_prob", "limit": 20, "folds": 2}
    project.run(**settings, perturb="noise,blur")
    project.write_rows([row | {"answer": "corrected"} if row["id"][-1] == "1" else row for row in project.rows()])
    project.run(**settings, perturb="blur")
    [study] = perturbation_studies(rank(harness.load_results(project.folder / "runs")))
    assert list(study.rankings) == ["", "blur"]


def test_a_method_that_met_no_perturbation_is_not_shown_beside_those_that_did(project):
    project.run(methods="sequence_prob", limit=20, folds=2)
    project.run(methods="token_prob", limit=20, folds=2, perturb="blur")
    [study] = perturbation_studies(rank(harness.load_results(project.folder / "runs")))
    assert {line.name for line in study.lines} == {"token_prob", "always_answer", "always_abstain"}


def test_image_perturbations_do_what_they_say_and_follow_the_seed():
    words = (Word("hidden", Box(0.2, 0.3, 0.4, 0.4)), Word("below", Box(0.2, 0.45, 0.4, 0.7)))
    grey = as_media(Image.new("RGB", (200, 100), (128, 128, 128)))
    example = Example("1", "g", grey, "?", ("a",), region=Box(0.1, 0.25, 0.5, 0.5), words=words)

    def pixels(name, seed=0, example=example):
        return np.asarray(load_image(find_perturbations()[name]().apply(example, seed).media), float)

    assert (pixels("occlusion")[25:50, 20:100] == 255).all()
    assert (pixels("occlusion") == 255).sum() == 25 * 80 * 3
    assert find_perturbations()["occlusion"]().apply(example, 0).words == words[1:]
    assert (pixels("noise").mean(), pixels("noise").std()) == pytest.approx((128, 5), abs=0.06)
    assert (pixels("noise") == pixels("noise")).all()
    assert (pixels("noise") != pixels("noise", seed=1)).any()
    sharp = Example("1", "g", as_media(sign("EXIT")), "?", ("a",))
    assert np.abs(np.diff(pixels("blur", example=sharp), axis=1)).max() < 255 / (5 * 2.4)


@pytest.fixture
def bundled(project, two_tasks, cli):
    """The run that was exported. Only the bundle is left: no images, tasks or store."""
    (project.folder / "7.png").write_bytes(b"torn")
    flags = project.flags(
        methods="cocoa,honestvqa,vlm_judge", limit=60, method_args="vlm_judge.max_steps=1", perturb="noise"
    )
    done = cli(*flags, "--tasks", *two_tasks["tasks"], "--cross", "--export", project.folder.parent / "bundle.zip")
    assert "it holds the questions, gold answers" in done.err
    results = harness.load_results(project.folder / "runs")
    shutil.rmtree(project.folder)
    return project.folder.parent / "bundle.zip", results


def test_a_bundle_gives_the_same_results_and_serves_new_methods(bundled, asked, cli, tmp_path):
    path, original = bundled
    settings = {"bundle": path, "output_path": tmp_path / "again"}
    harness.run(**settings, methods="cocoa,honestvqa,vlm_judge", method_args={"vlm_judge": {"max_steps": 1}})
    assert timeless(harness.load_results(tmp_path / "again")) == timeless(original)
    assert any(result.failures for result in original)
    assert str(tmp_path.parent).encode() not in zipfile.ZipFile(path).read("manifest.json")

    run = harness.run(**settings, methods="all")
    assert {"min_token_prob", "max_prob", "self_consistency"} <= {result.identity.method for result in run.results}
    assert {result.fingerprints for result in run.results} == {result.fingerprints for result in original}
    assert "the bundle holds no hidden_states" in next(
        each.reason for each in run.skipped if each.method == "concat_hidden"
    )
    assert asked == []

    content = path.read_bytes()
    with zipfile.ZipFile(tmp_path / "newer.zip", "w") as archive:
        archive.writestr("manifest.json", '{"format": 99}')
    (tmp_path / "cut.zip").write_bytes(content[: len(content) // 2])
    (tmp_path / "rotten.zip").write_bytes(content.replace(b'"logprobs"', b'"logprobz"'))
    for name, message in (
        ("newer", "upgrade harness"),
        ("cut", "cannot open"),
        ("rotten", "damaged"),
        ("none", "cannot open"),
    ):
        done = cli("run", "--bundle", tmp_path / f"{name}.zip", "--methods", "cocoa", "-o", tmp_path / name)
        assert (done.status, message in done.err) == (2, True), done.err


REGOLD = """
from dataclasses import replace
from harness.core.perturbation import Perturbation

class Regold(Perturbation):
    name = "regold"

    def apply(self, example, seed):
        return replace(example, answers=("something else",))
"""


def test_a_bundle_keeps_the_labels_of_a_perturbation_that_changes_the_gold_apart(project):
    (project.folder / "regold.py").write_text(REGOLD)
    settings, path = {"methods": "token_prob", "include_path": project.folder}, project.folder / "bundle.zip"
    first = project.run(**settings, perturb="regold", limit=20, export=path)
    assert find(first, "oracle").metrics["accuracy"].value > 0
    assert find(first, "oracle", perturbation="regold").metrics["accuracy"].value == 0
    again = harness.run(**settings, bundle=path, output_path=project.folder / "again")
    assert timeless(again.results) == timeless(first.results)


@pytest.mark.parametrize(
    ("folds", "splits"), [(1, ["rararrrerrra"]), (3, ["reraarrerrae", "ereeeeerraer", "rrrrrrraeerr"])]
)
def test_a_bundle_of_format_1_keeps_the_splits_that_its_adapters_were_trained_on(folds, splits):
    task = {"examples": [{"group": f"g{number}"} for number in range(12)]}
    migrate({"format": 1, "config": {"seed": 2, "folds": folds}, "tasks": {"signs": task}})
    assert ["".join(split[1] for split in own.values()) for own in task["splits"]] == splits
