"""What a researcher does with a run: seeds, curves, work from elsewhere, plans, and the tutorial."""

import json
import re
import runpy
from pathlib import Path

import pytest

import harness
from harness.core.errors import HarnessError
from harness.core.evidence import HiddenStates
from harness.core.habits import from_lm_eval
from harness.core.hashing import code_hash
from tests.projects import asked, blank_project, by_method, project, timeless  # noqa: F401

# ruff: noqa: F811

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


class Faulty(harness.Method):
    name = "faulty"

    def score(self, answers):
        return [1 / 0]


def test_the_tutorial_runs(project, monkeypatch, capsys):
    monkeypatch.chdir(project.folder)
    code = "\n".join(re.findall(r"```python\n(.*?)```", TUTORIAL.read_text(), re.DOTALL))
    Path("tutorial.py").write_text(code.replace('{"tasks": "demo"}', "SETTINGS"))
    names = runpy.run_path("tutorial.py", {"SETTINGS": project.settings()})
    assert ("80 questions on 40 images" in (out := capsys.readouterr().out), "seeds 0,1,2" in out) == (True, True)
    assert r"\label{tab:main}" in Path("table.tex").read_text()
    assert [path.read_bytes()[:4] for path in Path("figures").iterdir()] == [b"%PDF"] * 2
    assert len(names["questions"]) == len(names["logprobs"]) == 3 * 80
    assert "token_shape (train_size=0.25)" in set(names["results"]["name"])


def test_an_error_in_a_users_method_gives_its_file_and_line_and_costs_the_others_nothing(project):
    run = project.run(methods=[Faulty, "token_prob"])
    line = Faulty.score.__code__.co_firstlineno + 1
    assert [own.reason for own in run.skipped] == [
        f"it raised ZeroDivisionError: division by zero ({__file__}, line {line})"
    ]
    assert ("token_prob" in by_method(run), run.complete) == (True, False)


def test_seeds_repeat_the_single_runs_on_the_same_evidence_also_from_a_bundle(project, asked):
    bundle = project.folder / "all.zip"
    alone = [by_method(project.run(methods="token_prob,fused", export=bundle))]
    asked.clear()
    together = project.run(methods="token_prob,fused", seeds="0,1")
    assert asked == []
    own = by_method(together)["fused"]
    first = [
        confidence for confidence, seed in zip(own.questions.confidence, own.questions.seed, strict=True) if not seed
    ]
    assert (first, own.fits[0], own.fits[0] != own.fits[1]) == (
        alone[0]["fused"].questions.confidence,
        alone[0]["fused"].fits[0],
        True,
    )
    again = harness.run(bundle=bundle, methods="token_prob,fused", seeds=[0, 1], output_path=project.folder / "again")
    assert by_method(again)["fused"].metrics == own.metrics
    assert (again.evidence(HiddenStates()) == together.evidence(HiddenStates())).all()
    assert again.evidence(HiddenStates()).shape[0] == len(again.questions()) == 160


def test_a_sweep_gets_the_row_that_validation_chose_and_a_curve_has_fewer_labels(project):
    run = project.run(methods="self_consistency", sweep={"self_consistency": {"samples": [2, 3]}}, train_size=[20, 999])
    rows = dict(zip(harness.report.row_names(run.results), run.results, strict=True))
    [fit] = (chosen := rows["self_consistency (samples=chosen on validation)"]).fits
    assert chosen.metrics == rows[f"self_consistency (samples={fit.diagnostics['chosen']['samples']})"].metrics
    [small] = rows["self_consistency (samples=2, train_size=20)"].fits
    assert 10 < small.train + small.validation <= 20
    assert ("999 is more than the" in run.skipped[0].reason, run.complete) == (True, True)


@pytest.mark.parametrize(
    "method", ["token_prob", "fused", "self_consistency", "p_true", "always_answer", "prompt_probe"]
)
@pytest.mark.parametrize("folds", [1, 2])
def test_exported_confidences_come_back_as_the_same_row(project, cli, method, folds):
    project.write_rows([row | {"answer": "never"} if at % 6 == 0 else row for at, row in enumerate(project.rows())])
    theirs = by_method(project.run(methods=method, folds=folds))[method]
    path = project.folder / "mine.csv"
    path.write_text(cli("report", project.folder / "runs", "--methods", method, "--format", "confidences").out)
    assert method != "token_prob" or path.read_text().startswith("id,confidence\n")
    assert cli(*project.flags(methods=method, folds=folds, confidences=f"mine={path}")).status == 0
    [mine] = [own for own in harness.load_results(project.folder / "runs") if own.identity.method == "mine"]
    assert (mine.metrics, mine.questions, mine.fingerprints) == (theirs.metrics, theirs.questions, theirs.fingerprints)


def test_missing_doubled_and_unknown_ids_are_named_and_one_id_joins_everything(project, cli):
    shown = [*map(json.loads, cli("show", "--tasks", project.folder / "signs.yaml", "--json").out.splitlines())]
    ids, path = [row["id"] for row in shown], project.folder / "mine.csv"

    def run(names):
        path.write_text("id,confidence\n" + "".join(f"{name},0.5\n" for name in names))
        done = cli(*project.flags(methods="token_prob", confidences=f"mine={path}"), "--log_samples")
        return done.status, done.out + done.err

    for names, status, said in [
        ([*ids, shown[0]["key"]], 2, f"several rows for the id {ids[0]!r}"),
        (ids[1:], 3, f"no confidence for the id {ids[0]!r}"),
        (["typo"], 2, "'typo', which the task lacks"),
        ([*ids, "typo"], 0, "no question for the id 'typo'"),
    ]:
        assert ((found := run(names))[0], said in found[1]) == (status, True)
    keys = {row["id"]: row["key"] for row in shown}
    assert {row["id"]: row["key"] for row in project.samples()} == keys
    assert set(harness.load_results(project.folder / "runs")[0].questions.id) == set(keys.values())


def test_predictions_and_samples_of_lmms_eval_are_judged_with_no_model(project, asked):
    labels = project.run(methods="question_only").results[0].questions.label
    project.run(predict_only=True)
    [path] = (project.folder / "runs").rglob("predictions-*")
    rows = [*map(json.loads, path.read_text().splitlines())]
    theirs = [{"doc_id": row["id"], "filtered_resps": [row["reply"]], "input": row["question"]} for row in rows]
    (samples := project.folder / "samples.jsonl").write_text("".join(json.dumps(row) + "\n" for row in theirs))
    asked.clear()
    settings = {key: value for key, value in project.settings().items() if key not in ("model", "device")}
    for file in (path, samples):
        run = harness.run(**settings, answers=file, methods="fast", export=project.folder / "all.zip")
        assert harness.run(bundle=project.folder / "all.zip", methods="fast", output_path=project.folder / "b").complete
        assert (by_method(run)["ocr_agreement"].questions.label, asked) == (labels, [])
        assert "token_prob" in {own.method for own in run.skipped}


def test_own_splits_are_honoured_unless_they_leak(project):
    rows = [row | {"split": ("Train", "val", "test")[int(row["id"].split("/")[0]) % 3]} for row in project.rows()]
    project.write_rows(rows)
    found = project.run(methods="token_prob", own_splits=True).questions()
    assert set(found[found.split == "test"].id) == {row["id"] for row in rows if row["split"] == "test"}
    project.write_rows([row | {"split": "test"} for row in rows[:2]] + rows[2:])
    project.run(methods="token_prob", own_splits=True)
    assert len([*project.folder.glob("runs/**/token_prob-*")]) == 2
    project.write_rows([rows[0] | {"split": "test"}, *rows[1:]])
    with pytest.raises(HarnessError, match="would leak"):
        project.run(methods="token_prob", own_splits=True)


def test_a_dry_run_and_stored_only_load_no_model_and_the_cache_is_tidied_by_kind(project, asked, cli):
    cache = ("--cache_dir", project.folder / "cache")
    plan = cli(*project.flags(methods="token_prob", limit=0.5), "--dry_run")
    assert (plan.status, "40 questions on 20 images, of which 0 are wholly stored" in plan.out) == (0, True)
    assert "lacks the answers to 80" in cli(*project.flags(), "--stored_only").err
    assert (asked, [*project.folder.glob("runs/*")], project.entries()) == ([], [], [])

    first = project.run(methods="token_prob")
    asked.clear()
    assert "80 are wholly stored" in cli(*project.flags(methods="token_prob"), "--dry_run").out
    stored = project.run(methods="fast", stored_only=True)
    assert (by_method(stored)["token_prob"].metrics, asked) == (by_method(first)["token_prob"].metrics, [])
    assert "self_consistency" in {own.method for own in stored.skipped}

    def kinds():
        return {row["kind"]: row["entries"] for row in json.loads(cli("cache", "ls", *cache, "--json").out)}

    before, kind = kinds(), "greedy"
    assert "say what to remove" in cli("cache", "rm", *cache).err
    assert (cli("cache", "rm", *cache, "--older_than=1d").status, kinds()) == (0, before)
    cli("cache", "rm", *cache, "--kind", kind, "--model", project.model.name)
    assert kinds() | {kind: 80} == before != kinds()
    (mine := project.folder / "cache" / "datasets" / "labels.csv").touch()
    assert (cli("cache", "rm", *cache, "--older_than=0d").status, kinds(), mine.exists()) == (0, {}, True)
    assert [*project.folder.glob("cache/ocr/*")] == []


def test_a_method_in_a_notebook_has_other_code_once_its_helper_is_edited():
    cells = {"harness": harness, "__name__": "notebook"}

    def hash_after(cell):
        exec(cell, cells)
        return code_hash(cells["Mine"])

    method = "class Mine(harness.Method):\n    def score(self, answers):\n        return [*map(helper, answers)]\n"
    first = hash_after(f"SCALE = 1\ndef helper(value): return SCALE\n{method}")
    assert hash_after(f"\n\n{method}") == first
    assert len({first, hash_after("SCALE = 2"), hash_after("def helper(value): return -SCALE")}) == 3


def test_the_habits_of_lm_eval(cli):
    given = {"model": "qwen2_5_vl", "system_instruction": "Be brief.", "trust_remote_code": True, "use_cache": "c"}
    arguments = {"system_prompt": "Be brief.", "trust_remote_code": True, "pretrained": "Qwen/Qwen2.5-VL-3B-Instruct"}
    assert from_lm_eval(given) == {"model": "hf", "cache_dir": "c", "model_args": arguments}
    assert re.fullmatch(r"harness \d.*\n", cli("--version").out)
    assert cli("--tasks", "list").out == cli("ls", "tasks").out
    assert "asked with no examples" in cli("run", "--num_fewshot", "5").err
    hints = [cli("run", flag).err.partition("; ")[2] for flag in ("--limt", "--output", "--wandb", "--temperature")]
    assert hints == [
        "did you mean '--limit'?\n",
        "did you mean '--output_path'?\n",
        *["see `harness run --help`\n"] * 2,
    ]
