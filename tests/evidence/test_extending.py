"""The examples in the guide, as an installed package and as a folder."""

import shutil

import harness
from tests.evidence.guide import EXAMPLES, install

METHOD, OTHERS = EXAMPLES["shaky_tokens"], EXAMPLES["upside_down"]


def test_an_installed_method_reaches_the_leaderboard_with_no_model_loaded(project, cli, asked, tmp_path, monkeypatch):
    assert len(METHOD.splitlines()) < 25
    project.run(methods="token_prob")
    install(tmp_path, "shaky_tokens", {"__init__": METHOD, "others": OTHERS})
    (tmp_path / "site" / "shaky_tokens" / "plates.yaml").write_text("include: demo\ntask: plates\n")
    monkeypatch.syspath_prepend(tmp_path / "site")

    asked.clear()
    assert cli("check-method", "shaky_tokens").status == 0
    assert cli(*project.flags(methods="shaky_tokens")).status == 0
    assert asked == []
    pages = "".join(page.read_text() for page in (project.folder / "runs" / "leaderboard").rglob("*.html"))
    assert "shaky_tokens" in (project.folder / "runs" / "leaderboard" / "index.html").read_text()
    assert "tokens that the model was fairly sure of" in pages
    for kind, name in (("tasks", "plates"), ("scorers", "first_word"), ("perturbations", "upside_down")):
        assert name in cli("ls", kind).out


def test_a_folder_brings_a_method_a_task_a_scorer_and_a_perturbation(project, cli):
    (mine := project.folder / "mine").mkdir()
    (mine / "shaky.py").write_text(METHOD)
    (mine / "others.py").write_text(OTHERS)
    for name in ("signs.yaml", "rows.jsonl", *(f"{index}.png" for index in range(40))):
        shutil.move(project.folder / name, mine)
    settings = {"tasks": "signs", "methods": "shaky_tokens", "scorer": "first_word", "perturb": "upside_down"}
    run = project.run(**settings, include_path=mine)
    found = [each.identity for each in run.results if each.role == "method"]
    assert [(each.task_settings["scorer"], each.perturbation) for each in found] == [
        ("first_word", None),
        ("first_word", "upside_down"),
    ]
    assert harness.grade([{"prediction": "a b", "answers": ["a c"]}], "first_word", str(mine))[0]["correct"] == 1
    (mine / "twin.py").write_text(METHOD)
    assert "two methods are named 'shaky_tokens'" in cli("ls", "methods", "--include_path", mine).err
