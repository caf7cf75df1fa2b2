import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from harness.core.errors import HarnessError
from harness.data import find_task, find_tasks

ALIAS_BOMB = "a0: &a0 [x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


def test_finding_tasks_imports_no_data_library_or_task_code():
    code = (
        "import sys; from harness.data import find_task, find_tasks; find_tasks(); find_task('sroie');"
        "print([m for m in sys.modules if m in ('datasets', 'pyarrow') or m.startswith('harness.tasks.')])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_include_path_adds_tasks_and_a_broken_neighbour_blocks_nothing(project):
    project.write_task("description: Mine.\nsynthetic: true\n")
    (project.folder / "broken.yaml").write_text("task: [")
    (project.folder / "settings.yaml").write_text("limit: 3")
    entry = find_tasks([project.folder])["notes"]
    assert (entry.description, entry.synthetic, entry.path) == ("Mine.", True, project.path)
    assert find_task("sroie", [project.folder]).scorer == "field"
    with pytest.raises(HarnessError, match=r"broken\.yaml, line 1"):
        find_task("broken", [project.folder])
    with pytest.raises(HarnessError, match="unknown task 'ntoes'; did you mean 'notes'"):
        find_task("ntoes", [project.folder])


def test_a_task_cannot_shadow_another(project):
    project.write_task(task="sroie")
    with pytest.raises(HarnessError, match="two tasks are named 'sroie'"):
        find_tasks([project.folder])


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("post_promt: x", "unknown key 'post_promt'; did you mean 'post_prompt'"),
        ("inclde: x", "did you mean 'include'"),
        ("generation_kwargs: {max_new_token: 3}", "did you mean 'max_new_tokens'"),
        ("generation_kwargs: {temperature: 0.7}", "always greedy"),
        ("generation_kwargs: {do_sample: true}", "always greedy"),
        ("generation_kwargs: {max_new_tokens: 99999}", "8192"),
        ("task: again", "line 7: the key 'task' is given twice"),
        ("doc_to_twin: {{ twin }}", "put quotes around"),
        ("metadata:\n\tversion: 1", "no tab"),
        ("process_docs: helpers.rows", "write `!function module.name`"),
        ("process_docs: !function rows", "`!function module.name`"),
        ("custom_dataset: !function a.b", "remove dataset_path"),
        ("description: !!python/name:os.getcwd", "constructor"),
        ("include: notes.yaml", "cycle"),
        ("include: absent.yaml", "cannot read"),
        pytest.param("tags: " + "[" * 30 + "]" * 30, "nested deeper", id="deep"),
        pytest.param("tags:\n" + "- " * 9000, "nested deeper", id="very deep"),
        pytest.param("tags: &self [*self]", "nested deeper", id="recursive"),
        pytest.param(ALIAS_BOMB, "10,000 values", id="aliases"),
        pytest.param("#" * 200_000, "100,000 bytes", id="huge"),
    ],
)
def test_a_mistake_is_one_line(project, extra, message):
    with pytest.raises(HarnessError, match=message) as caught:
        find_task(project.write_task(extra))
    assert "\n" not in str(caught.value)


def test_lm_evals_greedy_settings_are_accepted(project):
    path = project.write_task("generation_kwargs: {do_sample: false, temperature: 0, max_gen_toks: 9, until: END}")
    assert find_task(path).definition.generation_kwargs.chosen() == {"max_new_tokens": 9, "until": ["END"]}


def test_a_function_belongs_to_the_file_that_names_it(project):
    project.fill(1)
    base = project.folder / "base"
    base.mkdir()
    (base / "_base.yaml").write_text("doc_to_text: !function utils.ask\npost_prompt: ' Base.'")
    (base / "utils.py").write_text("def ask(doc):\n    return 'From base?'")
    (project.folder / "utils.py").write_text("raise RuntimeError")
    project.write_task("include: base/_base.yaml\npost_prompt: ' Own.'", doc_to_text=None)
    assert project.load().examples[0].question == "From base? Own."


def test_a_built_in_task_can_be_included(tmp_path):
    (tmp_path / "mine.yaml").write_text("include: sroie\ntask: mine\npost_prompt:")
    task = find_task(tmp_path / "mine.yaml")
    assert (task.name, task.scorer, task.definition.post_prompt) == ("mine", "field", "")


def test_the_digest_follows_the_definition_and_not_its_place(project, tmp_path):
    before = find_task(project.write_task(doc_to_text="!function utils.ask")).definition.digest()
    moved = shutil.copy(project.path, tmp_path)
    assert find_task(moved).definition.digest() == before
    edited = project.write_task("post_prompt: Briefly.", doc_to_text="!function utils.ask")
    assert find_task(edited).definition.digest() != before


def test_the_import_rules_cover_every_built_in_task():
    root = Path(__file__).parents[2]
    checked = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["importlinter"]["root_packages"]
    assert {f"harness.tasks.{path.parent.name}" for path in root.glob("tasks/*/*.py")} <= set(checked)
