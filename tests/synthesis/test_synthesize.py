import hashlib
import json
import shutil
from itertools import permutations

import pytest

import harness
from harness.data import Selection, find_task, load_task
from tests.data.test_hiertext import photo

EDITED = {"question": "Which word is first?", "answer": "Mere", "twin": ""}


@pytest.fixture
def done(photos, out):
    return harness.synthesize(data_dir=photos, output_path=out, limit=8)


def decisions(done, name, choices, day=1):
    """A file as the page saves it. `choices` gives a decision, or an edit, by the question's place."""
    rows = []
    for place, choice in choices.items():
        entry = done.file.questions[place]
        review = {"decision": "edit", "edited": choice} if isinstance(choice, dict) else {"decision": choice}
        review["decided_at"] = f"2030-01-{day:02}T10:00:00.000Z"
        rows.append({"id": entry.id, "fingerprint": done.file.fingerprint(entry), "review": review})
    path = done.questions_path.parents[1] / name
    path.write_text(json.dumps({"format": "harness-decisions", "format_version": 1, "decisions": rows}))
    return path


def load(photos, done):
    return load_task(find_task("hiertext"), Selection(data_dir=photos, questions=done.questions_path))


def test_the_file_is_shareable_and_holds_the_task_s_own_questions(cli, show, photos, out, tmp_path):
    finished = cli("synthesize", "--data_dir", photos, "--limit", 8, "--output_path", out)
    assert (finished.status, finished.out) == (0, f"{out / 'questions.json'}\n")
    assert show("--questions", out / "questions.json") == show("--limit", 8)
    text = (out / "questions.json").read_text()
    assert str(tmp_path) not in text + (out / "review.html").read_text()
    file = json.loads(text)
    assert (file["format_version"], file["dataset"], len(file["questions"])) == (1, "hiertext@photos", 8)
    assert file["license"].startswith("That of the annotations")
    for entry in file["questions"]:
        content = (photos / "test" / f"{entry['image_id']}.jpg").read_bytes()
        assert entry["image_sha256"] == hashlib.sha256(content).hexdigest()


def test_only_decided_questions_are_called_reviewed(done, photos, out):
    ids = [entry.id for entry in done.file.questions]
    assert load(photos, done).settings["notes"]["questions"] == "rule-written"
    harness.synthesize(review=decisions(done, "a.json", {0: "accept", 1: EDITED, 2: "reject"}), output_path=out)
    data = load(photos, done)
    found = {example.id: example for example in data.examples}
    assert data.settings["notes"]["questions"] == "rule-written (2 of 7 reviewed)"
    assert ids[2] not in found
    assert {name for name, example in found.items() if example.tags["status"] == "reviewed"} == set(ids[:2])
    edited = found[ids[1]]
    assert (edited.question.splitlines()[0], edited.answers, edited.twin) == (EDITED["question"], ("Mere",), None)
    harness.synthesize(review=decisions(done, "b.json", dict.fromkeys(range(3, 8), "accept")), output_path=out)
    assert load(photos, done).settings["notes"]["questions"] == "reviewed (first rule-written)"


def test_decisions_give_one_file_in_any_order_and_however_often(done, out):
    paths = [
        decisions(done, "a.json", {0: "reject", 1: EDITED}, day=1),
        decisions(done, "b.json", {0: "accept", 2: "reject"}, day=2),
        decisions(done, "c.json", {2: "accept"}, day=2),
    ]
    blank, results = done.questions_path.read_bytes(), set()
    for order in permutations(paths):
        done.questions_path.write_bytes(blank)
        for path in (*order, order[0]):
            file = harness.synthesize(review=path, output_path=out).file
        results.add(done.questions_path.read_bytes())
    assert len(results) == 1
    assert [review.decision for review in file.questions[0].reviews] == ["reject", "accept"]
    assert (file.questions[0].rejected, file.questions[1].wording.answer) == (True, "Mere")
    assert [entry.disputed for entry in file.questions[:3]] == [True, False, True]


def test_in_a_file_whose_reviews_do_not_say_what_they_replace_the_latest_counts(done, photos, out):
    earlier = [decisions(done, "a.json", {0: "reject"}, day=1), decisions(done, "b.json", {0: "accept"}, day=2)]
    stored = json.loads(done.questions_path.read_text())
    reviews = [json.loads(path.read_text())["decisions"][0]["review"] | {"edited": None} for path in earlier]
    stored["questions"][0]["reviews"] = [each | {"decided_at": each["decided_at"][:19] + "Z"} for each in reviews]
    done.questions_path.write_text(json.dumps(stored))
    entry = harness.synthesize(review=earlier, output_path=out).file.questions[0]
    assert (entry.review.decision, entry.disputed) == ("accept", False)
    assert json.loads(done.questions_path.read_text()) == stored


def test_a_time_zone_makes_no_new_decision(done, out):
    path = decisions(done, "a.json", {0: "accept"})
    path.write_text(path.read_text().replace("10:00:00.000Z", "15:30:00+05:30"))
    file = harness.synthesize(review=[path, decisions(done, "b.json", {0: "accept"})], output_path=out).file
    [review] = file.questions[0].reviews
    assert review.decided_at.isoformat() == "2030-01-01T10:00:00+00:00"


def test_writing_again_keeps_reviews_and_decisions_that_are_not_read_yet(done, photos, out):
    harness.synthesize(review=decisions(done, "a.json", {0: EDITED}), output_path=out)
    unread, reviewed = decisions(done, "b.json", {1: "reject"}), done.questions_path.read_bytes()
    for limit in (8, 4):
        harness.synthesize(data_dir=photos, output_path=out, limit=limit)
        assert done.questions_path.read_bytes() == reviewed
    harness.synthesize(data_dir=photos, output_path=out, limit=16)
    file = harness.synthesize(review=unread, output_path=out).file
    assert (len(file.questions), file.questions[0].wording.answer, file.questions[1].rejected) == (16, "Mere", True)


def test_other_questions_never_replace_the_file(cli, done, photos, out):
    before = done.questions_path.read_bytes()
    assert "written with seed 0, not 1" in cli("synthesize", "--data_dir", photos, "-o", out, "--seed", 1).err
    (photos / "test" / f"{done.file.questions[0].image_id}.jpg").write_bytes(photo(255))
    assert "differs from today's" in cli("synthesize", "--data_dir", photos, "-o", out).err
    assert done.questions_path.read_bytes() == before


def test_wrong_decisions_change_nothing(cli, done, photos, out, tmp_path):
    other = harness.synthesize(data_dir=photos, output_path=tmp_path / "other", seed=1)
    good, before = decisions(done, "good.json", {0: "accept"}), done.questions_path.read_bytes()
    (tmp_path / "cut.json").write_text(good.read_text()[:-9])
    (tmp_path / "deep.json").write_text("[" * 100_000)
    (tmp_path / "newer.json").write_text(good.read_text().replace('"format_version": 1', '"format_version": 2'))
    shared = next(n for n, entry in enumerate(other.file.questions) if entry.id in {e.id for e in done.file.questions})
    wrong = {
        decisions(other, "other.json", {shared: "reject"}): "made for another question file",
        decisions(done, "long.json", {1: EDITED | {"answer": "é" * 31}}): "longer than max_answer_bytes",
        decisions(done, "told.json", {1: EDITED | {"question": "Is it M-E-R-E?"}}): "the answer is given away",
        decisions(done, "twin.json", {1: EDITED | {"twin": "which word is first"}}): "repeats the question",
        decisions(done, "empty.json", {1: EDITED | {"answer": " "}}): "must hold some text",
        decisions(done, "bare.json", {1: "edit"}): "`edited` belongs",
        decisions(done, "typo.json", {1: "acept"}): "'accept', 'edit' or 'reject'",
        done.questions_path: "is not a 'harness-decisions' file",
        tmp_path / "cut.json": "Invalid JSON",
        tmp_path / "deep.json": "Invalid JSON",
        tmp_path / "newer.json": "format_version 2",
        tmp_path / "absent.json": "cannot read",
    }
    for path, message in wrong.items():
        finished = cli("synthesize", "--review", good, path, "-o", out)
        assert (finished.status, finished.err.count("\n")) == (2, 1)
        assert message in finished.err
        assert done.questions_path.read_bytes() == before


def test_wrong_flags_are_explained(cli, tmp_path):
    assert "leave out --limit" in cli("synthesize", "--review", "a.json", "--limit", 3).err
    assert "there is no" in cli("synthesize", "--review", "a.json", "-o", tmp_path / "absent").err
    assert "has no OCR annotations" in cli("synthesize", "--tasks", "demo").err


def test_changed_and_missing_images_are_noticed(cli, done, photos):
    flags = ("show", "--tasks", "hiertext", "--data_dir", photos, "--questions", done.questions_path)
    image = photos / "test" / f"{done.file.questions[0].image_id}.jpg"
    image.write_bytes(photo(255))
    changed = cli(*flags)
    assert (changed.status, changed.out) == (2, "")
    assert str(image) in changed.err
    image.unlink()
    assert "4 questions in 1 groups, 4 failed" in cli(*flags).err
    shutil.rmtree(photos / "test")
    (photos / "test").mkdir()
    assert "none of the questions' images" in cli(*flags).err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": "../up"}, "questions.0.image_id"),
        ({"region": [100, 100, 148, 120]}, "in fractions of the image"),
        ({"answer": "x" * 61}, "longer than max_answer_bytes"),
        ({"anser": "x"}, "did you mean 'answer'"),
    ],
)
def test_a_wrong_question_file_is_explained(done, photos, change, message):
    file = json.loads(done.questions_path.read_text())
    file["questions"][0] |= change
    done.questions_path.write_text(json.dumps(file))
    with pytest.raises(harness.HarnessError, match=message):
        load(photos, done)
