"""Groups, aliases, strata, and what a task passes on to its loader and its scorer."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import HarnessError
from harness.data import Selection, find_selected, find_task, split_of
from harness.data.splits import take_groups

LOADER = """\
from datasets import Dataset

def load(where):
    where.notes["seen"] = [where.limit, where.seed, where.questions and where.questions.name, bool(where.gemini)]
    return Dataset.from_list([{"id": "q", "image": "pages/0.png", "question": "Which code?", "answer": "K"}])
"""


def test_groups_and_aliases_select_each_task_once(project):
    project.write_task("aliases: [memos]")
    (project.folder / "slips.csv").touch()
    (project.folder / "outer.yaml").write_text("group: outer\ntask: [memos, inner, notes, slips.csv]")
    (project.folder / "inner.yaml").write_text("group: inner\ntask: [demo, outer]")
    selected = find_selected(["outer", "demo", project.path], [project.folder])
    assert list(selected) == ["notes", "demo", str(project.folder / "slips.csv")]
    assert [find_task(key, [project.folder]) for key in selected] == list(selected.values())
    with pytest.raises(HarnessError, match="inner is a group; name one of its tasks: demo, outer"):
        find_task("inner", [project.folder])


def test_ls_lists_groups_and_aliases(project, cli):
    project.write_task("aliases: memos")
    (project.folder / "both.yaml").write_text("group: both\ndescription: Two.\ntask: [notes, demo]")
    (project.folder / "copy.yaml").write_text("include: notes.yaml\ntask: copy")
    rows = json.loads(cli("ls", "tasks", "--include_path", project.folder, "--json").out)
    kinds = {row["name"]: (row["kind"], row.get("tasks")) for row in rows}
    assert [kinds[name] for name in ("copy", "both", "memos")] == [
        ("task", None),
        ("group", ["notes", "demo"]),
        ("alias", ["notes"]),
    ]
    assert "[group of notes, demo] Two." in cli("ls", "tasks", "--include_path", project.folder).out


def test_two_selected_tasks_cannot_share_a_name(tmp_path):
    (tmp_path / "demo.csv").touch()
    with pytest.raises(HarnessError, match="both named 'demo'"):
        find_selected(["demo", tmp_path / "demo.csv"])


def test_columns_reach_the_scorer_and_the_report(project):
    project.fill(1, corners=[1, 2], long=True, kind="chart")
    project.write_task("scorer_columns: [corners]\ndoc_to_structured: long\ntags: kind\nreport_by: kind")
    data = project.load(scorer="anls")
    assert (data.examples[0].columns, data.examples[0].structured) == ({"corners": [1, 2]}, True)
    assert (data.report_by, data.scorer, data.settings["scorer"]) == (("kind",), "anls", "anls")


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("dataset_columns: [image, corners]", "no column 'corners'"),
        ("scorer_columns: [answr]", "scorer_columns: unknown column 'answr'"),
        ("stratify_by: answr", "stratify_by: unknown column 'answr'"),
        ("doc_to_structured: answer", "expected true or false"),
        ("report_by: answer", "report_by takes names from tags"),
        ("group: answer", "did you mean 'group_by'"),
    ],
)
def test_a_mistake_is_named(project, extra, message):
    project.fill(1)
    project.write_task(extra)
    with pytest.raises(HarnessError, match=message):
        project.load()


def test_a_loader_gets_the_choices_and_leaves_notes(project, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "dummy")
    project.fill(1)
    (project.folder / "loader.py").write_text(LOADER)
    project.write_task("custom_dataset: !function loader.load", dataset_path=None)
    assert project.load(limit=4, seed=2).settings["notes"] == {"seen": [4, 2, None, False]}
    with pytest.raises(HarnessError, match="leave out --questions"):
        project.load(questions="asked.jsonl")
    project.write_task("custom_dataset: !function loader.load\ntakes_questions: true", dataset_path=None)
    notes = project.load(questions="asked.jsonl", gemini="questions").settings["notes"]
    assert notes == {"seen": [None, 0, "asked.jsonl", True]}


def test_only_a_built_in_benchmark_is_public(tmp_path):
    (tmp_path / "mine.yaml").write_text("include: sroie")
    (tmp_path / "sroie.csv").touch()
    sroie = find_task("sroie")
    assert Selection().is_public(sroie)
    assert not any(Selection(**{key: tmp_path}).is_public(sroie) for key in ("data_dir", "questions"))
    assert not any(find_task(name).public for name in ("demo", tmp_path / "mine.yaml", tmp_path / "sroie.csv"))


def test_a_limit_covers_rare_values(project):
    rows = project.fill(40)
    project.write_rows([row | {"kind": "abc"[min(number // 3, 2)]} for number, row in enumerate(rows)])
    project.write_task("stratify_by: kind\ntags: kind")
    kinds = [Counter(example.tags["kind"] for example in project.load(limit=limit).examples) for limit in (6, 12)]
    assert kinds == [{"a": 2, "b": 2, "c": 2}, {"a": 3, "b": 3, "c": 6}]


@pytest.mark.parametrize("limit", [30, 60, 150, 300])
def test_strata_keep_the_splits_in_proportion(limit):
    strata = {str(kind): {f"{kind}-{number}": 1 for number in range(60)} for kind in range(30)}
    taken = take_groups({group: 1 for groups in strata.values() for group in groups}, limit, 0, strata)
    assert set(Counter(group.split("-")[0] for group in taken).values()) == {limit // 30}
    tested = [group for group in taken if split_of(group, 0) == "test"]
    assert abs(len(tested) - limit / 5) <= 1
    if limit >= 300:
        assert len({group.split("-")[0] for group in tested}) == 30


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.integers(0, 25).map(str)), min_size=1), st.integers(1, 30))
def test_stratified_limits_are_nested_whatever_the_row_order(questions, limit):
    def take(questions, limit):
        strata = {kind: Counter(group for other, group in questions if other == kind) for kind, _ in questions}
        return take_groups(Counter(group for _, group in questions), limit, 0, strata)

    everything, taken = take(questions, None), take(questions[::-1], limit)
    assert sorted(everything) == sorted({group for _, group in questions})
    assert everything[: len(taken)] == taken
