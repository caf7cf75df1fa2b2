"""The built wheel, installed where the checkout cannot be seen."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HOMES = {"harness": "harness", "methods": "harness/methods", "tasks": "harness/tasks"}


def call(*command, cwd=None):
    finished = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for folder in HOMES:
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", ".", cwd=source)
    return next(source.glob("*.whl"))


def test_it_holds_every_source_file_and_nothing_else(wheel):
    expected = {
        f"{home}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, home in HOMES.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_it_runs_the_demo_and_builds_the_leaderboard(wheel, tiny_model, tmp_path):
    """The new environment borrows the dependencies by path, which leaves out the editable install."""
    venv = tmp_path / "venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    call(sys.executable, "-m", "pip", "--python", venv, "install", "--no-deps", "--no-index", "--no-compile", wheel)
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert call(venv / "bin/python", "-c", "import harness; print(harness.__file__)", cwd=tmp_path).startswith(
        str(venv)
    )

    flags = ["--tasks=demo", "--limit=20", "--methods=token_prob", "--gen_kwargs=max_new_tokens=2", "--device=cpu"]
    assert "token_prob" in call(venv / "bin/harness", "run", *flags, f"--model={tiny_model()}", cwd=tmp_path)
    call(venv / "bin/harness", "leaderboard", "runs", "--output_path=site", cwd=tmp_path)
    assert "synthetic" in (tmp_path / "site" / "index.html").read_text()
