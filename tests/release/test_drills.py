"""Things go wrong in a whole run. Nothing is lost or half written, and the same command then ends as it would have."""

import re
import shutil
import signal
import subprocess
from functools import partial

import pytest

import harness
from harness.evidence import Store
from harness.models.hardware import SMALL_MODEL
from tests.projects import Project
from tests.release.faults import Command, cut_the_network, kill_in_write

QUESTIONS = 40
RUN = {
    "methods": "token_prob,self_consistency,visual_attention,vlm_judge",
    "method_args": "vlm_judge.max_steps=6,vlm_judge.patience=9",
    "limit": QUESTIONS,
    "batch_size": 2,
}


def start(project, fault=None, log="log", **changes):
    return Command(project.flags(**RUN | changes), project.folder / log, fault)


def confidences(folder):
    return {result.identity.method: result.questions.confidence for result in harness.load_results(folder)}


def stored(cache):
    """The keys of the store's entries, each of which is checked to be whole."""
    store = Store(cache)
    keys = {path.parent.name + path.name for path in store.folder.glob("*/[!.]*")}
    assert all(store.get(key) is not None for key in keys)
    return keys


@pytest.fixture(scope="module")
def assert_ends_whole(blank_project, tmp_path_factory):
    unbroken = Project(
        shutil.copytree(blank_project.folder, tmp_path_factory.mktemp("unbroken") / "project"), blank_project.model
    )
    status, said = start(unbroken).wait()
    assert status == 0, said
    expected = confidences(unbroken.folder / "runs")
    assert set(RUN["methods"].split(",")) <= expected.keys()

    def check(command, runs):
        status, said = command.wait()
        assert status == 0, said
        assert confidences(runs) == {method: pytest.approx(own, abs=1e-4) for method, own in expected.items()}
        assert (runs / "leaderboard" / "index.html").read_text().rstrip().endswith("</html>")
        return said

    return check


def test_a_kill_at_each_stage_in_turn(project, assert_ends_whole):
    cache, runs = project.folder / "cache", project.folder / "runs"

    def killed(folder, after, naming=""):
        kept = stored(cache)
        status, said = start(project, partial(kill_in_write, folder, after, naming)).wait()
        assert status == -signal.SIGKILL, said
        assert kept <= stored(cache)
        return said

    killed(cache / "evidence", 31)
    assert len(stored(cache)) == 31

    assert f"10 of {QUESTIONS} questions are in the store" in killed(runs, 4)
    assert len(confidences(runs)) == 4

    assert "Step 6" in killed(cache / "training", 0, "checkpoint-6")
    whole, broken = sorted(int(path.name.split("-")[1]) for path in cache.glob("training/*/checkpoint-*"))
    assert broken == 6

    assert f"Fine-tuning goes on from step {whole}" in killed(runs / "leaderboard", 3)
    assert "Loading" not in assert_ends_whole(start(project), runs)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_disk_that_fills_at_each_stage_in_turn(project, small_disk, assert_ends_whole):
    cache, runs, ballast = (small_disk / name for name in ("cache", "runs", "ballast"))
    places = {"cache_dir": cache, "output_path": runs}

    def fails_in(folder, free_kb):
        kept = stored(cache)
        ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free - 1024 * free_kb))
        status, said = start(project, **places).wait()
        ballast.unlink()
        assert status == (3 if folder.name == "leaderboard" else 2), said
        assert re.search(f"cannot write (in )?{folder}.*free some space", said.splitlines()[-1]), said
        assert kept <= stored(cache)
        assert not list(small_disk.rglob("*.partial"))

    fails_in(cache, 0)
    fails_in(cache / "evidence", 300)  # with less, it would not start
    fails_in(cache / "training", 1000)
    assert_ends_whole(start(project, **places), runs)
    shutil.rmtree(runs)
    fails_in(runs, 20)
    assert confidences(runs)
    fails_in(runs / "leaderboard", 80)
    assert_ends_whole(start(project, **places), runs)


def test_two_runs_share_one_store_and_one_output_folder(project, assert_ends_whole):
    commands = [start(project, log=name) for name in ("one", "other")]
    for command in commands:
        command.wait()
    said = [assert_ends_whole(command, project.folder / "runs") for command in commands]
    assert sum("Step 6" in each for each in said) == 1
    assert not list(project.folder.rglob("*.partial"))


def test_a_second_run_needs_no_network(tmp_path):
    def run(fault, methods, model=SMALL_MODEL):
        flags = ["run", "--tasks=demo", "--limit=1", f"--methods={methods}", f"--model={model}", "--device=cpu"]
        flags += ["--model_args=longest_edge=512", f"--cache_dir={tmp_path / 'cache'}", f"-o={tmp_path / 'runs'}"]
        return Command(flags, tmp_path / "log", fault).wait()

    results = partial(harness.load_results, tmp_path / "runs")
    assert run(None, "always_answer")[0] == 0
    status, said = run(cut_the_network, "always_answer")
    assert (status, "Loading" in said) == (0, False), said
    status, said = run(cut_the_network, "prompt_abstain")
    assert (status, "Loading" in said, "cached copy" in said, "Retry" in said) == (0, True, True, False), said
    assert len({result.identity.model_dump_json(include={"model", "model_settings"}) for result in results()}) == 1
    assert {result.config["model_args"]["pretrained"] for result in results()} == {SMALL_MODEL}
    status, said = run(cut_the_network, "prompt_abstain", "nobody/never-downloaded")
    assert status == 2
    assert "check the name, the network" in said.splitlines()[-1]
