"""The examples in the guide, as an installed package and as a folder."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import harness

GUIDE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
METHOD, OTHERS = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
(PYPROJECT,) = re.findall(r"```toml\n(.*?)```", GUIDE, re.DOTALL)


def test_an_installed_method_reaches_the_leaderboard_with_no_model_loaded(project, cli, asked, tmp_path, monkeypatch):
    assert len(METHOD.splitlines()) < 25
    project.run(methods="token_prob")
    (package := tmp_path / "source" / "shaky_tokens").mkdir(parents=True)
    (package / "__init__.py").write_text(METHOD)
    (package / "others.py").write_text(OTHERS)
    (package.parent / "pyproject.toml").write_text(PYPROJECT)
    install = [
        "install",
        "--quiet",
        "--no-index",
        "--no-build-isolation",
        "--target",
        tmp_path / "site",
        package.parent,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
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
