"""What is imported is declared, and what is an extra can really be absent."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from tests.benchmarks.layouts import invented
from tests.documents import tiny
from tests.models.openai_server import says, server_fixture  # noqa: F401
from tests.pictures import sign
from tests.synthesis.conftest import write_copy

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
FOR_LIBRARIES = {"accelerate", "loguru", "num2words", "onnxruntime", "python-multipart", "torchvision"}
IMPORTED_BY_NAME = {"ray"}
DISTRIBUTIONS = {"google": ["google-genai"], "vllm": ["vllm"]}
"""A shared namespace, and what may not be installed."""


def canonical(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")


REQUIRED = set(map(canonical, PROJECT["dependencies"]))
EXTRAS = {
    extra: list(map(canonical, requirements))
    for extra, requirements in PROJECT["optional-dependencies"].items()
    if extra not in ("all", "dev")
}
OPTIONAL = {name for names in EXTRAS.values() for name in names}
ABSENT = OPTIONAL - {"lxml"}  # pikepdf installs it


def imported_modules():
    for path in (path for folder in ("harness", "methods", "tasks") for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_what_is_imported_is_what_is_declared():
    known = {**packages_distributions(), **DISTRIBUTIONS}
    modules = {name.partition(".")[0] for name in imported_modules()} - {"harness", *sys.stdlib_module_names}
    imported = {canonical(name) for module in modules for name in known[module]}
    assert imported | FOR_LIBRARIES | IMPORTED_BY_NAME == REQUIRED | OPTIONAL
    assert not REQUIRED & OPTIONAL


def test_make_installs_every_extra_but_vllm_and_the_docs_list_them():
    [everything] = PROJECT["optional-dependencies"]["all"]
    assert set(re.search(r"\[(.*)\]", everything)[1].split(",")) == EXTRAS.keys() - {"vllm"}
    assert "abstention-harness[all]" in PROJECT["optional-dependencies"]["dev"]
    assert all(f"| `{extra}` |" in (ROOT / "docs" / "running.md").read_text() for extra in EXTRAS)


def run_without(modules, *commands):
    """Runs each `harness` command in one new process, up to the first that fails."""
    script = f"""
import sys
sys.modules.update(dict.fromkeys({sorted(modules)}))
from harness.cli import main
for command in {[list(map(str, command)) for command in commands]}:
    if status := main(command):
        sys.exit(status)
"""
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def video_table(folder):
    (folder / "clip.mp4").write_bytes(b"never opened")
    (folder / "clips.csv").write_text("image,question,answer\nclip.mp4,What is shown?,OPEN\n")
    return folder / "clips.csv"


@pytest.mark.parametrize("extra", EXTRAS)
def test_a_missing_extra_is_one_line_before_any_model_loads(extra, tiny_model, server, tmp_path):
    flags = {
        "documents": lambda: ["--tasks=demo", f"--model={tiny.save('layoutlmv3', tmp_path / 'model')}"],
        "ocrbench": lambda: ["--tasks=ocrbench_v2", f"--data_dir={tmp_path}", f"--model={tiny_model()}"],
        "openai": lambda: ["--tasks=demo", "--model=openai", f"--model_args=pretrained=m,base_url={server.url}"],
        "ray": lambda: ["--tasks=demo", "--workers=2", f"--model={tiny_model()}"],
        "serve": list,
        "smolvlm2": lambda: ["--tasks=demo", f"--model={tiny_model('smolvlm')}"],
        "video": lambda: [f"--tasks={video_table(tmp_path)}", f"--model={tiny_model()}"],
        "vllm": lambda: ["--tasks=demo", "--sampler=vllm", f"--model={tiny_model()}"],
    }[extra]()
    run = ["run", *flags, "--device=cpu", f"--output_path={tmp_path / 'runs'}"]
    modules = [name.replace("-", "_") for name in EXTRAS[extra]]
    done = run_without(modules, ["gate", "serve", "gate"] if extra == "serve" else run)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.endswith(f'needs {", ".join(modules)}; run `pip install ".[{extra}]"` in your clone\n')
    assert "Traceback" not in done.stderr
    assert "Loading" not in done.stderr


def test_the_readmes_runs_need_no_extra(tiny_model, tmp_path):
    run = ["run", f"--model={tiny_model('idefics3')}", "--device=cpu", "--gen_kwargs=max_new_tokens=2", "-o", tmp_path]
    done = run_without(
        ABSENT,
        [*run, "--tasks=demo", "--methods=fast", "--limit=20"],
        [*run, "--tasks=hiertext", f"--data_dir={write_copy(tmp_path / 'photos')}", "--methods=token_prob"],
        ["show", "--tasks=sroie", f"--data_dir={invented('sroie', tmp_path / 'sroie')}"],
    )
    assert done.returncode == 0, done.stderr


def test_a_gate_on_scans_and_pdfs_needs_only_its_backends_extra(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server.script = lambda call: says(call, "12")
    Path("scans").mkdir()
    names = [f"scans/{number}.{'pdf' if number % 2 else 'png'}" for number in range(100, 160)]
    for name in names:
        sign(name, (224, 56)).save(name)
    Path("labels.csv").write_text("image,total\n" + "".join(f"{name},12\n" for name in names))
    model = ["--model=openai", f"--model_args=pretrained=m,base_url={server.url}"]
    done = run_without(
        ABSENT - {"openai"},
        ["gate", "fit", "--tasks=labels.csv", "--max_error=0.5", "--method=token_prob", *model],
        ["gate", "apply", "gate", "scans", f"--model_args=base_url={server.url}", "--output_path=decisions.jsonl"],
    )
    assert done.returncode == 0, done.stderr
    assert len(Path("decisions.jsonl").read_text().splitlines()) == len(names)


def test_every_module_imports_without_the_extras():
    """Only the workers and clients that an extra's own check stands before may import it as they load."""
    script = f"""
import importlib, pkgutil, sys, harness
sys.modules.update(dict.fromkeys({sorted(ABSENT)}))
for module in pkgutil.walk_packages(harness.__path__, "harness."):
    try:
        module.name.endswith("__main__") or importlib.import_module(module.name)
    except ModuleNotFoundError as error:
        print(error.name.partition(".")[0])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) <= {"fastapi", "openai", "ray", "vllm"}
