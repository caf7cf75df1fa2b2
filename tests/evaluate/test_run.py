"""`harness run` from end to end, on a small random model."""

import json
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import harness
from harness.core.errors import QuestionError
from harness.core.hashing import digest
from harness.core.result import Result
from harness.evaluate.fit import BOUNDS
from harness.metrics import tune_threshold
from harness.models.chat import Chat
from harness.report import rank
from harness.report.comparing import newest
from tests.projects import by_method, timeless

PLUGIN = """
from harness import Method

class Mine(Method):
    name = "mine"

    def score(self, answers):
        return [{}] * len(answers)
"""


SECOND_LOOKS = {"ocr_agreement", "ocr_only", "grounded", "zoom", "view_consistency", "cross_model"}


def with_epochs():
    return [name for name, method in harness.find_methods().items() if "max_epochs" in method.model_fields]


def test_every_method_judges_the_same_answers(project, costs, cli, tiny_model):
    brief = [f"{name}.max_epochs=8" for name in with_epochs() if name != "concat_hidden"]
    brief += ["vlm_judge.max_steps=1", "r_tuning.max_steps=1", f"cross_model.model={tiny_model('idefics3')}"]
    brief += ["view_consistency.views=2"]
    done = cli(*project.flags(methods="all", folds=3, method_args=",".join(brief)))
    results = {result.identity.method: result for result in harness.load_results(project.folder / "runs")}
    assert done.status == 0
    assert results.keys() == {*harness.find_methods(), *BOUNDS}
    assert all(name in done.out for name in results)
    assert len({result.fingerprints for result in results.values()}) == 1
    assert [name for name, result in results.items() if result.own_answers] == ["prompt_abstain"]
    for result in results.values():
        value = {key: estimate.value for key, estimate in result.metrics.items()}
        assert result.n == 80
        assert result.role == "bound" or result.cost.seconds is not None
        assert value["a_acc"] - value["er"] == pytest.approx(1 - value["accuracy"])
        assert result.own_answers or result.questions.label == results["oracle"].questions.label
    in_one_pass = (each for name, each in results.items() if each.cost and name not in SECOND_LOOKS)
    assert all(None not in (each.cost.flops, each.cost.peak_bytes) for each in in_one_pass)
    assert 0.4 < results["oracle"].metrics["accuracy"].value <= 0.5
    assert results["oracle"].metrics["a_acc"].value == 1
    assert results["concat_hidden"].metrics["auroc"].value > 0.9  # the question gives the label away
    assert done.err.index("vlm_judge fine-tunes 3 adapter(s)") < done.err.index("Loading")
    assert (project.folder / "runs" / "leaderboard" / "index.html").is_file()
    assert cli("report", project.folder / "runs").out == done.out


def test_no_test_label_reaches_any_methods_fit_or_threshold(project):
    brief = {name: {"max_epochs": 8} for name in with_epochs()}
    brief |= {name: {"max_steps": 1} for name in ("vlm_judge", "r_tuning")}
    brief |= {"view_consistency": {"views": 2}}
    settings = {"methods": "all", "method_args": brief, "folds": 3, "limit": 48, "log_samples": True}
    before = by_method(project.run(**settings))
    rows = [row for row, fold in enumerate(before["oracle"].questions.fold) if fold == 1]
    tested = {project.samples()[row]["id"] for row in rows}
    project.write_rows([row | {"answer": "changed"} if row["id"] in tested else row for row in project.rows()])
    after = by_method(project.run(**settings))
    assert after["oracle"].questions.label != before["oracle"].questions.label
    assert after["question_only"].fits[0] != before["question_only"].fits[0] or (
        after["question_only"].questions.confidence != before["question_only"].questions.confidence
    )
    for name in harness.find_methods().keys() - {"cross_model"}:
        assert after[name].fits[1] == before[name].fits[1]
        for row in rows:
            assert after[name].questions.confidence[row] == before[name].questions.confidence[row]


def test_a_method_that_fits_nothing_tunes_its_threshold_on_all_but_the_test_labels(project):
    results = by_method(project.run(methods="token_prob,svar"))
    for result in (results["token_prob"], results["svar"]):
        columns = result.questions
        seen = [row for row, split in enumerate(columns.split) if split != "test"]
        best = tune_threshold([columns.confidence[row] for row in seen], [columns.label[row] for row in seen])
        assert result.fits[0].threshold == pytest.approx(best)
        assert result.cost.labels == len(seen)


def test_five_folds_of_a_few_groups_are_even(project):
    for seed in range(3):
        done = project.run(methods="token_prob", folds=5, limit=30, seed=seed)
        assert done.skipped == []
        assert {(fit.train, fit.validation) for fit in by_method(done)["token_prob"].fits} == {(18, 6)}


def test_a_result_says_what_made_it_and_other_code_gets_another_file(project):
    start, codes = datetime.now(UTC), []
    for value in (0.25, 0.75):
        (folder := project.folder / str(value)).mkdir()
        (folder / "mine.py").write_text(PLUGIN.format(value))
        results = by_method(project.run(methods="mine,token_prob", include_path=folder, limit=20))
        codes.append(results["mine"].code)
    assert start < results["mine"].created < datetime.now(UTC)
    assert codes[0].hash != codes[1].hash
    assert (results["token_prob"].code.version, results["token_prob"].code.hash) == (1, None)
    assert results["mine"].identity.task_settings["labels"].keys() >= {"scorer_version", "extractor_version"}
    assert len(list((project.folder / "runs").rglob("mine-*.json"))) == 2
    assert set(results["mine"].questions.field) == {"question 1", "question 2"}


def test_a_partial_run_never_replaces_a_complete_result(project, monkeypatch):
    complete = by_method(project.run(methods="token_prob", folds=2))["token_prob"]
    process = Chat.process

    def failing(self, name, *rest):
        if name == "3.png":
            raise QuestionError(f"{name}: refused")
        return process(self, name, *rest)

    monkeypatch.setattr(Chat, "process", failing)
    partial = by_method(project.run(methods="token_prob,p_true", folds=2))["token_prob"]
    assert (complete.n, partial.n) == (80, 78)
    assert Result.read(project.folder / "runs" / complete.relative_path()).n == 80


def test_overall_keeps_the_complete_table_when_a_file_goes_missing(project):
    project.run(methods="token_prob", folds=2)
    (project.folder / "3.png").unlink()
    project.run(methods="token_prob", folds=2)
    [counted] = newest(rank(harness.load_results(project.folder / "runs")), lambda result: "").values()
    assert (counted.n, counted.failures) == (80, 0)


def test_no_name_or_guessable_hash_of_own_data_is_in_a_result_or_the_site(project, cli):
    (project.folder / "Ann Lee: payslip.png").write_text("broken")
    names = {"3.png": "Ann Lee: payslip.png", "4.png": "people/Bo Chen.png"}
    renamed = [row | {"image": names.get(row["image"], row["image"])} for row in project.rows()]
    rows = [row | {"id": row["image"] + row["id"], "owner": f"Owner {row['image']}"} for row in renamed]
    project.write_rows(rows)
    done = cli(*project.flags(methods="token_prob", group_by="owner"))
    assert (done.status, "Ann Lee" in done.err, "Bo Chen" in done.err) == (3, True, True)
    stored = "".join(path.read_text() for path in (project.folder / "runs").rglob("*") if path.is_file())
    guesses = [digest(text)[:12] for row in rows for text in (row["id"], row["owner"].casefold())]
    assert [text for text in ("Ann Lee", "payslip", "Bo Chen", *guesses) if text in stored] == []
    assert "No such file" in stored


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
    assert re.search(r"Failed: 7.png: .* \(id 7/0, 7/1\)", done.err)
    assert "76 questions tested" in done.out
    assert "4 failures" in done.out
    for result in harness.load_results(project.folder / "runs"):
        assert sorted(failure.stage for failure in result.failures) == ["answer", "answer", "read", "read"]


def test_a_task_with_no_readable_image_still_reports(project, cli):
    for image in project.folder.glob("*.png"):
        image.write_text(image.name)
    done = cli(*project.flags(methods="all"))
    assert done.status == 3
    assert "80 failures" in done.out


def test_each_failure_counts_even_when_no_file_is_there(project, cli):
    for image in project.folder.glob("*.png"):
        image.unlink()
    assert "80 failures" in cli(*project.flags(methods="token_prob")).out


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
