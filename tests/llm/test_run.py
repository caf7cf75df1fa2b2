"""Whole runs on the tiny model, with a key set and a server that would answer."""

import json
from collections import Counter

import pytest

import harness
from harness.report.ranking import rank
from tests.data.test_hiertext import PHOTOS, SERVED
from tests.llm.gemini_server import KEY, blocked, gemini_server
from tests.pictures import sign

TASK = {
    "task": "signs",
    "dataset_path": "csv",
    "dataset_kwargs": {"data_files": "signs.csv"},
    "test_split": "train",
    "doc_to_visual": "image",
    "doc_to_text": "question",
    "doc_to_target": "answer",
}


def role(request):
    return "judge" if "correct" in request.fields else "extract" if "declined" in request.fields else "questions"


def play(request):
    last_line = json.loads(request.prompt.rpartition("\n")[2])
    if role(request) == "judge":
        return {"correct": True}
    if role(request) == "extract":
        return {"answer": last_line["reply"], "declined": False}
    wording = {"question": "What is at the top?", "twin": "What is on the van?"}
    return wording | {"answer": last_line["text"], "region": last_line["region"]}


@pytest.fixture
def run(tmp_path, tiny_model):
    def run(**settings):
        shared = {"methods": "token_prob", "scorer": "judge", "gen_kwargs": {"max_new_tokens": 6}, "folds": 3}
        model = {"model": str(tiny_model()), "device": "cpu"}
        return harness.run(**model, **shared, output_path=tmp_path / "runs", log_samples=True, **settings)

    return run


@pytest.fixture
def own_data(tmp_path):
    """The settings that select each kind of a user's own data."""
    for index in range(9):
        sign(f"No {index}").save(tmp_path / f"{index}.png")
    rows = "".join(f"{index}.png,What is written?,gate {index}\n" for index in range(9))
    (tmp_path / "signs.csv").write_text("image,question,answer\n" + rows)
    (tmp_path / "signs.yaml").write_text(json.dumps(TASK))
    (tmp_path / "copy" / "test").mkdir(parents=True)
    for name, content in (PHOTOS | {"test.jsonl.gz": SERVED["/gt/test.jsonl.gz"]}).items():
        (tmp_path / "copy" / name).write_bytes(content)
    return {
        "task": {"tasks": str(tmp_path / "signs.yaml")},
        "table": {"tasks": str(tmp_path / "signs.csv")},
        "data_dir": {"tasks": "hiertext", "data_dir": tmp_path / "copy"},
    }


@pytest.mark.parametrize("kind", ["task", "table", "data_dir"])
def test_own_data_goes_to_gemini_only_in_the_roles_named(run, own_data, tmp_path, monkeypatch, kind):
    roles = ["judge", "extract", *(["questions"] if kind == "data_dir" else [])]
    with gemini_server(monkeypatch, play) as server:
        local = run(**own_data[kind])
        assert not server.requests
        for named in roles:
            server.requests.clear()
            assert not any(run(**own_data[kind], gemini=named).failures.values())
            assert set(map(role, server.requests)) == {named}
    assert local.results[0].provenance[-1] == "answers extracted by rules, judged by a lexical stand-in"
    tables = rank(harness.load_results(tmp_path / "runs"))
    assert len({table.title for table in tables}) == 1 + len(roles)
    written = [path for folder in ("runs", "cache") for path in (tmp_path / folder).rglob("*") if path.is_file()]
    assert not any(KEY.encode() in path.read_bytes() for path in written)


def test_a_blocked_verdict_is_a_listed_failure_and_a_second_run_is_free(run, own_data, monkeypatch):
    with gemini_server(monkeypatch, lambda asked: blocked() if "gate 4" in asked.prompt else play(asked)) as server:
        first, second = (run(**own_data["table"], gemini="judge") for _ in range(2))
    assert Counter(map(role, server.requests)) == {"judge": 9}
    for finished in (first, second):
        result = finished.results[0]
        assert [(each.stage, each.cause) for each in result.failures] == [
            ("judge", "Gemini blocked the prompt (SAFETY)")
        ]
        assert (result.n, finished.complete) == (8, False)
