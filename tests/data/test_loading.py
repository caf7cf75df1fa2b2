import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from subprocess import run
from sys import executable

import pytest

from harness.core.errors import HarnessError
from harness.core.example import Box, Word


def answers(data):
    return sorted(answer for example in data.examples for answer in example.answers)


def test_every_key_reaches_the_example(project):
    box = [0.1, 0.2, 0.3, 0.4]
    project.fill(1, where=box, ocr=[{"text": "K0", "box": box}], other="Which year?", kind=["a", "b"], cap=7)
    project.write_task(
        "doc_to_region: where\ndoc_to_words: ocr\ndoc_to_twin: other\npost_prompt: ' {{ Briefly }}'\n"
        "tags: kind\ndoc_to_max_new_tokens: cap\ngeneration_kwargs: {until: END}"
    )
    (example,) = project.load().examples
    assert (example.question, example.twin) == ("Which code? {{ Briefly }}", "Which year? {{ Briefly }}")
    assert (example.region, example.words) == (Box(*box), (Word("K0", Box(*box)),))
    assert (example.media.name, example.group, example.tags) == (
        "0.png",
        example.media.sha256,
        {"kind": "a, b"},
    )
    assert example.decoding.model_dump() == {"max_new_tokens": 7, "until": ("END",)}
    overridden = project.load(gen_kwargs={"max_new_tokens": "3"})
    assert overridden.examples[0].decoding.max_new_tokens == 3
    assert overridden.settings["decoding"] == {"max_new_tokens": 3, "until": ["END"]}


@pytest.mark.parametrize(
    ("spec", "question"),
    [
        ("question", "{{ 6 * 7 }}?"),
        ("'Q: {{ question }}{{ hint }}'", "Q: {{ 6 * 7 }}?"),
        ("Read it.", "Read it."),
    ],
)
def test_a_datasets_text_is_never_a_template(project, spec, question):
    project.fill(1, question="{{ 6 * 7 }}?", hint=None)
    project.write_task(doc_to_text=spec)
    assert project.load().examples[0].question == question


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"doc_to_text": "questoin"}, "doc_to_text: unknown column 'questoin'; did you mean 'question'"),
        ({"doc_to_text": "'{{ questoin }}'"}, "did you mean 'question'"),
        ({"doc_to_text": "'{{ question'"}, "cannot read the template"),
        ({"doc_to_text": "'{{ question.__class__ }}'"}, "unsafe"),
        ({"doc_to_target": "'{{ pixels }}'"}, "whole list"),
        ({"doc_to_text": "!function absent.ask"}, "there is no file"),
        ({"doc_to_text": "!function utils.aks"}, "did you mean 'ask'"),
        ({"doc_to_text": "!function utils.ask"}, "doc_to_text: KeyError: 'absent'"),
        ({"process_docs": "!function utils.nothing"}, "must return a datasets.Dataset"),
        ({"doc_to_region": "pixels"}, "fractions of the image"),
        ({"doc_to_id": "question"}, "rows 1 and 2 share the id"),
        ({"group_by": "anser"}, "group_by: unknown column 'anser'; did you mean 'answer'"),
        ({"dataset_path": "./absent"}, "is not a folder"),
        ({"doc_to_target": "blank"}, "none of its 2 questions has an answer"),
    ],
)
def test_a_mistake_is_one_line(project, keys, message):
    project.fill(2, pixels=[1, 2, 30, 40], blank=" ")
    (project.folder / "utils.py").write_text("ask = lambda doc: doc['absent']\nnothing = lambda rows: None")
    project.write_task(**keys)
    with pytest.raises(HarnessError, match=message) as caught:
        project.load()
    assert "\n" not in str(caught.value)


def test_missing_images_fail_by_name_and_empty_answers_are_counted(project):
    rows = project.fill(4)
    rows[1]["answer"] = ""
    project.write_rows(rows)
    (project.pages / "2.png").unlink()
    data = project.load(data_dir=project.pages)
    assert (data.name, answers(data), data.unlabelled) == ("notes@pages", ["K0", "K3"], 1)
    assert [(one.id, one.stage, one.cause) for one in data.failures] == [
        ("q2", "read", "2.png: No such file or directory")
    ]


@pytest.mark.parametrize("doc_to_id", ["id", None])
def test_row_order_changes_nothing(project, doc_to_id):
    rows = project.fill(30)
    project.write_task(doc_to_id=doc_to_id)
    first = project.load(limit=10).examples
    project.write_rows(rows[::-1])
    assert len(first) == 10
    assert project.load(limit=10).examples == first


def test_one_image_under_two_names_is_one_group(project):
    project.fill(3)
    project.draw("2.png", 0)
    for group_by in (None, "answer"):
        groups = {example.id: example.group for example in project.load(group_by=group_by).examples}
        assert groups["q0"] == groups["q2"] != groups["q1"]


@pytest.mark.parametrize(
    ("name", "source", "text"),
    [
        ("metadata.jsonl", "pages", '{"file_name": "0.png", "id": "a", "question": "Q?", "answer": "VALUE"}'),
        ("metadata.csv", "pages", "\ufefffile_name,id,question,answer\r\n\r\n0.png,a,Q?,VALUE\r\n"),
        ("rows.csv", "csv", "image,id,question,answer\n0.png,a,Q?,VALUE\n"),
    ],
)
def test_values_stay_as_typed_and_edits_are_seen_whatever_the_file_times(project, name, source, text):
    if source == "csv":
        project.write_task("dataset_kwargs: {data_dir: pages, data_files: rows.csv}", dataset_path="csv")
    images = set()
    for shade, value in enumerate(["007", "9.0", "NA", "2031-01-31"]):
        project.draw("0.png", shade)
        (project.pages / name).write_text(text.replace("VALUE", value))
        for path in project.pages.iterdir():
            os.utime(path, (1e9, 1e9))
        (example,) = project.load().examples
        assert example.answers == (value,)
        images.add(example.media.sha256)
    assert len(images) == 4


def test_split_folders_are_chosen_and_image_names_are_not_splits(project):
    for shade, split in enumerate(["train", "test"]):
        (project.pages / split).mkdir()
        project.draw(f"{split}/val_1.png", shade)
        row = {"file_name": "val_1.png", "id": split, "question": "Q?", "answer": split}
        (project.pages / split / "metadata.jsonl").write_text(json.dumps(row))
    assert answers(project.load()) == ["test", "train"]
    project.write_task("test_split: test")
    assert [example.media.name for example in project.load().examples] == ["test/val_1.png"]


def test_a_custom_dataset_gets_the_folders_and_its_arguments(project, capsys):
    project.fill(1)
    (project.folder / "utils.py").write_text(
        "import datasets\n"
        "def rows(where, answer):\n"
        "    print('noise')\n"
        "    row = {'id': 1, 'image': str(where.data_dir / '0.png'), 'question': 'Q?', 'answer': answer}\n"
        "    return datasets.Dataset.from_list([row]).cast_column('image', datasets.Image())\n"
    )
    project.write_task("dataset_kwargs: {answer: [x, y]}", dataset_path=None, custom_dataset="!function utils.rows")
    data = project.load(data_dir=project.pages, data_name="mine")
    assert (data.name, answers(data), data.examples[0].media.name) == ("notes@mine", ["x", "y"], "0.png")
    assert capsys.readouterr().out == ""


def test_a_hub_that_lacks_the_dataset_gives_one_line(tmp_path):
    class NotFound(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

        do_HEAD = do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), NotFound) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        command = [executable, "-m", "harness", "show", "--tasks", "sroie"]
        finished = run(command, env=hub, capture_output=True, text=True)
        server.shutdown()
    assert (finished.returncode, finished.stdout, finished.stderr.count("\n")) == (2, "", 1)
    assert "cannot load jsdnrs/ICDAR2019-SROIE" in finished.stderr
    assert "--data_dir" in finished.stderr
