import gzip
import io
import json

import pytest
from PIL import Image

from harness.data import Selection, find_task, load_task
from tests.data.test_download import Host, broken_replies, tgz
from tests.data.test_questions import line, page, paragraph

IDS = ("00000000000000a1", "00000000000000b2", "00000000000000c3")


def records():
    return [
        page(paragraph(line(f"Pond{n} closed", 100, 100), line("until dusk", 100, 130)), image_id=image_id)
        for n, image_id in enumerate(IDS)
    ]


def ground_truth(annotations):
    return gzip.compress(json.dumps({"info": {}, "annotations": annotations}, indent=2).encode(), mtime=0)


def photo(shade):
    file = io.BytesIO()
    Image.new("L", (32, 32), shade).save(file, "JPEG")
    return file.getvalue()


PHOTOS = {f"test/{image_id}.jpg": photo(80 * n) for n, image_id in enumerate(IDS)}
SERVED = {"/gt/test.jsonl.gz": ground_truth(records()), "/ocr/test.tgz": tgz(PHOTOS)}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "copy" / "test").mkdir(parents=True)
    for name, content in (PHOTOS | {"test.jsonl.gz": ground_truth(records())}).items():
        (tmp_path / "copy" / name).write_bytes(content)
    return tmp_path / "copy"


def task_file(tmp_path, **kwargs):
    path = tmp_path / "mirror.yaml"
    path.write_text(json.dumps({"include": "hiertext", "task": "mirror", "dataset_kwargs": kwargs}))
    return path


def mirror(tmp_path, host):
    annotations_url, images_url = map(host.url, SERVED)
    return task_file(tmp_path, annotations_url=annotations_url, images_url=images_url)


def examples(folder, task="hiertext"):
    data = load_task(find_task(task), Selection(data_dir=folder))
    return {example.id: example for example in data.examples}


def test_the_download_equals_a_local_copy_and_then_works_offline(cli, tmp_path, folder):
    with Host() as host:
        host.files = SERVED
        task = mirror(tmp_path, host)
        first = cli("show", "--tasks", task, "--json")
    assert first.status == 0
    assert cli("show", "--tasks", task, "--json").out == first.out
    assert examples(None, task) == examples(folder, task)
    assert len(first.out.splitlines()) == 12
    assert str(tmp_path) not in first.out


@pytest.mark.parametrize("path", SERVED)
@pytest.mark.parametrize("fault", broken_replies(bytes(8)))
def test_a_broken_download_is_one_line_and_the_next_run_recovers(cli, tmp_path, path, fault):
    with Host() as host:
        host.files = SERVED | {path: broken_replies(SERVED[path])[fault]}
        failed = cli("show", "--tasks", mirror(tmp_path, host))
        assert (failed.status, failed.out) == (2, "")
        [error] = [text for text in failed.err.splitlines() if not text.startswith("Downloading")]
        assert f"cannot download {host.url(path)}: " in error
        host.files = SERVED
        assert cli("show", "--tasks", mirror(tmp_path, host)).status == 0
    assert sum(host.requests.values()) == 3


@pytest.mark.parametrize("name", ["gt/test.jsonl.gz", "test.jsonl", "gt/test.jsonl"])
def test_the_ground_truth_may_lie_where_the_official_repository_has_it(folder, name):
    expected, packed = examples(folder), (folder / "test.jsonl.gz").read_bytes()
    (folder / "test.jsonl.gz").unlink()
    (folder / "gt").mkdir()
    (folder / name).write_bytes(packed if name.endswith(".gz") else gzip.decompress(packed))
    assert examples(folder) == expected


def test_questions_depend_on_their_own_image_and_the_seed(folder, tmp_path):
    together = examples(folder)
    assert examples(folder, task_file(tmp_path, seed=1)) != together
    (folder / "test.jsonl.gz").write_bytes(ground_truth(records()[2:]))
    assert examples(folder) == {key: one for key, one in together.items() if key.startswith(IDS[2])}


@pytest.mark.parametrize("points", [0, 1, 2])
@pytest.mark.parametrize("depth", [0, 1, 2], ids=["paragraph", "line", "word"])
def test_a_polygon_of_under_three_points_leaves_out_its_image_alone(folder, caplog, points, depth):
    together, changed = examples(folder), records()
    marked = changed[1]["paragraphs"][0]
    for parts in ("lines", "words")[:depth]:
        marked = marked[parts][0]
    marked["vertices"] = marked["vertices"][:points]
    (folder / "test.jsonl.gz").write_bytes(ground_truth(changed))
    assert examples(folder) == {key: one for key, one in together.items() if not key.startswith(IDS[1])}
    assert f"1 images are left out for a polygon of under 3 points, such as '{IDS[1]}'" in caplog.text


def without_text():
    changed = records()
    del changed[1]["paragraphs"][0]["lines"][1]["words"][0]["text"]
    return ground_truth(changed)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (without_text(), "annotations[1].paragraphs[0].lines[1].words[0].text is missing"),
        (gzip.compress(b"{}"), "annotations is missing"),
        (gzip.compress(b"{}\n{}\n"), "not one JSON object"),
        (b"<html>", "not a whole gzip file"),
        (ground_truth(records() * 2), "is annotated 2 times"),
        (ground_truth([page(image_id="../up")]), "annotations[0].image_id"),
        (ground_truth([page(paragraph(line("?", 1, 1)))]), "no annotated text is legible"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_ground_truth_is_explained(cli, folder, content, message):
    (folder / "test.jsonl.gz").write_bytes(content)
    finished = cli("show", "--tasks", "hiertext", "--data_dir", folder)
    assert (finished.status, finished.err.count("\n")) == (2, 1)
    assert message in finished.err


def test_a_wrong_folder_or_setting_is_explained(cli, folder, tmp_path):
    assert "has no test.jsonl.gz" in cli("show", "--tasks", "hiertext", "--data_dir", folder / "test").err
    misspelt = task_file(tmp_path, sead=1)
    assert "did you mean 'seed'" in cli("show", "--tasks", misspelt, "--data_dir", folder).err
    (folder / "test").rename(folder / "images")
    assert "has no folder test/" in cli("show", "--tasks", "hiertext", "--data_dir", folder).err


def test_a_missing_photo_fails_only_its_own_questions(cli, folder):
    (folder / "test" / f"{IDS[0]}.jpg").unlink()
    finished = cli("show", "--tasks", "hiertext", "--data_dir", folder, "--json")
    assert (finished.status, len(finished.out.splitlines())) == (3, 8)
    assert f"{IDS[0]}.jpg" in finished.err


def test_real_photos_give_complete_examples(shared_data):
    found = examples(shared_data / "icdar15").values()
    assert len(found) > 300
    for example in found:
        [answer] = example.answers
        assert answer.lower() not in example.question.lower()
        assert len(answer.encode()) < example.decoding.max_new_tokens
        assert example.region is not None
        assert example.twin.splitlines()[1] == example.question.splitlines()[1]
        assert set(example.tags) == {"level", "rule", "status"}
