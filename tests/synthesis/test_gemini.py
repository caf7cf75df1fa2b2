"""The real client, against a scripted server."""

import pytest

import harness
from harness.data import Selection, find_task, load_task
from harness.tasks.hiertext import dataset
from tests.data.test_questions_by_model import good_reply, offered
from tests.llm.gemini_server import KEY, blocked, gemini_server
from tests.synthesis.conftest import IMAGES

ASK = ("--gemini", "questions")


def about(request):
    """The image's number, which ends each of its words."""
    return int("".join(filter(str.isdigit, offered(request.prompt)[0]["text"].split()[0])))


def mixed(request):
    reply = good_reply(request.prompt)
    faults = {
        0: reply | {"answer": "Lake"},
        1: reply | {"answer": "Lake"},
        2: reply | {"question": f"Is it {reply['answer']}?"},
        3: blocked(),
        4: {"question": "Only this?"},
    }
    return faults.get(about(request), reply)


@pytest.fixture
def server(monkeypatch):
    with gemini_server(monkeypatch, lambda request: good_reply(request.prompt), version="gemini-9-001") as server:
        yield server


def load(photos, **selection):
    return load_task(find_task("hiertext"), Selection(data_dir=photos, **selection))


def test_a_local_copy_goes_to_gemini_only_when_asked(server, photos, out):
    assert load(photos).settings["notes"]["questions"] == "rule-written"
    assert harness.synthesize(data_dir=photos, output_path=out).file.writer.model is None
    assert server.requests == []
    data = load(photos, gemini="questions", gemini_model="gemini-9")
    assert [len(request.images) for request in server.requests] == [1] * IMAGES
    assert data.settings["notes"]["questions"] == "model-written by gemini-9"
    assert data.settings["notes"]["questions_writer"]["versions"] == ["gemini-9-001"]
    assert len(data.examples) == IMAGES
    for example in data.examples:
        assert example.twin == "What is on the kite?\nGive a very brief answer."
        assert example.tags["status"] == "model-written"
        assert example.region.left >= 0.1


def test_the_official_set_uses_a_key_and_says_the_cost_first(server, photos, out, cli, monkeypatch):
    monkeypatch.setattr(dataset, "download_file", lambda *_, **__: photos / "test.jsonl.gz")
    monkeypatch.setattr(dataset, "download_archive", lambda *_, **__: photos)
    shown = cli("show", "--tasks", "hiertext", "--limit", 3)
    assert shown.err.index("3 calls") < shown.err.index("model-written by")
    assert cli("synthesize", "--limit", 3, "-o", out).status == 0
    assert "rule-written" in cli("show", "--tasks", "hiertext", "--gemini", "none").err
    assert len(server.requests) == 3
    assert '"license": "CC BY-SA 4.0' in (out / "questions.json").read_text()


def test_a_limit_pays_for_its_own_images_and_a_larger_one_contains_it(server, show):
    server.reply, earlier = mixed, {}
    for limit in (4, 7, IMAGES):
        shown = {name: row | {"key": None} for name, row in show(*ASK, "--limit", limit).items()}
        assert len(server.requests) == limit
        assert earlier.items() <= shown.items()
        earlier = shown
    assert len(earlier) == IMAGES - 5


def test_rejections_and_failures_are_counted_by_cause(server, photos, out, cli):
    server.reply = mixed
    (photos / "test" / "p5.jpg").unlink()
    finished = cli("synthesize", "--data_dir", photos, "-o", out, *ASK)
    assert finished.status == 3
    for text in ("2 rejected", "no legible annotation", "given away", "blocked", "shape", "'p5': No such file"):
        assert text in finished.err
    assert "6 questions about 6 of 12 images, model-written by" in finished.err
    notes = load(photos, gemini="questions").settings["notes"]
    assert notes["questions_rejected"] == {"the answer is no legible annotation": 2, "the answer is given away": 1}
    assert notes["questions_failed"] == 3


def test_no_usable_reply_is_an_error_and_never_the_rules(server, photos, out, cli):
    server.reply = lambda request: blocked()
    finished = cli("synthesize", "--data_dir", photos, "-o", out, "--limit", 2, *ASK)
    assert finished.status == 2
    assert "no question is left: 0 rejected, 2 failed" in finished.err
    assert not (out / "questions.json").exists()


def test_a_question_file_runs_without_a_call(server, photos, out, show, tmp_path):
    done = harness.synthesize(data_dir=photos, output_path=out, gemini="questions")
    assert done.file.writer.versions == ("gemini-9-001",)
    assert show("--questions", done.questions_path, *ASK, "--cache_dir", tmp_path / "empty") == show(*ASK)
    assert len(server.requests) == IMAGES
    assert KEY not in done.questions_path.read_text() + done.page_path.read_text()


def test_a_folder_of_other_questions_is_refused_before_paying(server, photos, out, cli):
    harness.synthesize(data_dir=photos, output_path=out)
    assert "written with model None" in cli("synthesize", "--data_dir", photos, "-o", out, *ASK).err
    assert server.requests == []
