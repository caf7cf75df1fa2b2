"""`harness run` from end to end, on a small random model."""

import json
import shutil
import subprocess
import sys

import pytest

import harness
from harness.data import split_of
from harness.evaluate.bounds import BOUNDS
from tests.projects import by_method, timeless


def test_every_method_judges_the_same_answers(project, costs, cli):
    done = cli(*project.flags(methods="all", folds=3, method_args="vlm_judge.max_steps=1,r_tuning.max_steps=1"))
    results = {result.identity.method: result for result in harness.load_results(project.folder / "runs")}
    assert done.status == 0
    assert results.keys() == {*harness.find_methods(), *BOUNDS}
    assert all(name in done.out for name in results)
    assert len({result.fingerprints for result in results.values()}) == 1
    assert [name for name, result in results.items() if result.own_answers] == ["prompt_abstain"]
    for result in results.values():
        value = {key: estimate.value for key, estimate in result.metrics.items()}
        assert result.n == 80
        assert result.role == "bound" or None not in (result.cost.seconds, result.cost.flops, result.cost.peak_bytes)
        assert value["a_acc"] - value["er"] == pytest.approx(1 - value["accuracy"])
        assert result.own_answers or result.questions.label == results["oracle"].questions.label
    assert 0.4 < results["oracle"].metrics["accuracy"].value <= 0.5
    assert results["oracle"].metrics["a_acc"].value == 1
    assert results["concat_hidden"].metrics["auroc"].value > 0.9  # the question gives the label away
    assert done.err.index("vlm_judge fine-tunes 3 adapter(s)") < done.err.index("Loading")
    assert (project.folder / "runs" / "leaderboard" / "index.html").is_file()
    assert cli("report", project.folder / "runs").out == done.out


def test_test_labels_reach_neither_fitting_nor_the_threshold(project):
    settings = {"methods": "token_prob,svar,visual_attention,question_only,honestvqa,fused", "log_samples": True}
    before = by_method(project.run(**settings))
    tested = {sample["id"] for sample in project.samples() if sample["split"] == "test"}
    project.write_rows([row | {"answer": "changed"} if row["id"] in tested else row for row in project.rows()])
    after = by_method(project.run(**settings))
    for name in settings["methods"].split(","):
        assert after[name].questions.label != before[name].questions.label
        assert after[name].fits == before[name].fits
        assert after[name].questions.confidence == before[name].questions.confidence


def test_the_first_of_five_folds_is_the_single_split(project):
    single, folded = (by_method(project.run(methods="token_prob", folds=folds))["token_prob"] for folds in (1, 5))
    assert single.fits == folded.fits[:1]
    assert set(folded.questions.split) == {"test"}
    assert single.n == single.questions.split.count("test") < folded.n
    assert {split_of(str(group), 0) for group in range(50)} == set(single.questions.split)


def test_results_hold_no_text_and_never_overwrite_others(project):
    for changes in ({}, {"seed": 1}, {"limit": 40}, {"folds": 2}, {"model_args": {"longest_edge": 100}}):
        project.run(methods="token_prob", **changes)
    files = list((project.folder / "runs").rglob("*"))
    assert sum(path.name.startswith("token_prob") for path in files) == 5
    stored = "".join(path.read_text() for path in files if path.is_file())
    assert not any(text in stored for text in ("What is written", str(project.folder), str(project.model)))


def test_a_results_config_repeats_it(project, cli, monkeypatch):
    project.model = shutil.copytree(project.model, project.folder / "model")
    monkeypatch.chdir(project.folder)
    first = by_method(
        project.run(methods="self_consistency", seed=3, limit=60, method_args={"self_consistency": {"samples": 2}})
    )["self_consistency"]
    (project.folder / "again.yaml").write_text(json.dumps(first.config))
    assert cli("run", "--config", project.folder / "again.yaml", "-o", project.folder / "again").status == 0
    assert timeless([first])[0] in timeless(harness.load_results(project.folder / "again"))


def test_bad_images_are_named_and_counted_and_the_rest_completes(project, cli):
    (project.folder / "3.png").unlink()
    (project.folder / "7.png").write_bytes((project.folder / "7.png").read_bytes()[:80])
    done = cli(*project.flags(methods="token_prob,svar", folds=2))
    assert done.status == 3
    assert "3.png" in done.err
    assert "7.png" in done.err
    assert "76 questions tested" in done.out
    assert "4 failures" in done.out
    for result in harness.load_results(project.folder / "runs"):
        assert sorted(failure.id for failure in result.failures) == ["3/0", "3/1", "7/0", "7/1"]


def test_a_task_with_no_readable_image_still_reports(project, cli):
    for image in project.folder.glob("*.png"):
        image.write_text(image.name)
    done = cli(*project.flags(methods="all"))
    assert done.status == 3
    assert "80 failures" in done.out


@pytest.mark.parametrize(("methods", "status"), [("all", 0), ("token_prob,concat_hidden", 3)])
def test_methods_that_cannot_be_fitted_leave_the_others(project, cli, methods, status):
    project.write_rows([row | {"answer": "never"} for row in project.rows()])
    done = cli(*project.flags(methods=methods, limit=20))
    assert done.status == status
    for name in ("concat_hidden", "vlm_judge", "r_tuning", "honestvqa", "fused")[: 5 if methods == "all" else 1]:
        assert f"Skipped {name} on signs: {name} cannot be fitted: the training answers are all wrong" in done.out
    assert "token_prob" in {result.identity.method for result in harness.load_results(project.folder / "runs")}


@pytest.mark.parametrize(
    ("flag", "nearest"),
    [
        ("--tasks=sroei", "'sroie'"),
        ("--methods=token_porb", "'token_prob'"),
        ("--limt=3", "'--limit'"),
        ("--model=hff", "'hf'"),
        ("--model_args=longest_egde=512", "'longest_edge'"),
        ("--gen_kwargs=max_new_token=3", "'max_new_tokens'"),
        ("--config=typo.yaml", "'folds'"),
        ("--tasks=bad_task.yaml", "'doc_to_text'"),
        ("--perturb=nosie", "'noise'"),
        ("--cross", "two tasks"),
        ("--method_args=honestvqa.alpah=2", "'alpha'"),
        ("--method_args=honestvq.alpha=2", "'honestvqa'"),
        ("--sweep=alpha=1,2", "METHOD.alpha"),
        ("--sweep=honestvqa.alpha=1,-2", "alpha"),
        ("--data_dir=sings=.", "'signs'"),
        ("--export=signs.yaml", "is no bundle"),
        ("--bundle=signs.yaml", "leave out"),
        ("--folds=0", "folds"),
        ("--model_args=vllm.enforce_eager=true", "--sampler vllm"),
        ("--device=gpu", "--device gpu"),
        ("--output_path=signs.yaml", "cannot write"),
    ],
)
def test_a_mistake_gets_one_line_before_any_model_loads(project, cli, asked, monkeypatch, flag, nearest):
    monkeypatch.chdir(project.folder)
    (project.folder / "typo.yaml").write_text("fold: 2")
    task = (project.folder / "signs.yaml").read_text()
    (project.folder / "bad_task.yaml").write_text(task.replace("doc_to_text", "doc_to_txt"))
    done = cli(*project.flags(), flag)
    assert (done.status, done.out, asked) == (2, "", [])
    [message] = (line for line in done.err.splitlines() if not line.startswith("Model: "))
    assert nearest in message


@pytest.mark.parametrize("arguments", ["--help", "run --help", "ls tasks", "ls methods --json"])
def test_quick_commands_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "harness", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout
    assert not imported & {"torch", "transformers", "datasets", "pandas", "sklearn", "scipy"}


def test_repeated_settings_add_up_and_cut_off_replies_are_counted(project, cli):
    settings = ("-a", "longest_edge=100", "-a", "dtype=bfloat16", "--gen_kwargs", r"until=\n", "--gen_kwargs")
    done = cli(*project.flags(methods="token_prob", limit=10), *settings, "max_new_tokens=1")
    result = harness.load_results(project.folder / "runs")[0]
    assert result.identity.model_settings.items() >= {"longest_edge": 100, "dtype": "bfloat16"}.items()
    assert result.identity.task_settings["decoding"] == {"max_new_tokens": 1, "until": ["\n"]}
    assert result.truncated == 10
    assert "Cut off at max_new_tokens" in done.out
